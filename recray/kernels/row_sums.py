"""The CPU's inner loop for sparse products: weighted sums of listed rows, kept in registers."""

from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

MOST_THREADS: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
STRIPE = 32  # rows are dealt out to the threads in stripes, since users' and items' degrees differ so much
AHEAD = 12  # rows are fetched this far before their turn, so a list needs as many spare places at its end
LINE = 16  # floats in a cache line


def can_take(values: torch.Tensor) -> bool:
    """Whether the compiled loops can work on `values`. Otherwise torch's own operations do."""
    return values.is_cpu and values.dtype == torch.float32


def share_threads() -> int:
    """Gives numba as many threads as torch has, and returns their number."""
    allowed = torch.get_num_threads()
    threads = min(allowed, MOST_THREADS)
    numba.set_num_threads(threads)
    if torch.get_num_threads() != allowed:  # they share OpenMP, which numba sets to every core when it starts
        torch.set_num_threads(allowed)
    return threads


def _adder(lanes: int) -> Any:
    """A compiled step that sets out[row, span] = weights[low:high] @ values[listed[low:high], span].

    The span is `lanes` wide from `column`. It is spelt out as one vector so that the sum stays in registers,
    where numba's own loops would keep it in memory.
    """
    vector, matrix, index = ir.VectorType(ir.FloatType(), lanes), numba.float32[:, ::1], numba.int64
    signature = numba.void(matrix, matrix, numba.int32[::1], numba.float32[::1], index, index, index, index)
    word = ir.IntType(32)

    def emit(context: Any, code: Any, _: Any, given: Any) -> None:
        out, values, listed, weights = (
            context.make_array(signature.args[n])(context, code, given[n]) for n in range(4)
        )
        row, column, low, high = given[4:]
        fetch = ir.FunctionType(ir.VoidType(), [values.data.type, word, word, word])
        prefetch = code.module.declare_intrinsic("llvm.prefetch", [values.data.type], fetch)

        def start(array: Any, row: Any) -> Any:
            return code.gep(array.data, [code.add(code.mul(row, code.extract_value(array.shape, 1)), column)])

        def source(at: Any) -> Any:
            return start(values, code.sext(code.load(code.gep(listed.data, [at])), at.type))

        total = cgutils.alloca_once_value(code, vector(None))
        with cgutils.for_range(code, high, start=low) as loop:
            later = source(code.add(loop.index, low.type(AHEAD)))
            for line in range(0, lanes, LINE):
                code.call(prefetch, [code.gep(later, [word(line)]), word(0), word(3), word(1)])
            first = code.insert_element(vector(None), code.load(code.gep(weights.data, [loop.index])), word(0))
            weight = code.shuffle_vector(first, first, ir.VectorType(word, lanes)(None))
            term = code.load(code.bitcast(source(loop.index), vector.as_pointer()), align=4)
            product = code.fmul(term, weight, flags=["contract"])
            code.store(code.fadd(code.load(total), product, flags=["contract"]), total)
        code.store(code.load(total), code.bitcast(start(out, row), vector.as_pointer()), align=4)

    return intrinsic(lambda typing, out, values, listed, weights, row, column, low, high: (signature, emit))


_add_64, _add_32, _add_16, _add_1 = map(_adder, (64, 32, 16, 1))


@numba.njit(cache=True)
def sum_rows(out: np.ndarray, values: np.ndarray, starts: np.ndarray, listed: np.ndarray, weights: np.ndarray) -> None:
    """Sets `out` to the CSR matrix (weights, listed, starts) times `values`, in the widest spans that fit."""
    width = values.shape[1]
    for row in range(len(out)):
        low, high = starts[row], starts[row + 1]
        for column in range(0, width - 63, 64):
            _add_64(out, values, listed, weights, row, column, low, high)
        for column in range(width - width % 64, width - 31, 32):
            _add_32(out, values, listed, weights, row, column, low, high)
        for column in range(width - width % 32, width - 15, 16):
            _add_16(out, values, listed, weights, row, column, low, high)
        for column in range(width - width % 16, width):
            _add_1(out, values, listed, weights, row, column, low, high)
