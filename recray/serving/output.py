"""Tables written a block at a time, as CSV or Parquet."""

import re
import sys
from collections.abc import Iterable, Iterator
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from recray.base.console import plain
from recray.base.errors import InputError
from recray.base.files import Location

# What a spreadsheet would run. A sign before plain letters and digits, as in many ids, can call nothing.
_FORMULA = re.compile(r"\s*[=@\t]|\s*[+-](?![\w.-]*\Z)")


def _inert(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    text = plain(cell)
    return f"'{text}" if _FORMULA.match(text) else text


def _inert_column(column: pd.Series) -> pd.Series:
    if column.dtype.kind in "biufmM":
        return column
    if isinstance(column.dtype, pd.StringDtype):  # ids repeat, so each is looked at once
        changed = {cell: text for cell in column.dropna().unique().tolist() if (text := _inert(cell)) != cell}
        if not changed:
            return column
    return column.map(_inert)


def as_csv(frame: pd.DataFrame, header: bool = True) -> str:
    """`frame` as CSV, with its `header` if asked, that neither a spreadsheet nor a terminal would run."""
    safe = pd.DataFrame({_inert(name): _inert_column(column) for name, column in frame.items()})
    return str(safe.to_csv(index=False, header=header, lineterminator="\n"))


def check_name(out: str | None) -> None:
    """Refuses an output file `out` of an unknown format."""
    if out is not None and not _has_suffix(out, ".csv", ".parquet"):
        raise InputError(f"--out: {out} should end in .csv or .parquet.")


def write(frames: Iterable[pd.DataFrame], out: str | None) -> None:
    """Writes `frames` as one table to the file `out`, or to standard output. A failure leaves the old file."""
    check_name(out)
    if out is None:
        sys.stdout.writelines(_csv_blocks(frames))
        return
    with Location.of(out).writing() as stream:
        if _has_suffix(out, ".csv"):
            stream.writelines(text.encode() for text in _csv_blocks(frames))
        else:
            _write_parquet(iter(frames), stream)


def _has_suffix(out: str, *suffixes: str) -> bool:
    path = out.partition("?")[0] if "://" in out else out  # a URI may end in options
    return path.lower().endswith(suffixes)


def _csv_blocks(frames: Iterable[pd.DataFrame]) -> Iterator[str]:
    return (as_csv(frame, header=number == 0) for number, frame in enumerate(frames))


def _write_parquet(frames: Iterator[pd.DataFrame], stream: IO[bytes]) -> None:
    from pyarrow import parquet

    first = pa.Table.from_pandas(next(frames), preserve_index=False)
    with parquet.ParquetWriter(stream, first.schema) as writer:
        writer.write_table(first)
        for frame in frames:
            writer.write_table(pa.Table.from_pandas(frame, first.schema, preserve_index=False))
