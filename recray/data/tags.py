"""The table of the tags that were written on items."""

from __future__ import annotations

from typing import Any

import pandas as pd
from pyarrow import compute as pc

from recray.data import ids, names, values
from recray.data.columns import TIME_CLUES, Clue, described, find_by_name, given_columns, require_roles
from recray.data.dates import NO_TIME, day_order
from recray.data.formats import sheets
from recray.data.headers import Table, locate
from recray.data.settings import TagColumns

KEY = "data.tag_columns"
_CLUES = {"item": [Clue(names.ITEM)], "tag": [Clue(names.TAG)], "user": [Clue(names.USER)], "time": TIME_CLUES}


def _roles(table: Table, given: dict[str, str | None]) -> dict[str, int]:
    if table.header:
        return find_by_name(table, KEY, _CLUES, given)
    found = given_columns(table, KEY, given)
    usual = ["item", "tag"] if table.width == 2 else ["user", "item", "tag", "time"][: table.width]
    return found | {role: at for at, role in enumerate(usual) if given[role] is None and at not in found.values()}


def read_tags(source: Any, settings: TagColumns, day_first: bool | None) -> tuple[pd.DataFrame, dict[str, str]]:
    """The tags at `source`, as `item`, `tag`, `user` and `time`; and every column's label with its role.

    `settings` name the columns, and `day_first` is the log's order of day and month, for dates that don't tell.
    """
    given, parts = settings.model_dump(), []
    shown: dict[str, str] = {}
    for sheet in sheets(source, "data.tags"):
        table = locate(sheet, [name for name in given.values() if name])
        roles = _roles(table, given)
        require_roles(table, KEY, roles, ("item", "tag"))
        columns = table.read(roles)
        words = pc.utf8_lower(values.texts(columns["tag"])).to_numpy(False)
        frame = pd.DataFrame({"item": ids.texts(columns["item"]), "tag": words}, dtype=object)
        header_again = (frame["item"] == columns["item"].label) & (frame["tag"] == columns["tag"].label.lower())
        keep = ((frame != "").all(axis=1) & ~(header_again & bool(table.header))).to_numpy()
        frame["user"] = ids.texts(columns["user"]) if "user" in roles else ""
        frame["time"] = NO_TIME
        if "time" in roles:
            order = day_order(columns["time"])
            frame["time"] = values.times(columns["time"].only(keep), day_first if order is None else order)
        parts.append(frame[keep])
        shown |= described(table, roles)
    return pd.concat(parts), shown
