"""Messages and progress bars. They go to standard error, and users' text is never read as markup or as a command."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console

console = Console(stderr=True, markup=False, highlight=False, emoji=False)
LOG_EVERY = 30  # seconds between progress lines where there is no terminal, as in a job's log
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029]")  # all but the tab and the line feed


def plain(text: str) -> str:
    r"""`text` with its control codes spelt out, as in `\r` or `\x1b`, so that no terminal obeys them."""
    return _CONTROL.sub(lambda code: repr(code[0])[1:-1], text)


def say(message: str) -> None:
    """Tells the user `message`."""
    console.print(plain(message), soft_wrap=True)


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[..., None]]:
    """A bar called `label` for `total` steps. Yields `update(done, text=None)`, whose text replaces the label."""
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(plain(label), total=total)
        logged = time.monotonic()

        def update(done: int, text: str | None = None) -> None:
            nonlocal logged
            bar.update(task, completed=done, description=plain(text or label))
            if not console.is_terminal and time.monotonic() - logged > LOG_EVERY:
                logged = time.monotonic()
                say(f"  {text or label}: {done:,}/{total:,}")

        yield update
