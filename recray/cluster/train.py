"""Runs training functions on Ray Train's workers."""

from __future__ import annotations

import contextlib
import time
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import yaml

from recray.base.console import say
from recray.base.errors import InputError, RecrayError
from recray.base.files import Location
from recray.cluster import resources
from recray.cluster.devices import DRIVER_ADVICE
from recray.cluster.dispatcher import Dispatcher, Piece, Plan, State
from recray.cluster.session import Cluster
from recray.cluster.waiting import Wait
from recray.training.memory import WORKER_ENVIRONMENT

if TYPE_CHECKING:
    from recray.graph.settings import TrainSettings
    from recray.training.sharding import Shard

    Work = Callable[[Shard, Any], None]
    Tick = Callable[[set[int], set[int]], None]

TICK_SECONDS = 0.5
CLOSE_SECONDS = 120


def _runtime_env(file: str | None) -> dict[str, Any]:
    """The user's runtime environment in `file`, over the variables that training wants."""
    try:
        given = dict(yaml.safe_load(Location.of(file).read())) if file else {}
        return given | {"env_vars": WORKER_ENVIRONMENT | given.get("env_vars", {})}
    except (OSError, yaml.YAMLError, TypeError, ValueError) as error:
        raise InputError(f"train.runtime_env: can't read {file}: {error}") from None


class TrainRun:
    """The driver's end of one Ray Train run on `cluster`, with the workers that `settings` ask for."""

    def __init__(self, cluster: Cluster, settings: TrainSettings) -> None:
        self.cluster, self.settings = cluster, settings
        gpus = resources.wants_gpu(cluster, settings.device)
        self.plan = Plan(
            workers=settings.workers,
            share=resources.share(cluster, settings.workers, gpus, "train.workers"),
            device=settings.device,
            runtime_env=_runtime_env(settings.runtime_env),
            folder=None if cluster.alone or not cluster.store else cluster.store / "ray-train" / uuid.uuid4().hex,
        )
        self.state, self.closed = State(), False
        self._submitted = 0
        actor = cluster.ray.remote(num_cpus=0, scheduling_strategy=cluster.beside_driver())(Dispatcher)
        self._dispatcher = actor.remote(self.plan)
        self._ended = self._dispatcher.run.remote()
        self._asked = self._dispatcher.next_state.remote(seen=0)

    @property
    def busy(self) -> bool:
        """Whether the last work submitted is unfinished."""
        return self.state.done < self._submitted

    def refresh(self) -> None:
        """Brings `state` up to date, and raises the error that ended the run, if one has."""
        ray = self.cluster.ray
        if not ray.wait([self._asked], timeout=0)[0]:
            return
        try:
            state = ray.get(self._asked)
        except ray.exceptions.RayError as error:
            raise RecrayError(f"Training failed. Run again to resume from its last checkpoint.\n{error}") from None
        if state.error:
            raise state.error
        if state.gpu_unused and not self.state.gpu_unused:
            say(f"torch can't use the worker's GPU, so it trains on that node's CPUs. {DRIVER_ADVICE}")
        self.state, self._asked = state, self._dispatcher.next_state.remote(seen=state.number)

    def submit(self, work: Work) -> None:
        """Has each worker call `work`. The run must not be `busy`."""
        self._submitted += 1
        self._dispatcher.submit.remote(Piece(self._submitted, self.cluster.ray.cloudpickle.dumps(work)))

    def close(self) -> None:
        """Ends the run, and returns once its CPUs and GPUs are free."""
        if self.closed:
            return
        self.closed, ray = True, self.cluster.ray
        self._dispatcher.close.remote()
        ray.wait([self._ended], timeout=CLOSE_SECONDS)
        ray.kill(self._dispatcher)
        if self.plan.folder:
            self.plan.folder.delete()


def _keeps_workers(cluster: Cluster, settings: TrainSettings) -> bool:
    """Idle workers may hold a fraction of a CPU. A GPU, or a node that the autoscaler could stop, is given back."""
    return cluster.alone and not resources.wants_gpu(cluster, settings.device)


def _kept_run(cluster: Cluster, settings: TrainSettings) -> TrainRun:
    run = cluster.train_run
    if run is None or run.closed or run.settings != settings:
        if run:
            run.close()
        run = cluster.train_run = TrainRun(cluster, settings)
        if cluster.joined:  # a private cluster takes its runs down with it, which is quicker
            cluster.callback(run.close)
    return run


def _see_through(runs: list[TrainRun], works: Sequence[Work], tick: Tick) -> None:
    """Gives each of the `works` to the first of the `runs` that is free."""
    wait = Wait(f"{runs[0].plan.workers} training worker(s) with {runs[0].plan.share} each to start")
    queue = deque(range(len(works)))
    in_hand: dict[TrainRun, int] = {}
    finished: set[int] = set()
    ticked = time.monotonic()
    while True:
        for run in runs:
            run.refresh()
            if run in in_hand and not run.busy:
                finished.add(in_hand.pop(run))
        if len(finished) == len(works):
            return
        for run in [run for run in runs if run.state.running and not run.busy]:
            if queue:
                in_hand[run] = queue.popleft()
                run.submit(works[in_hand[run]])
            else:  # another run, or another job, may be waiting for its GPUs
                run.close()
        runs = [run for run in runs if not run.closed]
        if any(run.state.running for run in runs):
            wait.restart()
        if time.monotonic() - ticked > TICK_SECONDS:
            tick(finished, set(in_hand.values()))
            ticked = time.monotonic()
        wait.pause()


def _side_by_side(cluster: Cluster, settings: TrainSettings, works: int) -> int:
    """How many runs to start for that many independent `works`."""
    if not resources.wants_gpu(cluster, settings.device):
        return 1
    gpus = min(resources.free_gpus(cluster), resources.gpu_workers(cluster, 1))
    return max(min(works, gpus // settings.workers), 1)


def train_each(cluster: Cluster, settings: TrainSettings, works: Sequence[Work], tick: Tick) -> None:
    """Runs `works` that don't depend on each other: side by side if there are GPUs to spare, and otherwise in turn.

    Args:
        cluster: Where the workers run.
        settings: The number of workers for each work, their device and their runtime environment.
        works: Each is called as `work(shard, device)` on each of its workers, and again after a failure, so it must
            resume from the store.
        tick: Called here twice a second as `tick(finished, running)`, with positions in `works`, to show progress.
    """
    if not works:
        return
    cluster.release_idle()
    with contextlib.ExitStack() as to_close:
        kept = _keeps_workers(cluster, settings)
        runs = []
        for _ in range(_side_by_side(cluster, settings, len(works))):
            runs.append(_kept_run(cluster, settings) if kept else TrainRun(cluster, settings))
            to_close.callback(runs[-1].close)
        _see_through(runs, works, tick)
        if kept:
            to_close.pop_all()


def train(cluster: Cluster, settings: TrainSettings, work: Work, tick: Callable[[], None]) -> None:
    """`train_each` for one `work`. Its `tick` takes no arguments."""
    train_each(cluster, settings, [work], lambda finished, running: tick())
