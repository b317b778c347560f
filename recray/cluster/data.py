"""Fans work out through Ray Data: LLM groups over engines, and blocks of queries over nodes."""

import asyncio
import pickle
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any, TypeVar

from recray.base.errors import RecrayError
from recray.base.seeds import digest
from recray.cluster import resources
from recray.cluster.session import Cluster, hush
from recray.llm.choice import Choice
from recray.llm.engine import Runner
from recray.llm.messages import Answers, Reply, RequestGroup
from recray.llm.replies import ReplyStore
from recray.llm.server import Endpoint

T = TypeVar("T")
BATCHES_IN_FLIGHT = 4
SPREAD_BLOCK = 2048


class LlmWorker:
    """An actor with one engine. It stores each reply itself, so its death loses only those in flight."""

    def __init__(self, choice: Choice, endpoint: Endpoint | None, replies: ReplyStore, threads: int) -> None:
        self.choice, self.endpoint, self.replies, self.threads = choice, endpoint, replies, threads
        self.runner: Runner | None = None

    async def _ask(self, groups: list[RequestGroup], stored: Answers) -> Answers:
        if self.runner is None:
            if self.choice.engine == "embedded":
                import torch

                torch.set_num_threads(self.threads)
            self.runner = Runner(self.choice.open(self.endpoint))
        batch = digest([group.requests[0].key for group in groups])

        async def keep(key: str, reply: Reply) -> None:
            await asyncio.to_thread(self.replies.add, batch, key, reply)

        answers = stored | await asyncio.to_thread(self.replies.of_batch, batch)
        await self.runner.run(groups, answers, keep)
        return {key: answer for key, answer in answers.items() if key not in stored}

    async def __call__(self, batch: dict[str, Any]) -> AsyncIterator[dict[str, Any]]:
        for work in batch["work"]:
            groups, stored = pickle.loads(work)
            try:
                outcome: object = len(groups), await self._ask(groups, stored)
            except RecrayError as error:
                outcome = error
            yield {"outcome": [pickle.dumps(outcome)]}


def _mapped(jobs: list[Any], worker: type, actors: int, in_flight: int, **options: Any) -> Iterator[Any]:
    """The outcomes, in any order. Pickles only travel between this run's own processes."""
    import ray.data

    hush()
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    context.target_max_block_size = 1  # hands on each outcome as it comes
    dataset = ray.data.from_items([{"work": pickle.dumps(job)} for job in jobs], override_num_blocks=len(jobs))
    pool = ray.data.ActorPoolStrategy(
        size=min(actors, len(jobs)), max_tasks_in_flight_per_actor=in_flight, max_concurrent_calls_per_actor=in_flight
    )
    mapped = dataset.map_batches(worker, batch_size=None, compute=pool, **options)
    for batch in mapped.iter_batches(batch_size=None, prefetch_batches=0):
        for outcome in map(pickle.loads, batch["outcome"]):
            if isinstance(outcome, RecrayError):
                raise outcome
            yield outcome


def ask(
    cluster: Cluster,
    choice: Choice,
    endpoint: Endpoint | None,
    replies: ReplyStore,
    groups: Sequence[RequestGroup],
    stored: Answers,
) -> Iterator[tuple[int, Answers]]:
    """Yields counts of finished groups, with their new answers."""
    if endpoint is None:
        gpus = resources.wants_gpu(cluster, "auto")
        actors = choice.settings.replicas or (
            resources.gpu_places(cluster, 1) if gpus else resources.cpu_nodes(cluster)
        )
        size, in_flight = 4, 1
    else:  # one actor, so that `llm.concurrency` holds for each server
        gpus, actors, in_flight = 0, 1, BATCHES_IN_FLIGHT
        size = max(choice.settings.concurrency * len(endpoint.urls) // BATCHES_IN_FLIGHT, 1)
    share, jobs = resources.share(cluster, actors, gpus, "llm.replicas"), []
    for first in range(0, len(groups), size):
        some = groups[first : first + size]
        jobs.append((some, {r.key: stored[r.key] for group in some for r in group.requests if r.key in stored}))
    arguments = choice, endpoint, replies, share.threads
    return _mapped(
        jobs, LlmWorker, actors, in_flight, fn_constructor_args=arguments, num_cpus=share.cpus, num_gpus=gpus
    )


class BlockWorker:
    def __init__(self, holder: list[Any], threads: int) -> None:
        import ray
        import torch

        torch.set_num_threads(threads)
        self.work = pickle.loads(ray.get(holder[0]))

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        return {"outcome": [pickle.dumps((rows.start, self.work(rows))) for rows in map(pickle.loads, batch["work"])]}


def spread(cluster: Cluster | None, work: Callable[[slice], T], count: int) -> list[T]:
    """`work` over the rows 0 to `count`: here in one call, or in blocks over a cluster's several nodes."""
    if cluster is None or not cluster.joined or count <= SPREAD_BLOCK or len(cluster.nodes()) < 2:
        return [work(slice(0, count))]
    actors = resources.cpu_nodes(cluster)
    share = resources.share(cluster, actors, 0, "the cluster")
    arguments = [cluster.ray.put(cluster.ray.cloudpickle.dumps(work))], share.threads
    jobs = [slice(start, start + SPREAD_BLOCK) for start in range(0, count, SPREAD_BLOCK)]
    done = dict(_mapped(jobs, BlockWorker, actors, 1, fn_constructor_args=arguments, num_cpus=share.cpus))
    return [done[rows.start] for rows in jobs]
