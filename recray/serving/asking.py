"""Turns users' ids and histories into queries."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from recray.base.errors import InputError
from recray.data.cleaning import clean
from recray.data.formats import cell_text
from recray.data.interactions import Interactions, Queries, incidence, offsets
from recray.data.published import find
from recray.data.readers import Log, read_ids, read_log
from recray.data.settings import DataSettings, is_frame
from recray.serving.saved import SavedModel


@dataclass(frozen=True)
class Asked:
    names: np.ndarray
    queries: Queries
    known: np.ndarray  # each name's number in the model, or -1
    also_seen: sparse.csr_array | None = None

    def __getitem__(self, rows: slice) -> Asked:
        also_seen = None if self.also_seen is None else self.also_seen[rows]
        return Asked(self.names[rows], self.queries[rows], self.known[rows], also_seen)


def id_list(given: Any, key: str, role: str, own_name: str | None) -> list[str]:
    """From one id, several, a DataFrame, or a file given as a `Path`."""
    if isinstance(given, os.PathLike) or is_frame(given):
        return read_ids(find(given if is_frame(given) else os.fspath(given), key), key, role, own_name)
    many = isinstance(given, Iterable) and not isinstance(given, str)
    return list(dict.fromkeys(cell_text(value).strip() for value in (given if many else [given])))


def for_users(saved: SavedModel, names: np.ndarray, users: np.ndarray) -> Asked:
    events = saved.window.events
    starts, ends = (np.where(users >= 0, events.indptr[users + step], 0) for step in (0, 1))
    return Asked(names, Queries(events, users, starts, ends), users)


def _read_history(given: Any, settings: DataSettings) -> Log:
    if isinstance(given, str | os.PathLike) or is_frame(given):
        source = find(given if is_frame(given) else os.fspath(given), "history")
    else:
        histories = given if isinstance(given, Mapping) else {"new": given}
        rows = [(cell_text(user), cell_text(item)) for user, items in histories.items() for item in items]
        source = pd.DataFrame(rows, columns=["user", "item"])
    return read_log(source, "history", settings, lenient=True)


def for_histories(saved: SavedModel, given: Any, user_index: pd.Index, item_index: pd.Index) -> Asked:
    """Each history stands alone, as a new user's. Items that the model has never heard of are left out of it."""
    settings, events = DataSettings(**saved.reading), saved.window.events
    log = _read_history(given, settings)
    if not len(log.user_ids):
        raise InputError("history: it holds no events.")
    items = item_index.get_indexer(log.item_ids)[log.items]
    rows = clean(log, settings, saved.seed)[0]
    rows, count = rows[items[rows] >= 0], len(log.user_ids)
    # A history with no times is taken to be as recent as the log.
    times = np.full(len(rows), events.times.max()) if log.times is None else log.times[rows]
    indptr = offsets(np.bincount(log.users[rows], minlength=count))
    past = Interactions(indptr, items[rows].astype(np.int32), log.ratings[rows], times, events.n_items)
    seen = incidence(log.users[items >= 0], items[items >= 0], (count, events.n_items))
    queries = Queries(past, np.full(count, -1), indptr[:-1], indptr[1:])
    return Asked(log.user_ids, queries, user_index.get_indexer(log.user_ids), seen)
