"""Fans work out through Ray Data: LLM requests over engines, and blocks of queries over nodes."""

from __future__ import annotations

import asyncio
import itertools
import pickle
import threading
import uuid
import warnings
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from recray.base.errors import RecrayError
from recray.base.seeds import digest
from recray.cluster import resources
from recray.cluster.booking import Booking
from recray.cluster.devices import can_use_gpu, use_threads
from recray.cluster.resources import Share
from recray.cluster.session import Cluster, hush
from recray.cluster.waiting import Wait
from recray.llm.choice import Choice
from recray.llm.engine import SCORED_TOGETHER, Runner
from recray.llm.messages import Answers, Reply, RequestGroup
from recray.llm.replies import ReplyStore
from recray.llm.server import Endpoint

T = TypeVar("T")
BATCHES_IN_FLIGHT = 4  # to servers
CPU_BATCH = 8  # request groups for the embedded engine
SPREAD_BLOCK = 2048  # rows
MAX_RESTARTS = 3
NOTHING_BOOKED = Share(threads=1, cpus=0, gpus=0)


@dataclass(frozen=True)
class LlmBatch:
    """Request `groups`, the answers to them that are `stored` already, and where to keep new `replies`."""

    groups: list[RequestGroup]
    stored: Answers
    replies: ReplyStore


class Asker:
    """Opens the engine of `choice`, at `endpoint` if it is a server, within `share`, and sees batches through.

    It stores each reply itself, so its death loses only those in flight.
    """

    def __init__(self, choice: Choice, endpoint: Endpoint | None, share: Share) -> None:
        self.choice, self.endpoint, self.share = choice, endpoint, share
        self._runner: Runner | None = None

    def _open_engine(self) -> Runner:
        if self.choice.engine == "embedded":
            use_threads(self.share.threads)
        device = "cuda" if can_use_gpu(self.share.gpus, wanted="auto") else "cpu"
        return Runner(self.choice.open(self.endpoint, device=device))

    async def answer(self, batch: LlmBatch) -> tuple[int, Answers] | RecrayError:
        """The number of groups in `batch` and their new answers, or the error that stopped it."""
        name = digest([group.requests[0].key for group in batch.groups])

        async def keep(key: str, reply: Reply) -> None:
            await asyncio.to_thread(batch.replies.add, name, key, reply)

        try:
            self._runner = self._runner or self._open_engine()
            answers = batch.stored | await asyncio.to_thread(batch.replies.of_batch, name)  # from an actor that died
            await self._runner.run(batch.groups, answers, keep)
        except RecrayError as error:
            return error
        return len(batch.groups), {key: answer for key, answer in answers.items() if key not in batch.stored}


def _opened(parcel: list[Any]) -> Any:
    """What `_mapped` has put in Ray's object store for its actors."""
    import ray

    return pickle.loads(ray.get(parcel[0]))


class LlmWorker:
    """Ray Data's actor for requests. `parcel` holds the function that answers a batch, as `Asker.answer` does."""

    def __init__(self, parcel: list[Any]) -> None:
        self.answer = _opened(parcel)

    async def __call__(self, rows: dict[str, Any]) -> AsyncIterator[dict[str, Any]]:
        for batch in map(pickle.loads, rows["work"]):
            yield {"outcome": [pickle.dumps(await self.answer(batch))]}


class BlockWorker:
    """An actor that applies a function to blocks of rows. `parcel` holds the function and its threads."""

    def __init__(self, parcel: list[Any]) -> None:
        self.work, threads = _opened(parcel)
        use_threads(threads)

    def __call__(self, rows: dict[str, Any]) -> dict[str, Any]:
        outcomes: list[object] = []
        for block in map(pickle.loads, rows["work"]):
            try:
                outcomes.append((block.start, self.work(block)))
            except RecrayError as error:
                outcomes.append(error)
        return {"outcome": [pickle.dumps(outcome) for outcome in outcomes]}


def _mapped(
    worker: type, setup: object, jobs: list[Any], *, places: list[Any], share: Share, in_flight: int, name: str
) -> Iterator[Any]:
    """The outcomes of the `jobs`, in any order, from one actor in each of the `places` (scheduling strategies).

    Pickles only travel between this run's own processes. `setup` may hold keys, so it goes by the object store:
    Ray Data writes its actors' arguments to its logs.
    """
    import ray.data

    hush()
    parcel = [ray.put(ray.cloudpickle.dumps(setup))]
    dataset = ray.data.from_items([{"work": pickle.dumps(job)} for job in jobs], override_num_blocks=len(jobs))
    dataset.set_name(name)
    dataset.context.enable_progress_bars = dataset.context.print_on_execution_start = False
    dataset.context.target_max_block_size = 1  # hands on each outcome as it comes
    next_place = itertools.cycle(places).__next__
    with warnings.catch_warnings(action="ignore"):  # Ray 2.64 is to drop this way of placing each actor
        mapped = dataset.map_batches(
            worker,
            fn_constructor_args=[parcel],
            batch_size=None,
            compute=ray.data.ActorPoolStrategy(
                size=len(places), max_tasks_in_flight_per_actor=in_flight, max_concurrent_calls_per_actor=in_flight
            ),
            num_cpus=share.cpus,
            num_gpus=share.gpus,
            ray_remote_args_fn=lambda: {"scheduling_strategy": next_place()},
        )
    for rows in mapped.iter_batches(batch_size=None, prefetch_batches=0):
        for outcome in map(pickle.loads, rows["outcome"]):
            if isinstance(outcome, RecrayError):
                raise outcome
            yield outcome


def _abort(name: str) -> None:
    """Ends the dataset called `name`. Ray Data has no call for that, but its executor is a thread with that name."""
    for thread in threading.enumerate():
        if name in thread.name and hasattr(thread, "shutdown"):
            thread.shutdown(force=True)


def _booked_and_mapped(
    cluster: Cluster, worker: type, setup: object, jobs: list[Any], *, share: Share, actors: int, wait: Wait
) -> Iterator[Any]:
    """`_mapped` on up to that many `actors`, as the cluster has room for them."""
    with Booking(cluster, share, count=min(actors, len(jobs))) as booking:
        booking.settle(wait)
        places = [place.strategy for place in booking.places]
        name = f"{worker.__name__}-{uuid.uuid4().hex}"
        with booking.watched(wait, abort=lambda: _abort(name)):
            yield from _mapped(worker, setup, jobs, places=places, share=share, in_flight=1, name=name)


def _batches(groups: Sequence[RequestGroup], stored: Answers, replies: ReplyStore, size: int) -> list[LlmBatch]:
    batches = []
    for first in range(0, len(groups), size):
        some = list(groups[first : first + size])
        keys = [request.key for group in some for request in group.requests]
        batches.append(LlmBatch(some, {key: stored[key] for key in keys if key in stored}, replies))
    return batches


def _relayed(cluster: Cluster, answer: Callable[..., Any], batches: list[LlmBatch], in_flight: int) -> Iterator[Any]:
    """`_mapped` for an LLM that runs elsewhere, on one actor, so that `llm.concurrency` holds for each server.

    The actor books nothing, so it never waits while replicas hold GPUs. It runs beside the driver, which is known to
    reach the servers.
    """
    places = [cluster.beside_driver()]
    return _mapped(
        LlmWorker, answer, batches, places=places, share=NOTHING_BOOKED, in_flight=in_flight, name="requests"
    )


def _kept_asker(cluster: Cluster, choice: Choice, share: Share) -> Any:
    """An actor whose model stays loaded until the job trains or ends. Loading it costs seconds at each stage."""

    def end() -> None:
        if actor := cluster.engines.pop(choice.model, None):
            cluster.ray.kill(actor)

    if choice.model not in cluster.engines:
        remote = cluster.ray.remote(num_cpus=0, max_restarts=MAX_RESTARTS, max_task_retries=MAX_RESTARTS)(Asker)
        cluster.engines[choice.model] = remote.remote(choice, None, share)
        cluster.idle_holders.append(end)
        cluster.callback(end)
    return cluster.engines[choice.model]


def ask(
    cluster: Cluster,
    choice: Choice,
    endpoint: Endpoint | None,
    replies: ReplyStore,
    groups: Sequence[RequestGroup],
    stored: Answers,
) -> Iterator[tuple[int, Answers]]:
    """Sends requests to the LLM. Yields counts of finished groups, with their new answers.

    Args:
        cluster: Where the actors run.
        choice: The engine and model.
        endpoint: Its servers. None for the embedded engine, which then runs on each GPU, or else on each node.
        replies: Where each reply is stored as it comes.
        groups: The requests.
        stored: Answers that need not be asked for again.
    """
    settings = choice.settings
    if endpoint is not None:
        size = max(settings.concurrency * len(endpoint.urls) // BATCHES_IN_FLIGHT, 1)
        asker = Asker(choice, endpoint, NOTHING_BOOKED)
        return _relayed(cluster, asker.answer, _batches(groups, stored, replies, size), in_flight=BATCHES_IN_FLIGHT)

    gpus = resources.wants_gpu(cluster, "auto")
    actors = settings.replicas or (resources.gpu_workers(cluster, 1) if gpus else resources.cpu_nodes(cluster))
    share = resources.share(cluster, actors, gpus, "llm.replicas")
    batches = _batches(groups, stored, replies, size=SCORED_TOGETHER if gpus else CPU_BATCH)
    if cluster.alone and actors == 1 and not gpus:
        kept = _kept_asker(cluster, choice, share)
        return _relayed(cluster, lambda batch: kept.answer.remote(batch), batches, in_flight=1)
    wait = Wait(f"{share} for the embedded LLM", settings.start_timeout, "llm.start_timeout")
    asker = Asker(choice, None, share)
    return _booked_and_mapped(cluster, LlmWorker, asker.answer, batches, share=share, actors=actors, wait=wait)


def spread(cluster: Cluster | None, work: Callable[[slice], T], count: int) -> list[T]:
    """`work` over the rows 0 to `count`, in order: here in one call, or in blocks if `cluster` has several nodes."""
    if cluster is None or not cluster.joined or count <= SPREAD_BLOCK or len(cluster.nodes()) < 2:
        return [work(slice(0, count))]
    actors = resources.cpu_nodes(cluster)
    share = resources.share(cluster, actors, 0, "the cluster")
    blocks = [slice(start, start + SPREAD_BLOCK) for start in range(0, count, SPREAD_BLOCK)]
    wait = Wait(f"{share} to score users on")
    setup = work, share.threads
    done = dict(_booked_and_mapped(cluster, BlockWorker, setup, blocks, share=share, actors=actors, wait=wait))
    return [done[block.start] for block in blocks]
