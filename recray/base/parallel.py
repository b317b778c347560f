"""Work in blocks of rows, on threads that compiled loops leave free of Python's lock."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numba
import torch

T = TypeVar("T")
compiled: Callable[[Any], Any] = numba.njit(cache=True, nogil=True)


def blocks(count: int, size: int) -> Iterator[slice]:
    size = max(size, 1)
    return (slice(start, start + size) for start in range(0, max(count, 1), size))


def in_threads(work: Callable[[slice], T], count: int, size: int) -> list[T]:
    if count <= size:
        return [work(slice(0, count))]
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return list(pool.map(work, blocks(count, size)))
