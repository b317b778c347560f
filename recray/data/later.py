"""Histories, new events and new catalogue rows, read by the rules that were saved with a model."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from recray.data.catalogue import read_catalogue
from recray.data.id_lists import members
from recray.data.ids import id_text
from recray.data.in_log import filled_from, items_in_log, no_catalogue
from recray.data.likes import Events, decided, judge
from recray.data.log import Log
from recray.data.published import find
from recray.data.readers import Rows, read_rows
from recray.data.rules import Rules
from recray.data.settings import is_frame

LONE_USER = "new"  # the name of a history that is only a list of items


def _source(given: Any, key: str) -> Any:
    """The table that `given` is or names, or None if it is no table."""
    if is_frame(given):
        return given
    if isinstance(given, str | os.PathLike):
        return find(os.fspath(given), key)
    if isinstance(given, list | tuple) and given:
        if all(isinstance(row, Mapping) for row in given):
            return pd.DataFrame(list(map(dict, given)), dtype=object)
        if all(isinstance(path, os.PathLike) for path in given):
            return find(list(map(os.fspath, given)), key)
    return None


def _listed_rows(histories: Mapping[Any, Any]) -> Rows:
    lists = [[item for item in members(items) if item] for items in histories.values()]
    users, user_ids = pd.factorize(np.array([id_text(user) for user in histories], object))
    items, item_ids = pd.factorize(np.array([item for items in lists for item in items], object))
    users = np.repeat(users, [len(items) for items in lists])
    ratings = np.full(len(items), np.nan, np.float32)
    return Rows(Log(users.astype(np.int32), items.astype(np.int32), user_ids, item_ids, ratings, times=None))


def read_events(given: Any, reading: Mapping[str, Any], *, key: str, seed: int) -> Events:
    """Reads and judges events that come after a model's log.

    Args:
        given: A file, folder or glob; a DataFrame; a list of rows as mappings; each user's items, oldest first, as a
            mapping; or the items of one user, who is called `new`.
        reading: The rules that were saved with the model.
        key: The argument that gave the events, for messages.
        seed: The model's, which orders events of one time.
    """
    rules, source = Rules.model_validate(reading), _source(given, key)
    if source is None:
        rows = _listed_rows(given if isinstance(given, Mapping) else {LONE_USER: given})
    else:
        rows = read_rows(source, key, rules, side_file=True)
    events = judge(rows, decided(rules, rows), seed)
    in_log = items_in_log(rows, events.is_like, given=[role for role, name in rules.columns.items() if name])
    return events if in_log.empty else replace(events, catalogue=filled_from(no_catalogue(), in_log))


def read_items(given: Any, reading: Mapping[str, Any], known: pd.Index, *, key: str = "items") -> pd.DataFrame:
    """Reads catalogue rows that come after a model's catalogue.

    Args:
        given: A file, folder or glob, or a DataFrame.
        reading: The rules that were saved with the model.
        known: The model's item ids, whose spelling is kept.
        key: The argument that gave the rows, for messages.

    Returns:
        By item id: `title`, `categories`, and the attributes that the model was trained with.
    """
    source = find(given if is_frame(given) else os.fspath(given), key)
    return read_catalogue(source, key, Rules.model_validate(reading), known, later=True).frame
