"""The layer that touches a batch, on a CPU: neighbour sums into some nodes only, or out of some nodes only."""

import numba
import numpy as np
import torch
from torch import Tensor

MOST_THREADS: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
STRIPE = 32  # rows are dealt out to the threads in stripes, since users' and items' degrees differ so much


@numba.njit(cache=True, parallel=True, fastmath=True)
def _sums(
    indptr: np.ndarray,
    indices: np.ndarray,
    targets: np.ndarray,
    slots: np.ndarray,
    values: np.ndarray,
    scale: np.ndarray,
    out: np.ndarray,
    threads: int,
) -> None:
    width = values.shape[1]
    for thread in numba.prange(threads):
        found = np.empty(len(slots) + 1, np.int32)
        for stripe in range(thread * STRIPE, len(targets), threads * STRIPE):
            for row in range(stripe, min(stripe + STRIPE, len(targets))):
                node, count, total = targets[row], 0, out[row]
                for neighbour in indices[indptr[node] : indptr[node + 1]]:
                    found[count] = slot = slots[neighbour]
                    count += slot >= 0
                weight = scale[node]
                for column in range(width):
                    total[column] = 0
                for at in range(0, count - 3, 4):  # four rows at a time keep the memory system busy
                    a, b, c, d = values[found[at]], values[found[at + 1]], values[found[at + 2]], values[found[at + 3]]
                    for column in range(width):
                        total[column] += weight * ((a[column] + b[column]) + (c[column] + d[column]))
                for at in range(count - count % 4, count):
                    a = values[found[at]]
                    for column in range(width):
                        total[column] += weight * a[column]


def partial_sum(
    indptr: Tensor, indices: Tensor, targets: Tensor, sources: Tensor, values: Tensor, scale: Tensor
) -> Tensor:
    """For each target, its `scale` times the sum of `values` over its neighbours among the sources."""
    slots = np.full(len(indptr) - 1, -1, np.int32)
    slots[sources.numpy()] = np.arange(len(sources), dtype=np.int32)
    out, threads = (
        values.new_empty(len(targets), values.shape[1]),
        min(torch.get_num_threads(), MOST_THREADS),
    )
    numba.set_num_threads(threads)
    _sums(
        indptr.numpy(),
        indices.numpy().view(np.uint32),  # spares each lookup a check for a negative index
        targets.numpy(),
        slots,
        values.numpy(),
        scale.numpy()[:, 0],
        out.numpy(),
        threads,
    )
    return out
