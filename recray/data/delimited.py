"""Delimited text, with the separator found from the first lines. Arrow parses it, or `csv` if rows are uneven."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa
from pyarrow import csv as arrow_csv

from recray.base.errors import InputError
from recray.data.sheet import SAMPLE_ROWS, Sheet, check_size

SEPARATORS = ("::", "\t", ";", ",", "|", " ")  # a tie goes to the first
_UNIT = "\x1f"  # stands in for `::`, since parsers take one character
_SAMPLE_CHARACTERS = 2**23
_BLOCK_BYTES = 2**24
csv.field_size_limit(2**31 - 1)


def _narrowed(text: str, separator: str) -> tuple[str, str]:
    """The text with one character between cells, and that character."""
    if separator == "::":
        return text.replace("::", _UNIT), _UNIT
    if separator == " " and (text.startswith(" ") or any(odd in text for odd in ("  ", "\t", " \n", " \r", "\n "))):
        return re.sub(r"(?m)^ | (?=\r|$)", "", re.sub(r"[ \t]+", " ", text)), " "
    return text, separator


def _reader(lines: Iterable[str], separator: str, *, quoted: bool, padded: bool) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=padded)


def _evenness(sample: str, option: str) -> tuple[float, float]:
    """The share of rows with the commonest number of cells, if that is more than one; then that number."""
    text, separator = _narrowed(sample, option)
    if separator not in text:
        return 0, 0
    quoted = separator in ",;" or _well_quoted(text, separator)
    rows = [row for row in _reader(io.StringIO(text, ""), separator, quoted=quoted, padded=option != " ") if any(row)]
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return 0, 0
    width, count = widths.most_common(1)[0]
    share = count / len(rows)
    if option == " ":  # titles and dates hold spaces, so those separate only if nothing else comes close
        share /= 2
    return share, float("inf") if option in ("::", "\t") else width


def _well_quoted(text: str, separator: str) -> bool:
    """Tab- and pipe-separated files often hold quotation marks that are just text."""
    if '"' not in text:
        return True
    mark = re.escape(separator)
    closed = re.compile(rf'"[^"]*(?:""[^"]*)*" *(?=[{mark}\r\n]|$)')
    end = 0
    for opening in re.finditer(rf'"(?<![^\r\n{mark}]")', text):
        if opening.start() >= end:
            if not (found := closed.match(text, opening.start())):
                return False
            end = found.end()
    return True


@dataclass(frozen=True)
class _Text:
    name: str
    content: bytes
    separator: str
    quoted: bool
    padded: bool  # whether a space stands between a separator and a quoted cell

    def lines(self) -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(self.content), "utf-8", newline="")

    def rows(self) -> Any:
        return _reader(self.lines(), self.separator, quoted=self.quoted, padded=self.padded)

    def read_by_row(self, skip: int, width: int, columns: Sequence[int]) -> list[pa.Array]:
        """Pads short rows, and names a row that can't be right."""
        reader = self.rows()
        cells: list[list[str]] = [[] for _ in columns]
        before = last_start = 0
        for number, row in enumerate(reader):
            if number >= skip:
                if any(cell.strip() for cell in row[width:]):
                    raise InputError(
                        f"{self.name}, line {before + 1}: {len(row)} cells, not {width}. "
                        "A cell that holds the separator needs quotation marks around it."
                    )
                for found, column in zip(cells, columns, strict=True):
                    found.append(row[column] if column < len(row) else "")
            last_start, before = before, reader.line_num
        if before > last_start + 1 and not _well_quoted(
            "".join(islice(self.lines(), last_start, None)), self.separator
        ):
            raise InputError(f"{self.name}, line {last_start + 1}: a quotation mark is never closed.")
        return [pa.array(found, pa.large_string()) for found in cells]

    def read(self, skip: int, width: int, columns: Sequence[int]) -> list[pa.Array]:
        has_quotes = self.quoted and b'"' in self.content
        unpaired = has_quotes and self.content.count(b'"') % 2
        long_header = any(re.search("[\r\n]", "".join(row)) for row in islice(self.rows(), skip))
        if self.padded or unpaired or long_header:
            return self.read_by_row(skip, width, columns)
        names = [str(column) for column in range(width)]
        wanted = sorted({names[column] for column in columns})
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(self.content),
                arrow_csv.ReadOptions(column_names=names, skip_rows=skip, block_size=_BLOCK_BYTES),
                arrow_csv.ParseOptions(
                    delimiter=self.separator,
                    quote_char='"' if self.quoted else False,
                    newlines_in_values=has_quotes,
                    ignore_empty_lines=False,  # so that row numbers stay true
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(wanted, pa.large_string()), include_columns=wanted),
            )
        except pa.ArrowInvalid:  # rows differ in length
            return self.read_by_row(skip, width, columns)
        return [table[names[column]].combine_chunks() for column in columns]


def delimited(name: str, text: str, *, single: bool = False) -> Sheet:
    """Opens the `text` of the file `name`. `single` says that one column is likely, as in a list of ids."""
    if hint := re.match(r'(?i)"?sep=."?(?=[\r\n])', text):  # Excel's
        text = text[hint.end() :]
    sample = "".join(islice(io.StringIO(text[:_SAMPLE_CHARACTERS], ""), SAMPLE_ROWS))
    scores = {option: _evenness(sample, option) for option in SEPARATORS if not (single and option == " ")}
    option = max(scores, key=scores.__getitem__)
    if scores[option][0] <= (0.5 if single else 0):
        option = ","
    text, separator = _narrowed(text, option)
    quoted = separator in ",;" or _well_quoted(text, separator)
    padded = quoted and separator != " " and f'{separator} "' in re.sub(r'(?<![^\n,;])"[^"]*"', "", sample)
    opened = _Text(name, text.encode(errors="replace"), separator, quoted=quoted, padded=padded)
    check_size(name, opened.content.count(b"\n"))
    return Sheet(name, list(islice(opened.rows(), SAMPLE_ROWS)), opened.read, rows=opened.rows)
