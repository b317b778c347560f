"""What the first worker is doing, in a file from which the driver shows progress."""

from __future__ import annotations

import contextlib
import json
import threading
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from numba.core import event

from recray.base.files import Location

WRITE_EVERY = 0.5  # seconds
COMPILING = "compiling for this CPU, which only the first run has to do"


@dataclass(frozen=True)
class Status:
    """A moment in a list of fits.

    Attributes:
        fit: How many fits are done.
        text: The fit in hand and what is going on, for a progress bar.
    """

    fit: int
    text: str


def read_status(file: Location) -> Status | None:
    """What `file` last said, or None if nothing has been written."""
    try:
        return Status(**json.loads(file.read()))
    except (OSError, ValueError):
        return None


class StatusWriter(event.Listener):
    """Keeps `file` up to date within a `with` block, from a thread, so that training never waits for the store.

    It listens to numba, since compiling takes many seconds and can start in any phase.
    """

    def __init__(self, file: Location) -> None:
        self.file = file
        self._told: Status | None = None
        self._compilations = 0  # in progress: they nest
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._keep_writing, daemon=True)

    def __enter__(self) -> Self:
        event.register("numba:compile", self)
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._ended.set()
        self._thread.join()
        event.unregister("numba:compile", self)

    def tell(self, status: Status) -> None:
        """Has `status` written soon, unless a later one overtakes it."""
        self._told = status

    def on_start(self, _: Any) -> None:
        """numba has begun to compile a function."""
        self._compilations += 1

    def on_end(self, _: Any) -> None:
        """numba has compiled a function."""
        self._compilations -= 1

    def _keep_writing(self) -> None:
        written = None
        while not self._ended.wait(WRITE_EVERY):
            status = self._told
            if status and self._compilations:
                status = replace(status, text=f"{status.text} ({COMPILING})")
            if status and status != written:
                with contextlib.suppress(OSError):  # a fault of the store is reported where it matters
                    self.file.write(json.dumps(asdict(status)))
                written = status
