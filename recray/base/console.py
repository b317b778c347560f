"""Messages and progress bars. They go to standard error, and users' text is never read as markup."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False)
LOG_EVERY = 30  # seconds between progress lines where there is no terminal, as in a job's log


def say(message: str) -> None:
    console.print(message, soft_wrap=True)


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[..., None]]:
    """Yields `update(done, label=None)`."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(label, total=total)
        logged = time.monotonic()

        def update(done: int, text: str | None = None) -> None:
            nonlocal logged
            bar.update(task, completed=done, description=text or label)
            if not console.is_terminal and time.monotonic() - logged > LOG_EVERY:
                logged = time.monotonic()
                say(f"  {text or label}: {done:,}/{total:,}")

        yield update
