"""Opens a file or a DataFrame as sheets, by what it holds and not by its name."""

from __future__ import annotations

import codecs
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
from recray.data.typed import frame_sheet, parquet_sheet, workbook_sheets

_PARQUET = b"PAR1"
_WORKBOOKS = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]
_JSON_START = re.compile(r"""\s*(\[\s*)?\{\s*["'}]|\s*\[\s*["\[\d\]]""")
_JUDGED_CHARACTERS = 1000
_STRAY_CONTROL_CODES = 10


def _is_binary(text: str) -> bool:
    """UTF-16 with no byte-order mark counts too: half of it is NULs."""
    start = text[:_JUDGED_CHARACTERS]
    return (
        start.count("\0") * 4 > len(start) or len(set(re.findall("[\0-\x08\x0e-\x1f]", start))) > _STRAY_CONTROL_CODES
    )


def _decoded(name: str, content: bytes) -> tuple[str, str | None]:
    """The text and its encoding: as a byte-order mark says, or else the first of `_ENCODINGS` that is valid."""
    from bs4 import UnicodeDammit  # as sure as ftfy's guess_bytes, which takes as long as all the parsing

    if content in (b"", codecs.BOM_UTF8):
        return "", None
    decoded = UnicodeDammit(content, user_encodings=_ENCODINGS)
    text = decoded.unicode_markup or ""
    if _is_binary(text):
        raise InputError(f"{name} is not a table in a known format or encoding. Save it as UTF-8 text or Parquet.")
    return text.replace("\0", ""), decoded.original_encoding  # fixed-width exports pad their cells with NULs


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
