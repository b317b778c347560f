"""Finds where a table starts in a sheet, and whether it has a header."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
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
_DIGIT = re.compile(r"\d")
_FOOTER_ROWS = 5
_FOOTER = re.compile(
    r"(?i)((grand|sub) ?)?(totals?|sum|summe|gesamt|totaal|totale) ?(\(.*\)|:.*|\W*)"
    r"|\(\d+ rows?( affected)?\)|```"
)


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
    """Flags all rows but the footers at the end: a lone sentence, or a word like Total with only numbers beside it."""
    keep = np.ones(len(columns[0].values), bool)
    start = max(len(keep) - _FOOTER_ROWS, 0)
    ends = [values.texts(Column(column.values[start:], column.file, column.label)).to_pylist() for column in columns]
    for at, row in reversed(list(enumerate(zip(*ends, strict=True), start))):
        cells = [cell for cell in row if cell]
        if cells:
            note = len(row) > 1 and cells == [row[0]] and row[0].count(" ") >= 2
            total = _FOOTER.fullmatch(cells[0]) and (len(cells) == 1 or values.share_of_numbers(cells[1:]) == 1)
            if not (note or total):
                break
            keep[at] = False
    return keep


def _filled(row: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _commonest(numbers: Iterable[int]) -> int:
    """A tie goes to the largest."""
    counts = Counter(numbers)
    return max(counts, key=lambda number: (counts[number], number))


def _is_value(cell: str) -> bool:
    return values.number_in(cell.strip()) is not None or is_date(cell.strip())


def _all_have_digits(row: list[str]) -> bool:
    return all(_DIGIT.search(cell) for cell in row if cell.strip())


def _words_above_numbers(table: Table) -> bool:
    """Whether the table's supposed header is one, though its names are unusual."""
    row = [cell.strip().lower() for cell in table.header or []]
    numeric = [at for at in range(len(row)) if table.mostly(at, _DIGIT.search)]
    worded = [at for at in numeric if row[at] not in values.BLANKS and not _DIGIT.search(row[at])]
    return len(worded) > len(numeric) / 2


def _headed(sheet: Sheet, at: int, width: int) -> Table:
    header = sheet.head[at] + [""] * (width - len(sheet.head[at]))
    return Table(sheet, header, skip=at + 1, width=len(header))


def _count_names(row: list[str], own: Collection[str]) -> int:
    """How many usual column names, or of the settings' `own`, a row has. One that is half numbers has none."""
    if sum(map(_is_value, row)) * 2 >= _filled(row):
        return 0
    return len({plain_name(cell) for cell in row if is_usual_name(cell) or plain_name(cell) in own})


def locate(sheet: Sheet, given: Collection[str] = ()) -> Table:
    """Finds the table in `sheet`, below any title. `given` are column names from the settings."""
    head = sheet.head
    filled = [at for at, row in enumerate(head) if _filled(row)]
    if not filled:
        raise InputError(f"{sheet.name} is empty.")
    if sheet.named:
        return Table(sheet, head[0], skip=1, width=len(head[0]))
    width = _commonest(len(head[at]) for at in filled)
    least_fill = min(_commonest(_filled(head[at]) for at in filled), 2)
    full = [at for at in filled if _filled(head[at]) >= least_fill]
    uncommented = [at for at in full if not head[at][0].startswith("# ")] or full

    own = {plain_name(name) for name in given if not name.isdecimal() and name != "none"}
    names = {at: _count_names(head[at], own) for at in filled[:MAX_PREAMBLE]}
    best = max(names, key=lambda at: (names[at], at in full))
    named = _headed(sheet, best, width)
    if names[best] > 1:
        return named
    if names[best] == 1 and not any(map(_is_value, head[best])):  # one name may be a word in a title, or an id
        starts_a_block = best == uncommented[0] or best - 1 not in filled
        if starts_a_block or _words_above_numbers(named):
            return named

    first = next((at for at in uncommented if len(head[at]) == width), uncommented[0])
    if _words_above_numbers(unusual := _headed(sheet, first, width)):
        return unusual
    # Shorter rows above a table with no header are data too, unless they read as a title.
    start = next(at for at in uncommented if at == first or _all_have_digits(head[at]))
    return Table(sheet, None, skip=start, width=width)
