"""How the C library's allocator treats a training process."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's numbers for these options
KEPT_BYTES = 2**30


def keep_freed_memory() -> None:
    """Stops glibc from handing each step's large blocks back to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        for option in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, KEPT_BYTES)
