"""Every GPU path, each checked against the CPU and then timed. It starts no new part after 9 minutes."""

import asyncio
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from benchmarks.common import show
from benchmarks.workers import Log, Workers, distance, generated_log, stored_fit
from recray.base.errors import InputError
from recray.base.files import Location
from recray.graph.models import MODELS
from recray.graph.models.profiled import Profiles
from recray.graph.neighbour_sums import pick_kernel
from recray.graph.settings import ModelSettings
from recray.llm.choice import Choice
from recray.llm.embedded import EmbeddedEngine
from recray.llm.engine import Engine, Runner
from recray.llm.messages import LIKELIHOOD, Answers, Batch, Reply, Request
from recray.llm.replica import vllm_command
from recray.llm.settings import LlmSettings
from recray.models.scorer import Embeddings, Rules
from recray.models.trainable import FitData
from recray.store import Store
from recray.training.fit import Fit, execute
from recray.training.loop import Training
from recray.training.sharding import Shard

CPU = torch.device("cpu")
LAST_START = 540  # seconds
CHECKED_EDGES, CHECKED_WIDTH, TEXT_WIDTH = 20_000, 32, 16
CHECKED_READERS = 2
# How far a figure may be from the CPU's. Adam magnifies the rounding of gradients that are near zero.
WEIGHTS_TOLERANCE, SCORES_TOLERANCE = 0.02, 1e-3
FLOAT32_LOGPROBS, HALF_PRECISION_LOGPROBS = 0.01, 1.0
BOOKS = ("Dune", "Emma", "Dracula", "The Hobbit")
Figures = dict[str, Any]


class DrawnOnTheCpu(TorchFunctionMode):
    """Has every device take its random numbers from the CPU's generator, so that their results can be compared."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        options = options or {}
        if function in (torch.rand, torch.randperm) and options.get("device") is not None:
            return function(*arguments, **options | {"device": CPU}).to(options["device"])
        if function in (torch.rand_like, torch.randint_like):
            return function(arguments[0].cpu(), *arguments[1:], **options).to(arguments[0].device)
        return function(*arguments, **options)


def random_embeddings(log: Log, width: int) -> Embeddings:
    """Vectors of `width` for the users and items of `log`."""
    rng, counts = np.random.default_rng(0), (log.events.n_items, log.events.n_users)
    items, users = (rng.standard_normal((count, width), np.float32) for count in counts)
    return Embeddings(items, log.events.popularity > 0, users)


def training(log: Log, settings: ModelSettings, device: torch.device, kernel: str) -> Training:
    """The model of `settings` on `log`. Random vectors stand in for an LLM's profiles and for a teacher."""
    vectors, edges = random_embeddings(log, TEXT_WIDTH), log.edges
    profiles = Profiles(vectors.user_vectors, vectors.item_vectors)
    triples = np.column_stack([edges.users, *np.random.default_rng(0).choice(log.events.items, (2, len(edges)))])
    extras = {"profiles": profiles, "factors": profiles, "teacher": vectors, "triples": triples}
    data = FitData(log.events, edges if settings.model_class.uses_added_edges else None, extras, device, kernel)
    return Training(data, settings, seed=0)


def requests_of(n_readers: int) -> list[Batch]:
    """For each reader, a one-token ballot, a written order and a likelihood poll, all about four books."""
    listed = "\n".join(f"{letter}. {book}" for letter, book in zip("ABCD", BOOKS, strict=True))
    groups = []
    for reader in range(n_readers):
        history = f"Reader {reader} has read:\n" + "Foundation\nHyperion\nSolaris\n" * 10
        prompt, count = f"{history}Which book is next?\n{listed}\nAnswer with letters.", len(BOOKS)
        ballots = [Request(prompt, "token", count, max_tokens=1), Request(prompt, "order", count, max_tokens=8)]
        poll = Request(history, LIKELIHOOD, count, max_tokens=4, options=BOOKS)
        groups += [Batch(f"ballots {reader}", ballots), Batch(f"poll {reader}", [poll])]
    return groups


async def replies_of(engine: Engine, n_readers: int) -> list[Reply]:
    """What `engine` answers to `requests_of(n_readers)`."""
    groups, answers = requests_of(n_readers), Answers()
    await Runner(engine).run(groups, answers)
    found = [answers[request.key] for group in groups for request in group.requests]
    if failures := [answer for answer in found if not isinstance(answer, Reply)]:
        raise RuntimeError(failures[0])
    return found


def _as_on_the_cpu(fit: Fit, device_type: str, shard: Shard) -> None:
    with DrawnOnTheCpu():
        execute(fit, "auto", torch.device(device_type, shard.rank), shard)


def _peak_gigabytes(fit: Fit, device_type: str, shard: Shard) -> float | None:
    execute(fit, "auto", torch.device(device_type, shard.rank), shard)
    return _take_peak(torch.device(device_type, shard.rank))


def _take_peak(device: torch.device) -> float | None:
    """A GPU's most gigabytes in use since the last call."""
    if device.type != "cuda":
        return None
    peak = torch.cuda.max_memory_allocated(device)
    torch.cuda.reset_peak_memory_stats(device)
    return peak / 1e9


@dataclass
class Paths:
    """Each method checks and times one path, and returns its figures. "agrees" is the check's verdict.

    Attributes:
        device: The accelerator.
        edges: The size of the graph that is timed.
        llm: The language model.
        readers: How many readers' requests are timed.
    """

    device: torch.device
    edges: int
    llm: str
    readers: int

    @cached_property
    def _timed_log(self) -> Log:
        return generated_log(self.edges)

    @cached_property
    def _checked_log(self) -> Log:
        return generated_log(min(self.edges, CHECKED_EDGES))

    def model(self, name: str, kernel: str) -> Figures:
        """One epoch of the model `name` from the same draws as on the CPU; then two epochs on the large graph."""
        settings = ModelSettings(name=name, dim=CHECKED_WIDTH, epochs=1)
        if settings.model_class.reads_history:  # the device draws torch's own dropout itself
            settings = ModelSettings(name=name, dim=CHECKED_WIDTH, epochs=1, dropout=0)
        vectors = []
        for device, its_kernel in ((CPU, "torch"), (self.device, kernel)):
            with DrawnOnTheCpu():
                run = training(self._checked_log, settings, device, its_kernel)
                run.step()
            vectors.append(run.result().scorer.item_vectors)
        apart = distance(vectors[1], vectors[0])
        # A teacher's nearest pairs are found on the CPU, in time that grows with the square of the nodes.
        log = self._checked_log if "teacher" in settings.model_class.needs else self._timed_log
        _take_peak(self.device)
        run = training(log, ModelSettings(name=name).sized(self.edges), self.device, kernel)
        figures = {"edges": len(log.events), "seconds an epoch": min(run.step()["seconds"] for _ in range(2))}
        figures["GB"] = _take_peak(self.device)
        return {"agrees": apart < WEIGHTS_TOLERANCE, "distance": f"{apart:.1e}"} | figures

    def scoring(self) -> Figures:
        """The best 100 unseen items of up to 10,000 users."""
        events, scorer = self._timed_log.events, random_embeddings(self._timed_log, width=64)
        queries = events.queries(np.arange(min(events.n_users, 10_000)))
        rules, scores, figures = Rules.unseen(queries), [], {}
        for label, placed in (("users a second on the CPU", scorer), ("users a second", scorer.on(self.device))):
            placed.top(queries[:1], 100, rules[:1])
            start = time.perf_counter()
            scores.append(placed.top(queries, 100, rules).scores)
            figures[label] = round(len(queries) / (time.perf_counter() - start))
        return {"agrees": bool(np.allclose(*scores, atol=SCORES_TOLERANCE))} | figures

    @cached_property
    def _cpu_replies(self) -> list[Reply]:
        return asyncio.run(replies_of(EmbeddedEngine(self.llm, "cpu", torch.float32), CHECKED_READERS))

    def _engine(self, engine: Engine, tolerance: float) -> Figures:
        async def check_and_time() -> tuple[list[Reply], float]:
            replies = await replies_of(engine, CHECKED_READERS)
            start = time.perf_counter()
            await replies_of(engine, self.readers)
            return replies, time.perf_counter() - start

        replies, seconds = asyncio.run(check_and_time())
        gaps = []
        for reply, expected in zip(replies, self._cpu_replies, strict=True):
            if reply.logprobs and expected.logprobs:
                letters = sorted(reply.logprobs.keys() & expected.logprobs.keys())
                differences = np.array([reply.logprobs[letter] - expected.logprobs[letter] for letter in letters])
                gaps.append(float(np.ptp(differences)))  # a server may normalise over the letters alone
        same_texts = np.mean(
            [reply.text == other.text for reply, other in zip(replies, self._cpu_replies, strict=True)]
        )
        return {
            "agrees": max(gaps) < tolerance,
            "largest gap in log-probability": max(gaps),
            "share of equal texts": float(same_texts),
            "readers a second": self.readers / seconds,
        }

    def embedded(self, dtype: torch.dtype | None) -> Figures:
        """The embedded engine with weights of `dtype`, or of its default type."""
        tolerance = FLOAT32_LOGPROBS if dtype == torch.float32 else HALF_PRECISION_LOGPROBS
        return self._engine(EmbeddedEngine(self.llm, str(self.device), dtype), tolerance)

    def hosted_vllm(self) -> Figures:
        """One vLLM replica on a private Ray cluster, as a run hosts it."""
        from recray.cluster.replicas import Replicas
        from recray.cluster.session import Cluster

        settings = LlmSettings(engine="vllm", model=self.llm, replicas=1, start_timeout=LAST_START / 2)
        choice, start = Choice.local(settings, "vllm", self.llm), time.perf_counter()
        torch.cuda.empty_cache()
        with Cluster(None) as cluster:
            endpoint = Replicas(cluster, choice).endpoint()
            figures = {"seconds to start": time.perf_counter() - start}
            return self._engine(choice.open(endpoint), HALF_PRECISION_LOGPROBS) | figures

    def workers(self, name: str, pool: Workers, size: int) -> Figures:
        """The model `name` on `size` GPUs over NCCL, whose processes are in `pool`. CPUs rehearse it over gloo."""
        backend = "nccl" if self.device.type == "cuda" else "gloo"
        with tempfile.TemporaryDirectory() as folder:
            store, small = Store(Location.of(folder)), ModelSettings(name=name, dim=CHECKED_WIDTH, epochs=1)
            on_cpu, shared = (stored_fit(store, self._checked_log, small, label) for label in ("CPU", "GPUs"))
            execute(on_cpu, "torch", CPU)
            pool.run(partial(_as_on_the_cpu, shared, self.device.type), size, backend)
            apart = distance(*(fit.entry.require().get().scorer.item_vectors for fit in (shared, on_cpu)))
            timed = stored_fit(store, self._timed_log, ModelSettings(name=name, epochs=3).sized(self.edges), "timed")
            peaks = pool.run(partial(_peak_gigabytes, timed, self.device.type), size, backend)
            record = timed.record.require().get()
        return {
            "agrees": apart < WEIGHTS_TOLERANCE,
            "distance": f"{apart:.1e}",
            "layout": record["layout"],
            "seconds an epoch": min(point["seconds"] for point in record["curve"]),
            "GB on each": peaks,
        }


def _has_dgl(device: torch.device) -> bool:
    try:
        return pick_kernel("dgl", device) == "dgl"
    except InputError:
        return False


def _parts(paths: Paths, pools: ExitStack) -> Iterator[tuple[str, Callable[[], Figures] | str]]:
    """Each part's title, and either what runs it or why it can't be run. The default run's paths come first."""
    is_gpu = paths.device.type == "cuda"
    for name in ("lightgcn", "votegcl"):
        yield f"{name}, torch's kernel", partial(paths.model, name, "torch")
        yield f"{name}, DGL", partial(paths.model, name, "dgl") if _has_dgl(paths.device) else "DGL lacks the device"
    yield "scoring", paths.scoring
    yield "embedded engine, float32", partial(paths.embedded, torch.float32)
    yield "embedded engine", partial(paths.embedded, None)
    yield "hosted vLLM", paths.hosted_vllm if is_gpu and vllm_command(LlmSettings()) else "it needs a GPU and vLLM"
    if is_gpu and (size := torch.cuda.device_count()) > 1:
        pool = pools.enter_context(Workers(size))
        for name in ("lightgcn", "votegcl", "ngcf"):
            yield f"{name} over NCCL on {size} GPUs", partial(paths.workers, name, pool, size)
    else:
        yield "NCCL", "it needs several GPUs"
    for name in sorted(MODELS.keys() - {"lightgcn", "votegcl"}):
        yield name, partial(paths.model, name, "auto")


def main(
    device: str = "cuda", edges: int = 2_000_000, llm: str = "Qwen/Qwen2.5-0.5B-Instruct", readers: int = 64
) -> None:
    """Prints a line for each path, and exits with status 1 if any fails or disagrees with the CPU.

    Args:
        device: "cuda"; or "cpu", to rehearse the command.
        edges: The size of the generated graph that is timed.
        llm: The language model.
        readers: How many readers' requests are timed. Each has two ballots and a likelihood poll.
    """
    paths, start, failed = Paths(torch.device(device), edges, llm, readers), time.monotonic(), []
    if paths.device.type == "cuda":
        if not torch.cuda.is_available():
            sys.exit("torch finds no GPU. To rehearse on the CPU, add: --device cpu --edges 20000 --readers 2")
        show("GPU", card=torch.cuda.get_device_name(), count=torch.cuda.device_count(), torch=torch.__version__)
    with ExitStack() as pools:
        for title, part in _parts(paths, pools):
            if isinstance(part, str) or time.monotonic() - start > LAST_START:
                show(title, skipped=part if isinstance(part, str) else "the time is up")
                continue
            try:
                figures = part()
            except Exception as error:  # time on a GPU is short, so one fault must not hide the other paths
                traceback.print_exc()
                figures = {"agrees": False, "error": repr(error)}
            show(title, **figures)
            if not figures["agrees"]:
                failed.append(title)
    if failed:
        sys.exit(f"Failed: {'; '.join(failed)}")
