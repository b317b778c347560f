"""Each hand-written kernel beside the plain operations that could take its place: a forward and a backward pass."""

import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.common import show
from benchmarks.workers import generated_log
from recray.graph.losses import Blocks, bpr, info_nce
from recray.graph.propagation import Graph, bipartite
from recray.graph.sampling import Sampler
from recray.kernels.full_softmax import full_softmax
from recray.models.trainable import STEPS_PER_EPOCH
from recray.training.memory import keep_freed_memory

CPU = torch.device("cpu")
BLOCK, TEMPERATURE, L2 = 128, 0.2, 0.003
SEQUENCE_STEPS, SEQUENCE_WIDTH, CATALOGUE = 4096, 64, 12_000  # about one of SASRec's batches
Pass = Callable[[], Tensor]


def race(title: str, kernel: Pass, plain: Pass, inputs: list[Tensor], rounds: int) -> None:
    """Prints the fastest of `rounds` passes of `kernel` and of `plain`, taken in turn after one to warm up."""
    seconds: dict[Pass, list[float]] = {kernel: [], plain: []}
    for _ in range(rounds + 1):
        for forward, times in seconds.items():
            start = time.perf_counter()
            result = forward()
            torch.autograd.grad(result, inputs, torch.ones_like(result))
            times.append(time.perf_counter() - start)
    fast, slow = (1000 * min(times[1:]) for times in seconds.values())
    show(title, **{"kernel ms": fast, "plain ms": slow, "speed-up": slow / fast})


def _graph_kernels(edges: int, dim: int, batch_size: int, rounds: int) -> None:
    pairs = generated_log(edges).events.matrix
    graph, batch = Graph(bipartite(pairs), CPU), Sampler(pairs, CPU).epoch(batch_size, anchors=True)[0]
    plain_graph = Graph(bipartite(pairs), CPU)
    plain_graph._listing_pays = lambda targets, given: False
    n_blocks = Blocks.of_at_most(BLOCK, batch.n_anchors).count
    table, encoded, first, second = (
        torch.randn(n_rows, dim, requires_grad=True)
        for n_rows in (len(graph.nodes), len(batch.rows), n_blocks * BLOCK, n_blocks * BLOCK)
    )

    def plain_bpr() -> Tensor:
        vectors = encoded.index_select(0, batch.triples.flatten())
        user, liked, other = vectors.chunk(3)
        return functional.softplus((user * (other - liked)).sum(1)).mean() + L2 * vectors.square().sum() / len(batch)

    def plain_info_nce() -> Tensor:
        queries, keys = (functional.normalize(view).view(n_blocks, BLOCK, dim) for view in (first, second))
        logits = (queries @ keys.mT / TEMPERATURE).flatten(0, 1)
        return functional.cross_entropy(logits, torch.arange(BLOCK).repeat(n_blocks))

    case = f"{edges:,} edges, {dim} wide, batches of {batch_size:,}"
    race(
        f"partial_sum (two layers), {case}",
        lambda: graph.layer_mean(table, 2, batch.rows),
        lambda: plain_graph.layer_mean(table, 2, batch.rows),
        [table],
        rounds,
    )
    race(f"row_pairs (BPR), {case}", lambda: bpr(encoded, batch.triples, 0, L2)[0], plain_bpr, [encoded], rounds)
    views = [first, second]
    race(f"info_nce, {case}", lambda: info_nce(*views, TEMPERATURE, n_blocks), plain_info_nce, views, rounds)


def main(edges: int = 150_000, dim: int = 256, rounds: int = 7) -> None:
    """Times the graph kernels at the default batch size and at the papers' 2,048, and then SASRec's.

    Args:
        edges: The size of the generated graph.
        dim: The width of its vectors.
        rounds: Passes of each kind, of which the fastest counts.
    """
    keep_freed_memory()
    for batch_size in (edges // STEPS_PER_EPOCH, 2048):
        _graph_kernels(edges, dim, batch_size, rounds)
    states, table = (torch.randn(n_rows, SEQUENCE_WIDTH, requires_grad=True) for n_rows in (SEQUENCE_STEPS, CATALOGUE))
    wanted = torch.randint(CATALOGUE, (SEQUENCE_STEPS,))
    logits_mb = SEQUENCE_STEPS * CATALOGUE * states.element_size() / 1e6  # what the kernel saves is mostly memory
    race(
        f"full_softmax, {SEQUENCE_STEPS:,} steps, {CATALOGUE:,} items, whose logits would take {logits_mb:.0f} MB",
        lambda: full_softmax(states, table, wanted),
        lambda: functional.cross_entropy(states @ table.T, wanted, reduction="sum"),
        [states, table],
        rounds,
    )
