"""Waits that say what they are for, and end. Ray's own are silent and endless."""

from __future__ import annotations

import math
import os
import time

from recray.base.console import say
from recray.base.errors import InputError, RecrayError

LIMIT_VARIABLE = "RECRAY_WAIT_SECONDS"
DEFAULT_LIMIT = 3600
FIRST_NOTICE = 15  # seconds; starting a process takes less
NOTICE_EVERY = 60
POLL_SECONDS = 0.1


def _limit_from_environment() -> float:
    text = os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT
    try:
        limit = float(text)
    except ValueError:
        limit = math.nan
    if not limit > 0:
        raise InputError(f"{LIMIT_VARIABLE}: expected a number of seconds above 0, not {text!r}.")
    return limit


class Wait:
    """The clock of one wait.

    Args:
        subject: What is awaited, as it reads after "Waiting for".
        limit: Seconds after which the wait fails. By default, those in RECRAY_WAIT_SECONDS.
        setting: Where the user can change `limit`.
    """

    def __init__(self, subject: str, limit: float | None = None, setting: str = LIMIT_VARIABLE) -> None:
        self.subject, self.setting = subject, setting
        self.limit = _limit_from_environment() if limit is None else limit
        self.restart()

    def restart(self) -> None:
        """Notes that there is nothing to wait for just now."""
        self._began = time.monotonic()
        self._next_notice = min(FIRST_NOTICE, self.limit / 2)

    @property
    def seconds(self) -> float:
        """How long the wait has lasted."""
        return time.monotonic() - self._began

    def notify(self) -> None:
        """Says what the wait is for, if that is due."""
        if self.seconds > self._next_notice:
            self._next_notice = self.seconds + NOTICE_EVERY
            say(f"Waiting for {self.subject} ({self.seconds:,.0f} s of at most {self.limit:,.0f}).")

    def check(self) -> None:
        """Like `notify`, but raises a RecrayError once the wait has passed its limit."""
        self.notify()
        if self.seconds > self.limit:
            raise RecrayError(
                f"Gave up after {self.seconds:,.0f} s of waiting for {self.subject}. `ray status` shows what the "
                f"cluster has free, and {self.setting} sets the limit. Run again to resume."
            )

    def pause(self) -> None:
        """One turn of a polling loop: `check`, then a short sleep."""
        self.check()
        time.sleep(POLL_SECONDS)
