"""The layer that touches a batch, on a CPU: neighbour sums into some nodes only, or out of some nodes only."""

from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor

MOST_THREADS: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
STRIPE = 32  # rows are dealt out to the threads in stripes, since users' and items' degrees differ so much


def _adder(lanes: int) -> Any:
    """A compiled step that sets out[row, span] = weight * values[rows[:count], span].sum(0).

    The span is `lanes` wide from `column`. It is spelt out as one vector so that the sum stays in registers,
    where numba's own loops would keep it in memory.
    """
    vector, matrix, index = ir.VectorType(ir.FloatType(), lanes), numba.float32[:, ::1], numba.int64
    signature = numba.void(matrix, index, index, numba.float32, matrix, index[::1], index)

    def emit(context: Any, code: Any, _: Any, given: Any) -> None:
        out, values, rows = (context.make_array(signature.args[at])(context, code, given[at]) for at in (0, 4, 5))
        row, column, weight, count = (given[at] for at in (1, 2, 3, 6))

        def span(array: Any, row: Any) -> Any:
            start = code.add(code.mul(row, code.extract_value(array.shape, 1)), column)
            return code.bitcast(code.gep(array.data, [start]), vector.as_pointer())

        total = cgutils.alloca_once_value(code, vector(None))
        with cgutils.for_range(code, count) as loop:
            term = code.load(span(values, code.load(code.gep(rows.data, [loop.index]))), align=4)
            code.store(code.fadd(code.load(total), term), total)
        first = code.insert_element(vector(None), weight, ir.IntType(32)(0))
        weights = code.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))
        code.store(code.fmul(code.load(total), weights), span(out, row), align=4)

    return intrinsic(lambda typing, out, row, column, weight, values, rows, count: (signature, emit))


_add_64, _add_16, _add_1 = map(_adder, (64, 16, 1))


@numba.njit(cache=True, parallel=True)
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
        found = np.empty(len(slots) + 1, np.int64)
        for stripe in range(thread * STRIPE, len(targets), threads * STRIPE):
            for row in range(stripe, min(stripe + STRIPE, len(targets))):
                node, count = targets[row], np.uint64(0)  # unsigned indices need no check for a minus sign
                for entry in range(indptr[node], indptr[node + 1]):
                    found[count] = slot = slots[indices[entry]]
                    count += np.uint64(slot >= 0)
                for column in range(0, width - 63, 64):
                    _add_64(out, row, column, scale[node], values, found, count)
                for column in range(width - width % 64, width - 15, 16):
                    _add_16(out, row, column, scale[node], values, found, count)
                for column in range(width - width % 16, width):
                    _add_1(out, row, column, scale[node], values, found, count)


def partial_sum(
    indptr: Tensor, indices: Tensor, targets: Tensor, sources: Tensor, values: Tensor, scale: Tensor
) -> Tensor:
    """For each target, its `scale` times the sum of `values` over its neighbours among the sources."""
    slots = np.full(len(indptr) - 1, -1, np.int32)
    slots[sources.numpy()] = np.arange(len(sources), dtype=np.int32)
    out, threads = values.new_empty(len(targets), values.shape[1]), min(torch.get_num_threads(), MOST_THREADS)
    numba.set_num_threads(threads)
    starts, links = (part.numpy().view(np.uint32) for part in (indptr, indices))
    _sums(starts, links, targets.numpy(), slots, values.contiguous().numpy(), scale.numpy()[:, 0], out.numpy(), threads)
    return out
