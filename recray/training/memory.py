"""Keeps glibc from handing each step's large blocks back to the system, only to fault them in again."""

import ctypes
import platform

# For the environment of a process that trains outside its main thread, as Ray's workers do. A thread's own arena
# can't keep a block above 64 MB, and faulting such tables in took up to 40% of a step.
WORKER_ENVIRONMENT = {"MALLOC_ARENA_MAX": "1"}
M_MXFAST, M_TRIM_THRESHOLD, M_MMAP_MAX = 1, -1, -4  # glibc's numbers for these options
NEVER = -1


def _has_glibc() -> bool:
    return platform.libc_ver()[0] == "glibc"


def keep_freed_memory() -> None:
    """From now on, freed blocks of any size stay with this process for reuse."""
    if _has_glibc():
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, NEVER)
        libc.mallopt(M_MXFAST, 0)  # small freed blocks merge at once, and so don't keep large ones apart


def release_freed_memory() -> None:
    """Hands what has been freed back to the system, since a worker may live on while others need it."""
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(0)
