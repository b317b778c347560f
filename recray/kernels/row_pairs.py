"""Products over listed pairs of a table's rows. On a CPU they copy no row out of the table."""

import numba
import numpy as np
import torch
from torch import Tensor

from recray.kernels.row_sums import AHEAD, STRIPE, can_take, share_threads, sum_rows


@numba.njit(cache=True, parallel=True, fastmath={"reassoc", "contract"})
def _dots(values: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    for pair in numba.prange(len(rows)):
        first, second, total = values[rows[pair]], values[columns[pair]], np.float32(0)
        for at in range(len(first)):
            total += first[at] * second[at]
        out[pair] = total


@numba.njit(cache=True, parallel=True)
def _sums(
    values: np.ndarray, rows: np.ndarray, columns: np.ndarray, weights: np.ndarray, out: np.ndarray, threads: int
) -> None:
    # A counting sort turns the pairs into a CSR matrix. Filling a row moves its start up by one place.
    starts = np.zeros(len(out) + 2, np.int64)
    for row in rows:
        starts[row + 2] += 1
    starts = starts.cumsum()
    listed, ordered = np.empty(len(rows) + AHEAD, np.int32), np.empty_like(weights)
    for pair, row in enumerate(rows):
        at = starts[row + 1]
        listed[at], ordered[at] = columns[pair], weights[pair]
        starts[row + 1] = at + 1
    for thread in numba.prange(threads):
        for first in range(thread * STRIPE, len(out), threads * STRIPE):
            sum_rows(out[first : first + STRIPE], values, starts[first:], listed, ordered)


def pair_dots(values: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """For each pair of `rows` and `columns`, values[row] . values[column]."""
    if not can_take(values):
        return torch.linalg.vecdot(values.index_select(0, rows), values.index_select(0, columns))
    share_threads()
    out = values.new_empty(len(rows))
    _dots(values.contiguous().numpy(), rows.numpy(), columns.numpy(), out.numpy())
    return out


def pair_sums(values: Tensor, rows: Tensor, columns: Tensor, weights: Tensor) -> Tensor:
    """For each row of `values`, the sum of weight * values[column] over its entries in the three lists."""
    if not can_take(values):
        return torch.zeros_like(values).index_add_(0, rows, values.index_select(0, columns).mul_(weights[:, None]))
    out = values.new_empty(values.shape)
    _sums(values.contiguous().numpy(), rows.numpy(), columns.numpy(), weights.numpy(), out.numpy(), share_threads())
    return out
