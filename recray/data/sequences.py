"""Logs with a user and all of their items on one row, as most public benchmarks come."""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from recray.data import values
from recray.data.dates import is_date
from recray.data.headers import Table
from recray.data.sheet import Column
from recray.data.typed import LIST_MARK

REST = "rest"  # as `data.columns.item`
_WIDEST_LOG = 4  # user, item, rating, time
_JUDGED_ROWS = 50
_LIST = re.compile(rf"\[.*\]|.*{re.escape(LIST_MARK)}")
_SEVERAL_IDS = re.compile(r"[\w-]*\d[\w-]*([ ,;|]+[\w-]*\d[\w-]*)+")


def _filled(row: list[str]) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def is_adjacency(table: Table, *, expected: bool) -> bool:
    """Whether `table` has a row for each user, of any length. If it is `expected` to, the rows may be equally long."""
    if table.sheet.rows is None or len(_filled(table.header or [])) > 2:
        return False
    rows = [cells for row in table.sheet.head[table.skip :] if (cells := _filled(row))]
    lengths = {len(row) for row in rows}
    ragged = len(lengths) > 1 and max(lengths) > _WIDEST_LOG
    if not (ragged or (expected and not table.header)) or len({row[0] for row in rows}) < len(rows):
        return False
    judged = {cell for row in rows[:_JUDGED_ROWS] for cell in row}
    return not any(is_date(cell) or re.fullmatch(r"-?\d+[.,]\d+", cell) for cell in judged)


def read_adjacency(table: Table) -> dict[str, Column]:
    """The `user` and `item` of each event in a `table` whose rows are a user and then their items."""
    head = table.sheet.head
    # Short first rows look like a title, which only ids with digits in them can tell from data.
    titled = table.header or any(re.search(r"\d", "".join(row)) for row in head[table.skip :][:1])
    skip = table.skip if titled else 0
    rows = [[cell for cell in row if cell] for row in islice((table.sheet.rows or head.__iter__)(), skip, None)]
    origins = np.repeat(np.arange(len(rows)), [len(row[1:]) for row in rows])
    users = pa.array([row[0] if row else "" for row in rows], pa.large_string()).take(origins)
    items = pa.array([cell for row in rows for cell in row[1:]], pa.large_string())
    return {
        "user": Column(users, table.sheet.name, table.label(0), skip + 1, origins),
        "item": Column(items, table.sheet.name, REST, skip + 1, origins),
    }


def holds_lists(table: Table, user: int, item: int) -> bool:
    """Whether each cell in the `item` column of `table` lists several items for the one in the `user` column."""
    if table.label(item).endswith("_seq") or table.mostly(item, _LIST.fullmatch):
        return True
    users, cells = table.cells(user), table.cells(item)
    several = sum(bool(_SEVERAL_IDS.fullmatch(cell)) for cell in cells)
    return several > len(cells) / 2 and len(set(users)) == len(users) > 1


def _members(column: Column, *, loose: bool) -> pa.Array | None:
    """Each cell as a list, if the cells are lists. If `loose`, they are taken to be."""
    text = values.texts(column)
    if pc.ends_with(text, LIST_MARK).true_count:
        return pc.split_pattern(pc.utf8_rtrim(text, LIST_MARK), LIST_MARK)
    if pc.match_substring_regex(text, r"^\[.*\]$").true_count:
        text = pc.replace_substring_regex(text, r"""^\[ *['"]?|['"]? *\]$""", "")
        return pc.split_pattern_regex(text, r"""['"]?, *['"]?""" if pc.match_substring(text, ",").true_count else " +")
    return pc.split_pattern_regex(text, r"[ ,;|]+") if loose or column.label.endswith("_seq") else None


def spread(columns: dict[str, Column]) -> dict[str, Column]:
    """One row for each listed item. Other `columns` are lists of the same lengths, or hold for the whole row."""
    items = _members(columns["item"], loose=True)
    assert items is not None
    origins = pc.list_parent_indices(items).to_numpy()
    result = {}
    for role, column in columns.items():
        lists = items if role == "item" else None if role == "user" else _members(column, loose=False)
        if lists is not None:
            differ = pc.not_equal(pc.list_value_length(lists), pc.list_value_length(items))
            column.refuse(differ, "doesn't list one value for each item.")
        cells = column.values.take(origins) if lists is None else lists.flatten()
        result[role] = replace(column, values=cells, origins=origins)
    return result
