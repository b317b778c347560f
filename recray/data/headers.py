"""Finds where a table starts in a sheet, and whether it has a header."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recray.base.errors import InputError
from recray.data import values
from recray.data.dates import is_date
from recray.data.names import is_usual_name
from recray.data.sheet import Column, Sheet, plain_name

MAX_PREAMBLE = 30  # rows above a header
MOSTLY = 0.8
_JUDGED_CELLS = 200
_FOOTER_ROWS = 5
_FOOTER = re.compile(r"(?i)((grand|sub) ?)?(totals?|sum|summe|gesamt|totaal|totale)\W*|\(\d+ rows?( affected)?\)|```")


@dataclass(frozen=True)
class Table:
    """A sheet whose layout is known.

    Attributes:
        sheet: Its cells.
        header: The column names, if it has any.
        skip: The rows of the sheet's head that come before the data.
        width: The number of columns.
    """

    sheet: Sheet
    header: list[str] | None
    skip: int
    width: int

    def label(self, column: int) -> str:
        """The name of the `column` at a position, or else the position."""
        return (self.header[column].strip() if self.header else "") or str(column)

    def cells(self, column: int) -> list[str]:
        """The cells of `column` that have a value, among the first rows."""
        cells = (row[column].strip() for row in self.sheet.head[self.skip :] if column < len(row))
        return [cell for cell in cells if cell.lower() not in values.BLANKS]

    def mostly(self, column: int, test: Callable[[str], object]) -> bool:
        """Whether most of the first cells of `column` pass the `test`."""
        cells = self.cells(column)[:_JUDGED_CELLS]
        return sum(bool(test(cell)) for cell in cells) > MOSTLY * len(cells)

    def is_numeric(self, column: int) -> bool:
        """Whether most of the first cells of `column` are numbers."""
        return values.share_of_numbers(self.cells(column)) > MOSTLY

    @cached_property
    def decimal_commas(self) -> bool:
        """Whether the first rows have numbers with a decimal comma, and none with a decimal point."""
        cells = "\n".join(cell.strip() for row in self.sheet.head[self.skip :][:_JUDGED_CELLS] for cell in row)
        return bool(re.search(r"(?m)^-?[\d.]+,\d\d?$", cells)) and not re.search(r"(?m)^-?\d+\.\d\d?$", cells)

    def examples(self, column: int) -> str:
        """A few values of `column`, for a message."""
        return ", ".join(repr(cell[:30]) for cell in list(dict.fromkeys(self.cells(column)))[:3]) or "nothing"

    def read(self, roles: Mapping[str, int]) -> dict[str, Column]:
        """Reads the columns at the positions in `roles`. A row of totals at the end comes back blank."""
        positions = sorted(set(roles.values()))
        arrays = self.sheet.read(self.skip, self.width, positions)
        first_row = 1 if self.sheet.named else self.skip + 1
        columns = [
            Column(array, self.sheet.name, self.label(at), first_row, decimal_commas=self.decimal_commas)
            for at, array in zip(positions, arrays, strict=True)
        ]
        keep = _without_footer(columns)
        by_position = {at: column.only(keep) for at, column in zip(positions, columns, strict=True)}
        return {role: by_position[at] for role, at in roles.items()}


def _without_footer(columns: list[Column]) -> np.ndarray:
    """Flags all rows but those at the end that start with a word like Total and hold only numbers besides."""
    keep = np.ones(len(columns[0].values), bool)
    start = max(len(keep) - _FOOTER_ROWS, 0)
    ends = [values.texts(Column(column.values[start:], column.file, column.label)).to_pylist() for column in columns]
    for at, row in reversed(list(enumerate(zip(*ends, strict=True), start))):
        cells = [cell for cell in row if cell]
        if cells:
            if not _FOOTER.fullmatch(cells[0]) or (cells[1:] and values.share_of_numbers(cells[1:]) < 1):
                break
            keep[at] = False
    return keep


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _is_value(cell: str) -> bool:
    return values.number_in(cell.strip()) is not None or is_date(cell.strip())


def _words_above_numbers(below: Table, row: list[str]) -> bool:
    """Whether `row` is a header of unusual names."""
    numeric = [at for at in range(len(row)) if below.mostly(at, re.compile(r"\d").search)]
    worded = [at for at in numeric if row[at].strip().lower() not in values.BLANKS and not re.search(r"\d", row[at])]
    return len(worded) > len(numeric) / 2


def locate(sheet: Sheet, given: Collection[str] = ()) -> Table:
    """Finds the table in `sheet`, below any title. `given` are column names from the settings."""
    head = sheet.head
    filled = [at for at, row in enumerate(head) if _filled(row)]
    if not filled:
        raise InputError(f"{sheet.name} is empty.")
    if sheet.named:
        return Table(sheet, head[0], skip=1, width=len(head[0]))
    lengths = Counter(len(head[at]) for at in filled)
    width = max(lengths, key=lambda length: (lengths[length], length))
    usual_fill = Counter(_filled(head[at]) for at in filled).most_common(1)[0][0]
    full = [at for at in filled if _filled(head[at]) >= min(usual_fill, 2)]
    uncommented = [at for at in full if not head[at][0].startswith("# ")] or full

    own = {plain_name(name) for name in given if not name.isdecimal() and name != "none"}
    names = {
        at: len({plain_name(cell) for cell in head[at] if is_usual_name(cell) or plain_name(cell) in own})
        for at in filled[:MAX_PREAMBLE]
        if sum(map(_is_value, head[at])) * 2 < _filled(head[at])
    }
    best = max(names, key=lambda at: (names[at], at in full), default=None)
    if best is not None and names[best]:
        header = head[best] + [""] * (width - len(head[best]))
        named = Table(sheet, header, skip=best + 1, width=len(header))
        starts_a_block = best == uncommented[0] or best - 1 not in filled
        stands_out = starts_a_block or _words_above_numbers(named, header)
        if names[best] > 1 or (stands_out and not any(map(_is_value, header))):
            return named
    first = next((at for at in uncommented if len(head[at]) == width), uncommented[0])
    below = Table(sheet, head[first] + [""] * (width - len(head[first])), skip=first + 1, width=width)
    if _words_above_numbers(below, head[first]):
        return below
    # What stands above a table with no header is data too, unless it reads as a title.
    start = next(at for at in uncommented if at == first or all(re.search(r"\d", c) for c in head[at] if c.strip()))
    return Table(sheet, None, skip=start, width=width)
