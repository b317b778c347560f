"""Work in blocks of rows, on threads that compiled loops leave free of Python's lock."""

import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
_FIRST_PROCESS = os.getpid()


def compiled(function: Any) -> Any:
    """Has numba compile `function` on its first call, and keep the result on the disk."""
    import numba

    return numba.njit(cache=True, nogil=True)(function)


def thread_count() -> int:
    """The threads that this process may use: torch's share if torch is loaded, else OMP_NUM_THREADS or the cores."""
    if hasattr(torch := sys.modules.get("torch"), "get_num_threads"):
        return int(torch.get_num_threads())  # type: ignore[union-attr]
    if (given := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return max(int(given), 1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def survive_fork() -> None:
    """In a forked child, has torch work on one thread. It would wait for ever for its parent's others."""
    if os.getpid() != _FIRST_PROCESS and (torch := sys.modules.get("torch")) and torch.get_num_threads() > 1:
        torch.set_num_threads(1)


def blocks(count: int, size: int) -> Iterator[slice]:
    """Slices of `size` rows that cover `count` rows. No rows give one empty block."""
    size = max(size, 1)
    return (slice(start, start + size) for start in range(0, max(count, 1), size))


def in_threads(work: Callable[[slice], T], count: int, size: int) -> list[T]:
    """The results of `work` on each block of `size` out of `count` rows, in order."""
    if count <= size:
        return [work(slice(0, count))]
    with ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(work, blocks(count, size)))
