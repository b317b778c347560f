"""The faults that the command line reports without a traceback."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

DISK_FAULTS = {
    errno.ENOSPC: "the disk is full",
    errno.EDQUOT: "the disk quota is used up",
    errno.EROFS: "the disk is read-only",
    errno.EFBIG: "the file would be larger than the system allows",
    errno.EACCES: "permission is denied",
    errno.ENOTDIR: "a file stands where a folder should be",
    errno.EISDIR: "it is a folder",
}


class RecrayError(Exception):
    """The work could not be finished. What was stored so far is kept."""

    status = 1


class InputError(RecrayError, ValueError):
    """A fault in the user's files or settings. The message names the file, row or key."""

    status = 2


class FileError(InputError, OSError):
    """A file could not be read or written. The message names it and the cause."""


class DamagedError(InputError):
    """A stored file is not as recray wrote it."""


def cause_of(error: OSError) -> str:
    """Why a file operation failed, in plain words."""
    return DISK_FAULTS.get(error.errno or 0) or error.strerror or str(error)


@contextmanager
def machine_faults() -> Iterator[None]:
    """Reports a full disk or memory as a `RecrayError`, whichever library met it. Also works as a decorator."""
    try:
        yield
    except RecrayError:
        raise
    except MemoryError as error:
        raise RecrayError(f"This machine is out of memory. {error}".strip()) from error
    except OSError as error:
        if error.errno not in DISK_FAULTS:
            raise
        raise FileError(f"Can't use {error.filename or 'a file'}: {cause_of(error)}.") from error
