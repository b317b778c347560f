"""Opens a file or a DataFrame as sheets, by what it holds and not by its name."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from recray.base.errors import InputError
from recray.data.delimited import delimited
from recray.data.json_tables import json_sheet
from recray.data.settings import is_frame
from recray.data.sheet import Sheet
from recray.data.sources import Part
from recray.data.typed import cell_text as cell_text
from recray.data.typed import frame_sheet, parquet_sheet, workbook_sheets

_PARQUET = b"PAR1"
_WORKBOOKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_JSON_START = re.compile(r"""\s*(\[\s*)?\{\s*["'}]|\s*\[\s*["\[\d\]]""")
_BINARY = re.compile("[\x01-\x08]|\0[^\0]\0")  # the second is UTF-16 with no byte-order mark


def _decoded(name: str, content: bytes) -> tuple[str, str]:
    from ftfy import guess_bytes

    unknown = InputError(f"{name} is not a table in a known format or encoding. Save it as UTF-8 text or Parquet.")
    try:
        text, encoding = guess_bytes(content)
    except UnicodeError:
        raise unknown from None
    if _BINARY.search(text, 0, 200):
        raise unknown
    # Fixed-width exports pad their cells with NULs.
    return text.removeprefix("\ufeff").replace("\0", ""), encoding.removeprefix("sloppy-").removesuffix("-variants")


def _open(part: Part, *, single: bool) -> list[Sheet]:
    name, content = str(part), part.read()
    if content.startswith(_PARQUET):
        return [parquet_sheet(name, content)]
    if content.startswith(_WORKBOOKS):
        return workbook_sheets(name, content)
    text, encoding = _decoded(name, content)
    del content
    is_json = part.name.endswith((".json", ".jsonl")) or _JSON_START.match(text)
    sheet = json_sheet(name, text) if is_json else delimited(name, text, single=single)
    return [replace(sheet, encoding=encoding)]


def sheets(source: Any, key: str, *, single: bool = False) -> Iterator[Sheet]:
    """Opens the tables of a source, one at a time.

    Args:
        source: A DataFrame, or the parts that `published.find` gives.
        key: The setting or argument that named it, for messages.
        single: Whether one column is a likely shape, as in a list of ids that may hold spaces.
    """
    if is_frame(source):
        yield frame_sheet(key, source)
    else:
        for part in source:
            yield from _open(part, single=single)
