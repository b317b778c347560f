"""One view of every kind of table: its first rows to look at, and a way to read chosen columns."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from recray.base.errors import InputError

MAX_ROWS = 200_000_000
SAMPLE_ROWS = 1000
MAX_SHOWN = 80  # characters of a cell in a message


@dataclass(frozen=True)
class Sheet:
    """An opened table, of which nothing is understood yet.

    Attributes:
        name: The file or setting, for messages.
        head: The first rows as text, with whatever stands above the header.
        read: Takes the rows of `head` to skip, the table's width and some positions, and gives those columns whole.
        named: Whether the format guarantees that `head[0]` holds the column names.
        rows: Gives every row, in the formats whose rows can differ in length.
        encoding: How a text file was decoded.
    """

    name: str
    head: list[list[str]]
    read: Callable[[int, int, Sequence[int]], list[pa.Array]]
    named: bool = False
    rows: Callable[[], Iterator[list[str]]] | None = None
    encoding: str | None = None


@dataclass(frozen=True)
class Column:
    """A column's cells, and where they came from.

    Attributes:
        values: The cells, as text or in the type that the file gave them.
        file: The file or setting, for messages.
        label: The column's name, or its position.
        first_row: The file's row number for the first cell.
        origins: Where a row was spread over several cells, each cell's row, counted from `first_row`.
        decimal_commas: Whether the table has numbers like 12,5 anywhere, so that 1.200 is a whole one.
    """

    values: pa.Array
    file: str
    label: str
    first_row: int = 1
    origins: np.ndarray | None = None
    decimal_commas: bool = False

    def refuse(self, bad: np.ndarray | pa.Array, problem: str) -> None:
        """Raises an InputError for the first cell that `bad` flags. `problem` follows the cell in the sentence."""
        flags = bad if isinstance(bad, np.ndarray) else bad.fill_null(False).to_numpy(False)
        if not flags.any():
            return
        index = int(flags.argmax())
        row = self.first_row + (index if self.origins is None else self.origins[index])
        cell = self.values[index].as_py()
        shown = "" if cell is None else str(cell)[:MAX_SHOWN]
        raise InputError(f"{self.file}, row {row}, column {self.label}: {shown!r} {problem}")

    def only(self, keep: np.ndarray) -> Column:
        """Blanks the rows that `keep` doesn't flag, so that nothing in them is judged and row numbers stay true."""
        if keep.all() or pa.types.is_null(self.values.type):
            return self
        return replace(self, values=pc.if_else(pa.array(keep), self.values, pa.scalar(None, self.values.type)))


def check_size(name: object, rows: int) -> None:
    """Refuses the table `name` if it has too many `rows`."""
    if rows > MAX_ROWS:
        raise InputError(f"{name} has {rows:,} rows, over the limit of {MAX_ROWS:,}.")


def words_of(name: str) -> str:
    """A name as lower-case words: `User-ID`, `userId` and RecBole's `user_id:token` all give `user id`."""
    untyped = re.sub(r":(token|float)(_seq)?$", "", name.strip())
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", untyped)
    return re.sub(r"[\W_]+", " ", parted).casefold().strip()


def plain_name(name: str) -> str:
    """A name without its case, spaces and punctuation, for comparing."""
    return words_of(name).replace(" ", "")
