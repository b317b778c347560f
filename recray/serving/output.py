"""Tables written a block at a time, as CSV or Parquet."""

import re
import sys
from collections.abc import Iterable
from itertools import chain
from typing import Any

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from recray.base.errors import InputError
from recray.base.files import Location

# What a spreadsheet would run. A sign before plain letters and digits, as in many ids, can call nothing.
_FORMULA = re.compile(r"\s*[=@\t\r]|\s*[+-](?![\w.-]*\Z)")


def as_csv(frame: pd.DataFrame, header: bool = True) -> str:
    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    texts = {name: column.map(inert) for name, column in frame.items() if column.dtype.kind not in "biuf"}
    return str(frame.assign(**texts).to_csv(index=False, header=header, lineterminator="\n"))


def check_name(out: str | None) -> None:
    if out is not None and not out.lower().endswith((".csv", ".parquet")):
        raise InputError(f"--out: {out} should end in .csv or .parquet.")


def write(frames: Iterable[pd.DataFrame], out: str | None) -> None:
    """To standard output if there is no `out`. The file is not touched before the first block is ready."""
    check_name(out)
    rest = iter(frames)
    first = next(rest)
    texts = (as_csv(frame, header=frame is first) for frame in chain([first], rest))
    if out is None:
        sys.stdout.writelines(texts)
        return
    try:
        with Location.of(out).create() as stream:
            if out.lower().endswith(".csv"):
                for text in texts:
                    stream.write(text.encode())
                return
            schema = pa.Schema.from_pandas(first, preserve_index=False)
            with parquet.ParquetWriter(stream, schema) as writer:
                for frame in chain([first], rest):
                    writer.write_table(pa.Table.from_pandas(frame, schema, preserve_index=False))
    except OSError as error:
        raise InputError(f"Can't write {out}: {error}") from None
