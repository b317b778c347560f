"""JSON in the shapes that tables come in. Numbers stay as they are spelt, since they may be ids."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

from recray.base.errors import InputError
from recray.data.names import is_usual_name
from recray.data.sheet import SAMPLE_ROWS, Sheet
from recray.data.typed import grid_sheet, named_sheet, text_array

_NAMING_ROWS = 20_000  # records searched for keys, since one with no value is often left out
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
_GAP = re.compile(r"[\s,]*")
_GAP_IN_ARRAY = re.compile(r"[\s,\[\]]*")


def _values(name: str, text: str) -> Iterator[Any]:
    """The values at the top. An array of objects gives them one by one, so that they are never all in memory."""
    gap = _GAP_IN_ARRAY if re.match(r"\s*\[\s*\{", text) else _GAP
    at = 0
    while (found := gap.match(text, at)) and (at := found.end()) < len(text):
        try:
            value, at = _DECODER.raw_decode(text, at)
        except json.JSONDecodeError as error:
            raise InputError(f"{name}, line {error.lineno}: not valid JSON ({error.msg}).") from None
        except RecursionError:
            raise InputError(f"{name}: the JSON is nested too deeply.") from None
        yield value


def _of_records(name: str, records: Callable[[], Iterable[Any]]) -> Sheet:
    def objects() -> Iterator[dict[str, Any]]:
        for number, record in enumerate(records(), 1):
            if not isinstance(record, dict):
                raise InputError(f"{name}, record {number}: expected a JSON object like the others.")
            yield record

    def read(columns: Sequence[int]) -> list[pa.Array]:
        cells: dict[str, list[Any]] = {labels[at]: [] for at in columns}
        for record in objects():
            for key, found in cells.items():
                found.append(record.get(key, ""))
        return [text_array(cells[labels[at]]) for at in columns]

    labels = list(dict.fromkeys(key for record in islice(objects(), _NAMING_ROWS) for key in record))
    rows = ([record.get(key) for key in labels] for record in islice(objects(), SAMPLE_ROWS))
    return named_sheet(name, labels, rows, read)


def _of_list(name: str, members: list[Any]) -> Sheet:
    if members and isinstance(members[0], dict):
        return _of_records(name, lambda: members)
    return grid_sheet(name, [member if isinstance(member, list) else [member] for member in members])


def _of_object(name: str, whole: dict[str, Any]) -> Sheet:
    """A file that is one object: a wrapped list, named columns, one record, or rows by their ids."""
    members = list(whole.values())
    if isinstance(whole.get("columns"), list) and isinstance(whole.get("data"), list):
        return _of_list(name, [whole["columns"], *whole["data"]])
    lists = [member for member in members if isinstance(member, list) and member]
    if not any(map(is_usual_name, whole)) or (len(lists) == 1 and isinstance(lists[0][0], dict)):
        if len(lists) == 1:
            return _of_list(name, lists[0])
        if members and all(isinstance(member, dict) for member in members):
            return _of_list(name, [{"id": key} | member for key, member in whole.items()])
        return grid_sheet(name, list(whole.items()))
    if all(isinstance(member, dict) for member in members):
        rows = dict.fromkeys(row for member in members for row in member)
        return _of_list(name, [{key: column.get(row) for key, column in whole.items()} for row in rows])
    if len(lists) == len(members) and len({len(member) for member in lists}) == 1:
        return _of_list(name, [dict(zip(whole, row, strict=True)) for row in zip(*members, strict=True)])
    return _of_list(name, [whole])


def json_sheet(name: str, text: str) -> Sheet:
    """Opens the `text` of the JSON or JSON lines file `name`."""
    first = list(islice(_values(name, text), 2))
    if len(first) == 1 and isinstance(first[0], list):
        return _of_list(name, first[0])
    if len(first) == 1 and text.lstrip().startswith("{"):
        return _of_object(name, first[0])
    if first and isinstance(first[0], dict):
        return _of_records(name, lambda: _values(name, text))
    return _of_list(name, list(_values(name, text)))
