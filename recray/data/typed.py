"""Tables whose cells have types: DataFrames, Parquet files and workbooks."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from recray.base.errors import InputError
from recray.data.sheet import SAMPLE_ROWS, Sheet, check_size

LIST_MARK = "|"  # follows each member of a list, once it is text
_EXACT_BELOW = 2.0**53


def cell_text(value: Any) -> str:
    """A typed cell's `value` as its user sees it. A whole number that was stored as a float has no `.0`."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict):  # {"$oid": 7} and {"id": 7, "name": "x"} both stand for 7
        return cell_text(next(iter(value.values())) if len(value) == 1 else value.get("id"))
    if pd.api.types.is_list_like(value):
        return "".join(cell_text(member).removesuffix(LIST_MARK) + LIST_MARK for member in value)
    if pd.isna(value):
        return ""
    if isinstance(value, float | np.floating) and float(value).is_integer() and abs(float(value)) < _EXACT_BELOW:
        return str(int(value))
    return str(value)


def text_array(cells: Iterable[Any]) -> pa.Array:
    """`cells` of any types, as text."""
    texts = [cell_text(cell) for cell in cells]
    try:
        return pa.array(texts, pa.large_string())
    except UnicodeError:  # half of a surrogate pair, as a cut-off emoji leaves
        return pa.array([text.encode(errors="replace") for text in texts], pa.large_string())


def named_sheet(
    name: str, labels: Sequence[Any], rows: Iterable[Iterable[Any]], read: Callable[[Sequence[int]], list[pa.Array]]
) -> Sheet:
    """The table `name`, with its column `labels` and first `rows`. `read` gives the columns at some positions."""
    head = [[str(label) for label in labels], *([cell_text(value) for value in row] for row in rows)]
    return Sheet(name, head, lambda skip, width, columns: read(columns), named=True)


def grid_sheet(name: str, rows: Sequence[Sequence[Any]]) -> Sheet:
    """The table `name`, of `rows` among which a header may stand."""

    def read(skip: int, width: int, columns: Sequence[int]) -> list[pa.Array]:
        return [text_array(row[at] if at < len(row) else "" for row in rows[skip:]) for at in columns]

    def as_text() -> Iterator[list[str]]:
        return ([cell_text(value) for value in row] for row in rows)

    head = [[cell_text(value) for value in row] for row in rows[:SAMPLE_ROWS]]
    return Sheet(name, head, read, rows=as_text)


def _flat(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    if pa.types.is_nested(values.type):
        return text_array(values.to_pylist())
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if pa.types.is_string(values.type) or pa.types.is_null(values.type):
        values = values.cast(pa.large_string())
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def frame_sheet(name: str, frame: Any) -> Sheet:
    """Opens a DataFrame, `frame`, given as the setting `name`. A named index counts as columns."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"{name}: expected a pandas DataFrame, not {type(frame).__name__}.")
    check_size(name, len(frame))
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()

    def column(at: int) -> pa.Array:
        values = frame.iloc[:, at]
        if isinstance(values.dtype, pd.PeriodDtype):
            values = values.dt.to_timestamp()
        plain = values.dtype != object or pd.api.types.infer_dtype(values) in ("string", "integer")
        try:
            return _flat(pa.array(values)) if plain else text_array(values)
        except (pa.ArrowException, OverflowError, UnicodeError):
            return text_array(values)

    rows = frame.head(SAMPLE_ROWS).itertuples(index=False)
    sheet = named_sheet(name, list(frame.columns), rows, lambda columns: [column(at) for at in columns])
    if list(frame.columns) == list(range(frame.shape[1])):  # read with no header
        return Sheet(name, sheet.head[1:], lambda skip, width, columns: [column(at)[skip:] for at in columns])
    return sheet


def parquet_sheet(name: str, content: bytes) -> Sheet:
    """Opens the `content` of the Parquet file `name`."""

    def guarded(action: Callable[[], Any]) -> Any:
        try:
            return action()
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Can't read {name} as Parquet: {error}") from None

    def shown(values: pa.Array) -> list[Any]:
        try:
            return list(values.to_pylist())
        except (ValueError, OverflowError):  # an unused column must not fail the run
            return [""] * len(values)

    def read(columns: Sequence[int]) -> list[pa.Array]:
        table = guarded(lambda: file.read(sorted({labels[at] for at in columns})))
        return [_flat(table[labels[at]]) for at in columns]

    file = guarded(lambda: parquet.ParquetFile(pa.BufferReader(content)))
    check_size(name, file.metadata.num_rows)
    labels = file.schema_arrow.names
    first = guarded(lambda: next(file.iter_batches(SAMPLE_ROWS), None))
    return named_sheet(name, labels, zip(*map(shown, first.columns), strict=True) if first else [], read)


def workbook_sheets(name: str, content: bytes) -> list[Sheet]:
    """The longest worksheet in the `content` of the workbook `name`, and any others that start with the same row."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        grids = {title: book.get_sheet_by_name(title).to_python(skip_empty_area=True) for title in book.sheet_names}
    except CalamineError as error:
        raise InputError(f"Can't read {name} as a workbook: {error}") from None
    top = max(grids.values(), key=len)[:1]
    alike = {title: rows for title, rows in grids.items() if rows[:1] == top}
    return [grid_sheet(f"{name}:{title}" if len(alike) > 1 else name, rows) for title, rows in alike.items()]
