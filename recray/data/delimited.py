"""Delimited text, with the separator found from the first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
from pyarrow import csv as arrow_csv

from recray.base.errors import InputError
from recray.data.sheet import SAMPLE_ROWS, Sheet, check_size

SEPARATORS = ("::", "\t", ";", ",", "|", " ")  # a tie goes to the first
UNIT = "\x1f"  # stands in for `::`, since parsers take one character
csv.field_size_limit(2**31 - 1)


def _narrowed(text: str, separator: str) -> tuple[str, str]:
    if separator == "::":
        return text.replace("::", UNIT), UNIT
    if separator == " " and (text.startswith(" ") or any(odd in text for odd in ("  ", "\t", " \n", "\n "))):
        return re.sub(r"(?m)^ | $", "", re.sub(r"[ \t]+", " ", text)), " "
    return text, separator


def _rows(text: str, separator: str, quoted: bool) -> list[list[str]]:
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    return list(csv.reader(io.StringIO(text), delimiter=separator, quoting=quoting, skipinitialspace=separator != " "))


def _evenness(sample: str, separator: str) -> tuple[float, int]:
    """The share of rows with the commonest number of cells, if that is more than one; then that number."""
    rows = [row for row in _rows(*_narrowed(sample, separator), separator in ",;") if any(row)]
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return 0.0, 0
    width, count = widths.most_common(1)[0]
    # Titles and dates hold spaces, so those separate only if nothing else comes close.
    return count / len(rows) * (0.5 if separator == " " else 1), 10**9 if separator in ("::", "\t") else width


def _well_quoted(text: str, separator: str) -> bool:
    """Tab- and pipe-separated files often hold quotation marks that are just text."""
    field = re.escape(separator)
    closed = re.compile(rf'"[^"]*(?:""[^"]*)*" *(?={field}|\n|$)')
    end = 0
    for opening in re.finditer(rf'(?:^|(?<=[\n{field}]))"', text) if '"' in text else ():
        if opening.start() >= end:
            if not (found := closed.match(text, opening.start())):
                return False
            end = found.end()
    return True


def delimited(name: str, text: str, single: bool = False) -> Sheet:
    """`single` says that one column is a likely shape, as in a list of ids that may hold spaces."""
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    text = re.sub(r"\A\"?sep=.\"?\n", "\n", text, flags=re.IGNORECASE) if "sep=" in text[:8].lower() else text
    check_size(name, text.count("\n"))
    end = 0
    for _ in range(SAMPLE_ROWS):
        end = text.find("\n", end) + 1 or len(text)
    sample = text[:end]
    scores = {option: _evenness(sample, option) for option in SEPARATORS if not (single and option == " ")}
    separator = max(scores, key=scores.__getitem__) if max(scores.values())[0] > 0.5 * single else ","
    (text, _), (sample, separator) = _narrowed(text, separator), _narrowed(sample, separator)
    quoted = separator in ",;" or _well_quoted(text, separator)
    padded = quoted and f'{separator} "' in sample
    head, content = _rows(sample, separator, quoted), text.encode()
    has_quotes = quoted and b'"' in content

    def by_row(skip: int, width: int, columns: Sequence[int]) -> list[pa.Array]:
        """Pads short rows, and names a row that can't be right."""
        quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
        lines = (line.decode() for line in io.BytesIO(content))
        reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=padded)
        cells: list[list[str]] = [[] for _ in columns]
        line = 0
        for number, row in enumerate(reader):
            if number >= skip:
                if any(cell.strip() for cell in row[width:]):
                    raise InputError(f"{name}, line {line + 1}: {len(row)} cells, not {width}. Is a quote missing?")
                if row and "\n" in row[-1] and not _well_quoted(content.split(b"\n", line)[-1].decode(), separator):
                    raise InputError(f"{name}, line {line + 1}: a quotation mark is never closed.")
                for values, column in zip(cells, columns, strict=True):
                    values.append(row[column] if column < len(row) else "")
            line = reader.line_num
        return [pa.array(values, pa.large_string()) for values in cells]

    def read(skip: int, width: int, columns: Sequence[int]) -> list[pa.Array]:
        if padded or (has_quotes and content.count(b'"') % 2) or any("\n" in "".join(row) for row in head[:skip]):
            return by_row(skip, width, columns)
        names = [str(column) for column in range(width)]
        wanted = sorted({names[column] for column in columns})
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(content),
                arrow_csv.ReadOptions(column_names=names, skip_rows=skip, block_size=2**24),
                arrow_csv.ParseOptions(
                    delimiter=separator, quote_char='"' if quoted else False, newlines_in_values=has_quotes
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(wanted, pa.large_string()), include_columns=wanted),
            )
        except pa.ArrowInvalid:  # rows differ in length
            return by_row(skip, width, columns)
        return [table[names[column]].combine_chunks() for column in columns]

    return Sheet(name, head, read)
