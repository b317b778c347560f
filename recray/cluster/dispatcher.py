"""The actor that keeps one Ray Train run going, and hands its workers one piece of work after another.

A run takes seconds to start, so it is worth keeping. It is driven from an actor so that it can start while the
driver does something else, and so that Ctrl-C stays the driver's to handle.
"""

from __future__ import annotations

import asyncio
import gc
import os
import pickle
import uuid
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from recray.base.errors import RecrayError
from recray.base.files import Location
from recray.cluster import devices
from recray.cluster.resources import Share
from recray.training.memory import release_freed_memory

MAX_FAILURES = 3
TRAIN_ENVIRONMENT = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "10",  # it then asks again. It can be ended only between two tries
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # seconds of start-up, and checkpoints already cover it
}
# Each starts a process, which takes seconds. The workers read the store, not Ray's datasets; and what a controller
# that crashes has booked is freed when the job ends, as it then does.
UNUSED_CALLBACKS = ("DatasetsCallback", "PlacementGroupCleanerCallback")


@dataclass(frozen=True)
class Plan:
    """What a Train run consists of.

    Args:
        workers: Their number.
        share: Each one's part of a node.
        device: The setting `train.device`.
        runtime_env: Ray's runtime environment for the workers.
        folder: Where Ray Train keeps its own files. None, on a cluster of one machine, is Ray's temporary folder.
    """

    workers: int
    share: Share
    device: str
    runtime_env: dict[str, Any]
    folder: Location | None


@dataclass(frozen=True)
class State:
    """Whether a run's workers are `running`, how many pieces of work are `done`, and the `error` that ended it."""

    number: int = 0  # rises with each change
    running: bool = False
    done: int = 0
    error: RecrayError | None = None
    gpu_unused: bool = False  # a worker booked a GPU that its torch can't use


@dataclass(frozen=True)
class Piece:
    """The `number` of a piece of work, from 1, and its function as a pickle, which only the workers open."""

    number: int
    work: bytes


def _take_device(plan: Plan) -> Any:
    import torch

    if not devices.can_use_gpu(plan.share.gpus, plan.device):
        return torch.device("cpu")
    from ray.train.torch import get_device

    torch.cuda.set_device(get_device())
    return get_device()


def _worker_loop(dispatcher: Any, plan: Plan) -> None:
    """Runs on each Train worker. After a failure it runs again, and is given the same piece."""
    import ray.train

    from recray.training.sharding import Shard

    devices.use_threads(plan.share.threads)
    context = ray.train.get_context()
    shard = Shard(context.get_world_rank(), context.get_world_size())
    try:
        device = _take_device(plan)
        if plan.share.gpus and device.type == "cpu":
            dispatcher.note_unused_gpu.remote()
        if shard.size > 1:
            devices.join_workers(on_gpu=device.type == "cuda")
        last = 0
        while piece := ray.get(dispatcher.take.remote(after=last)):
            pickle.loads(piece.work)(shard, device)
            ray.get(dispatcher.finish.remote(shard.rank))
            last = piece.number
            gc.collect()
            release_freed_memory()  # the driver's stages run beside an idle worker
    except RecrayError as error:  # it names its cause, and another try would end the same way
        ray.get(dispatcher.fail.remote(error))


def _trainer(dispatcher: Any, plan: Plan) -> Any:
    import ray.train
    from ray.train.backend import Backend, BackendConfig
    from ray.train.v2._internal.exceptions import WorkerGroupStartupFailedError
    from ray.train.v2._internal.execution.callback import ControllerCallback
    from ray.train.v2._internal.execution.controller.state import RunningState, SchedulingState
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    class SharedCards(Backend):
        share_cuda_visible_devices = True  # NCCL then links the cards of one node directly

    class OwnProcessGroup(BackendConfig):
        backend_cls = SharedCards

    class LeanTrainer(DataParallelTrainer):
        def _create_default_callbacks(self) -> list[Any]:
            callbacks = super()._create_default_callbacks()
            return [callback for callback in callbacks if type(callback).__name__ not in UNUSED_CALLBACKS]

    class Reporter(ControllerCallback):
        """Runs in Ray Train's controller, and tells the dispatcher what that is doing."""

        def after_controller_state_update(self, previous_state: Any, current_state: Any) -> None:
            cause = getattr(getattr(current_state, "training_failed_error", None), "controller_failure", None)
            if isinstance(cause, WorkerGroupStartupFailedError):
                ray.get(dispatcher.note_failed_start.remote(f"{cause}\n{cause.__cause__ or ''}"))
            controller = ray.get_runtime_context().current_actor
            wanted = ray.get(dispatcher.note_state.remote(controller, running=isinstance(current_state, RunningState)))
            if not wanted and isinstance(current_state, SchedulingState | RunningState):
                # An abort at this point would leave the controller's request for resources behind.
                raise RecrayError("The run is no longer needed.")

    node: Any = ray._private.worker._global_node
    folder = plan.folder or Location.of(node.get_session_dir_path())
    return LeanTrainer(
        partial(_worker_loop, dispatcher, plan),
        backend_config=OwnProcessGroup(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=plan.workers,
            use_gpu=bool(plan.share.gpus),
            resources_per_worker={"CPU": 0} | plan.share.bundle,
            placement_strategy="PACK" if plan.share.gpus else "SPREAD",
        ),
        run_config=ray.train.RunConfig(  # type: ignore[call-arg]
            name=f"train-{uuid.uuid4().hex}",  # a name that was used before would resume that run
            storage_path=folder.path,
            storage_filesystem=folder.system,
            failure_config=ray.train.FailureConfig(max_failures=MAX_FAILURES),
            worker_runtime_env=plan.runtime_env,
            callbacks=[Reporter()],  # type: ignore[list-item]
        ),
    )


class Dispatcher:
    """The actor, for a run of the given `plan`. The driver, the workers and Ray Train's controller all call it."""

    def __init__(self, plan: Plan) -> None:
        os.environ.update(TRAIN_ENVIRONMENT | os.environ)
        self._plan, self._state = plan, State()
        self._piece: Piece | None = None
        self._finished_ranks: set[int] = set()
        self._failed_starts = 0
        self._controller: Any = None
        self._closing = False
        self._changed = asyncio.Condition()

    async def _update(self, **changes: Any) -> None:
        async with self._changed:
            self._state = replace(self._state, number=self._state.number + 1, **changes)
            self._changed.notify_all()

    # For the driver

    async def run(self) -> None:
        """Returns when the Train run has ended, and has given its resources back."""
        import ray

        myself = ray.get_runtime_context().current_actor
        try:
            await asyncio.to_thread(lambda: _trainer(myself, self._plan).fit())
        except Exception as error:
            await self.fail(RecrayError(f"Training failed. Run again to resume from its last checkpoint.\n{error}"))

    async def next_state(self, seen: int) -> State:
        """How far the run is, once that has changed since the state numbered `seen`."""
        async with self._changed:
            await self._changed.wait_for(lambda: self._state.number > seen)
        return self._state

    async def submit(self, piece: Piece) -> None:
        """Offers `piece` to the workers. The one before it must be done."""
        self._piece = piece
        await self._update()

    async def close(self) -> None:
        """Ends the run. Idle workers return, busy ones are aborted, and those to come are not asked for again."""
        self._closing = True
        if self._state.running and self._piece:
            self._controller.abort.remote()
        await self._update()

    # For the workers

    async def take(self, after: int) -> Piece | None:
        """Waits for a piece that is later than number `after`. None means that there will be no more."""
        async with self._changed:
            await self._changed.wait_for(lambda: self._closing or (self._piece and self._piece.number > after))
        return None if self._closing else self._piece

    async def finish(self, rank: int) -> None:
        """Notes that worker `rank` has finished the current piece."""
        self._finished_ranks.add(rank)
        if len(self._finished_ranks) == self._plan.workers:
            self._piece, self._finished_ranks = None, set()
            await self._update(done=self._state.done + 1)

    async def fail(self, error: RecrayError) -> None:
        """Keeps `error` for the driver, unless there is an earlier one."""
        await self._update(error=self._state.error or error)

    async def note_unused_gpu(self) -> None:
        """Notes that a worker trains on the CPU although it has booked a GPU."""
        await self._update(gpu_unused=True)

    # For the controller

    async def note_state(self, controller: Any, running: bool) -> bool:
        """Notes whether the workers of `controller` are `running`, and says whether the run is still wanted."""
        self._controller = controller
        if not running:  # new workers start the current piece again
            self._finished_ranks = set()
        await self._update(running=running)
        return not self._closing

    async def note_failed_start(self, cause: str) -> None:
        """Counts a start that failed for the reason `cause`. Ray Train would go on trying for ever."""
        self._failed_starts += 1
        if self._failed_starts > MAX_FAILURES:
            await self.fail(RecrayError(f"Ray Train's workers can't start. {cause}"))
