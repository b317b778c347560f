"""Progress of work that reports none itself, but leaves a trace that can be measured."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from recray.base.console import progress

PAUSE = 1.0  # seconds between two measurements


@contextmanager
def watched_progress(label: str, total: int, measure: Callable[[], int]) -> Iterator[None]:
    """Shows under `label` how much of `total` is done, by calling `measure` for as long as the block runs."""
    ended = threading.Event()
    with progress(label, total) as update:

        def watch() -> None:
            while not ended.wait(PAUSE):
                update(min(measure(), total))

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()
