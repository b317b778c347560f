"""A layer on a CPU in one pass: neighbour sums into some nodes or out of some, with their scales and added terms."""

from typing import NamedTuple

import numba
import numpy as np
import torch
from torch import Tensor

from recray.kernels.row_sums import AHEAD, STRIPE, share_threads, sum_rows


class Rows(NamedTuple):
    """A table with a row for each node, which is zero but for these. A node's repeats add up."""

    nodes: Tensor
    values: Tensor


class Weights(NamedTuple):
    """The matrix diag(target) @ adjacency @ diag(source) + diag(own). Each is a column, with a row for each node."""

    target: Tensor
    source: Tensor
    own: Tensor | None = None


@numba.njit(cache=True, parallel=True, fastmath={"contract"})
def _sums(
    indptr: np.ndarray,
    indices: np.ndarray,
    target: np.ndarray,
    source: np.ndarray,
    own: np.ndarray,
    targets: np.ndarray,
    slots: np.ndarray,
    values: np.ndarray,
    added_slots: np.ndarray,
    added: np.ndarray,
    share: np.float32,
    out: np.ndarray,
    threads: int,
) -> None:
    """For each stripe of targets, lists the rows of `values` that reach them, and then sums those."""
    for thread in numba.prange(threads):
        starts = np.zeros(STRIPE + 1, np.int64)
        for first in range(thread * STRIPE, len(targets), threads * STRIPE):
            nodes, room = targets[first : first + STRIPE], STRIPE + AHEAD
            for node in nodes:
                room += indptr[node + 1] - indptr[node]
            listed, weights = np.empty(room, np.int32), np.empty(room, np.float32)
            count = np.uint64(0)  # unsigned indices need no check for a minus sign
            for row, node in enumerate(nodes):
                scale = target[node]
                for entry in range(indptr[node], indptr[node + 1]):
                    other = indices[entry]
                    listed[count] = slot = slots[other]
                    weights[count] = scale * source[other]
                    count += np.uint64(slot >= 0)  # with no branch: an absent neighbour is overwritten
                listed[count], weights[count] = slots[node], own[node]
                count += np.uint64(slots[node] >= 0 and own[node] != 0)
                starts[row + 1] = count
            sum_rows(out[first : first + STRIPE], values, starts, listed, weights)
            for row, node in enumerate(nodes):
                if added_slots[node] >= 0:
                    total, term = out[first + row], added[added_slots[node]]
                    for column in range(len(total)):
                        total[column] += share * term[column]


def _slotted(rows: Rows, n_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """Each node's place among the values, or -1; and the values."""
    nodes, values = rows
    slots = np.full(n_nodes, -1, np.int32)
    slots[nodes.numpy()] = np.arange(len(nodes), dtype=np.int32)
    has_repeats = np.count_nonzero(slots >= 0) < len(nodes)
    if has_repeats:
        values = torch.zeros_like(values).index_add_(0, torch.from_numpy(slots)[nodes], values)
    return slots, values.contiguous().numpy()


def partial_sum(
    csr: tuple[Tensor, Tensor], weights: Weights, targets: Tensor, given: Rows, added: Rows | None, share: float
) -> Tensor:
    """The targets' rows of the weighted adjacency @ given + share * added.

    Args:
        csr: The adjacency's row starts and neighbours, as int32.
        weights: How it is scaled.
        targets: The nodes whose rows are wanted.
        given: What it multiplies.
        added: What is added to the product, if anything.
        share: The factor of `added`.
    """
    out, n_nodes = torch.empty(len(targets), given.values.shape[1]), len(weights.source)
    indptr, indices = (part.numpy().view(np.uint32) for part in csr)
    diagonal = torch.zeros(n_nodes) if weights.own is None else weights.own
    target, source, own = (part.numpy().ravel() for part in (weights.target, weights.source, diagonal))
    nothing = Rows(targets[:0], out[:0])
    multiplied, summand = _slotted(given, n_nodes), _slotted(added or nothing, n_nodes)
    nodes, factor = targets.contiguous().numpy(), np.float32(share)
    _sums(indptr, indices, target, source, own, nodes, *multiplied, *summand, factor, out.numpy(), share_threads())
    return out
