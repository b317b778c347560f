"""Opens a file or a DataFrame as a sheet."""

import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import charset_normalizer
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from recray.base.errors import InputError
from recray.data.delimited import delimited
from recray.data.settings import is_frame
from recray.data.sheet import SAMPLE_ROWS, Sheet, check_size
from recray.data.sources import Part
from recray.data.window import CATEGORY_SEPARATOR


def cell_text(value: Any) -> str:
    """A typed cell as its user sees it. A whole number that was stored as a float has no `.0`."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return next((cell_text(inner) for inner in value.values()), "") if len(value) == 1 else ""
    if pd.api.types.is_list_like(value):
        return CATEGORY_SEPARATOR.join(map(cell_text, value)) + CATEGORY_SEPARATOR
    if pd.isna(value):
        return ""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _texts(values: Any) -> pa.Array:
    return pa.array(map(cell_text, values), pa.large_string())


def _named(name: str, names: Sequence[Any], rows: Any, read: Callable[[Sequence[int]], list[pa.Array]]) -> Sheet:
    head = [[str(label) for label in names], *([cell_text(value) for value in row] for row in rows)]
    return Sheet(name, head, lambda skip, width, columns: read(columns), named=True)


def _frame(name: str, frame: pd.DataFrame) -> Sheet:
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"{name}: expected a pandas DataFrame, not {type(frame).__name__}.")
    check_size(name, len(frame))
    table = frame.reset_index() if any(frame.index.names) and not set(frame.index.names) & set(frame.columns) else frame

    def column(index: int) -> pa.Array:
        values = table.iloc[:, index]
        if values.dtype == object and pd.api.types.infer_dtype(values) != "string":
            return _texts(values)
        return _whole(pa.array(values))

    rows = table.head(SAMPLE_ROWS).itertuples(index=False)
    return _named(name, list(table.columns), rows, lambda columns: [column(index) for index in columns])


def _whole(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    if pa.types.is_nested(values.type):
        return _texts(values.to_pylist())
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if pa.types.is_string(values.type):
        values = values.cast(pa.large_string())
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _parquet(name: str, content: bytes) -> Sheet:
    file = parquet.ParquetFile(pa.BufferReader(content))
    check_size(name, file.metadata.num_rows)
    names = file.schema_arrow.names
    first = next(file.iter_batches(SAMPLE_ROWS), None)

    def shown(values: pa.Array) -> list[Any]:
        try:
            return list(values.to_pylist())
        except (ValueError, OverflowError):  # an unused column must not fail the run
            return [""] * len(values)

    rows = zip(*map(shown, first.columns), strict=True) if first else []
    return _named(name, names, rows, lambda columns: [_whole(file.read([names[at]])[0]) for at in columns])


def _workbook(name: str, content: bytes) -> Sheet:
    """The worksheet with the most rows."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        rows = max(map(book.get_sheet_by_name, book.sheet_names), key=lambda sheet: sheet.height).to_python(False)
    except CalamineError as error:
        raise InputError(f"Can't read {name} as a workbook: {error}") from None
    head = [[cell_text(value) for value in row] for row in rows[:SAMPLE_ROWS]]
    return Sheet(name, head, lambda skip, width, columns: [_texts(row[at] for row in rows[skip:]) for at in columns])


def _json(name: str, text: str) -> Sheet:
    decoder, gap = json.JSONDecoder(parse_int=str, parse_float=str, strict=False), re.compile(r"[\s,\[\]]*")

    def records() -> Iterator[dict[str, Any]]:
        """Objects, one to a line or in an array. Numbers stay as they are spelt."""
        at = 0
        while (found := gap.match(text, at)) and (at := found.end()) < len(text):
            try:
                if text[at] != "{":
                    raise json.JSONDecodeError("expected an object", text, at)
                value, at = decoder.raw_decode(text, at)
            except json.JSONDecodeError as error:
                raise InputError(f"{name}, line {error.lineno}: not valid JSON ({error.msg}).") from None
            except RecursionError:
                raise InputError(f"{name}: the JSON is nested too deeply.") from None
            yield value

    first = list(islice(records(), SAMPLE_ROWS))
    names = list(dict.fromkeys(key for value in first for key in value))

    def read(columns: Sequence[int]) -> list[pa.Array]:
        cells: dict[str, list[str]] = {names[at]: [] for at in columns}
        for value in records():
            for key, values in cells.items():
                values.append(cell_text(value.get(key, "")).encode(errors="replace").decode())
        return [pa.array(cells[names[at]], pa.large_string()) for at in columns]

    return _named(name, names, ([value.get(key) for key in names] for value in first), read)


def _open(part: Part, single: bool) -> Sheet:
    name, content = str(part), part.read()
    if content.startswith(b"PAR1"):
        try:
            return _parquet(name, content)
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Can't read {name} as Parquet: {error}") from None
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _workbook(name, content)
    encodings = ["ascii", "utf_8", "utf_16", "cp1252"]
    decoded = charset_normalizer.from_bytes(content, cp_isolation=encodings, threshold=1.0).best()
    if decoded is None or "\0" in (text := str(decoded).removeprefix("\ufeff")):
        raise InputError(f"{name} is not a table in a known format or encoding. Save it as UTF-8 text or Parquet.")
    is_json = part.name.endswith((".json", ".jsonl")) or re.match(r'\s*(\[\s*)?\{\s*["\'}]', text)
    return _json(name, text) if is_json else delimited(name, text, single)


def sheets(source: Any, key: str, single: bool = False) -> Iterator[Sheet]:
    return iter([_frame(key, source)]) if is_frame(source) else (_open(part, single) for part in source)
