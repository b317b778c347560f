"""Adds later events and catalogue rows to a model's histories. No user or item changes its number."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from recray.data.attributes import to_attributes
from recray.data.ids import match_ids
from recray.data.interactions import Interactions, incidence, row_ids
from recray.data.splits import end_of_log
from recray.data.vocabulary import Vocabulary
from recray.data.window import Attributes, Window
from recray.serving.events import LaterEvents, Usual, appended, held_already, stacked
from recray.serving.saved import Histories

TEXTS = {"title": "titles", "categories": "categories"}  # a catalogue's columns, and the window's fields for them


def grown(
    histories: Histories, later: LaterEvents, catalogue: pd.DataFrame | None, repeats: bool, horizon: int | None
) -> Histories:
    """The histories as they are after more events.

    Args:
        histories: The model's.
        later: The events. Those that it holds already are passed over.
        catalogue: New or changed items, by id.
        repeats: Whether a pair's every event counts, or only its first.
        horizon: The model's, in nanoseconds, if it was trained on a split by time.
    """
    window, usual = histories.window, Usual.of(histories.window)
    guests = later.guests if window.end is not None else None  # as in training, they count only under a split by time
    more_items = [guests.item_ids] if guests else []
    if catalogue is not None:
        more_items.append(catalogue.index.to_numpy(object))
    later = numbered(later, window, more_items)
    user_ids, items = later.user_ids, pd.Index(later.item_ids, dtype=object)
    new, end = usual.completed(later.likes, later.timed), window.end
    if end is not None and horizon is not None:
        end = max(end, end_of_log(np.concatenate([window.events.times, new.times]), horizon))
        new = replace(new, times=np.minimum(new.times, end - 1))
    row_starts = np.pad(window.events.indptr, (0, len(user_ids) - window.events.n_users), "edge")
    old = replace(window.events, n_items=len(items), indptr=row_starts)
    if usual.timed:
        new = new.where(~held_already(new, old, by_time=True))
    events = appended(later.not_disliked(old), new, repeats)

    window = replace(
        _described(window, items, catalogue),
        events=events,
        user_ids=user_ids,
        user_attributes=_with_rows(window.user_attributes, pd.Index(user_ids, dtype=object), None),
        end=end,
        guests=_with_guests(window.guests, guests, items, usual),
    )
    return Histories(window, _only_seen(histories.dropped, later.seen, events))


def numbered(later: LaterEvents, window: Window, more_items: Sequence[np.ndarray] = ()) -> LaterEvents:
    """`later` in the numbers of `window`. Its unknown users and items, and `more_items`, are numbered after those."""
    user_ids = _extended(window.user_ids, later.user_ids)
    item_ids = _extended(window.item_ids, np.concatenate([later.item_ids, *more_items]))
    users = match_ids(later.user_ids, pd.Index(user_ids, dtype=object))
    items = match_ids(later.item_ids, pd.Index(item_ids, dtype=object))
    return replace(later.renumbered(users, items, (len(user_ids), len(item_ids))), user_ids=user_ids, item_ids=item_ids)


def _extended(ids: np.ndarray, more: np.ndarray) -> np.ndarray:
    return Vocabulary(ids).extended(more[match_ids(more, pd.Index(ids, dtype=object)) < 0]).ids


def _only_seen(dropped: sparse.csr_array, seen: sparse.csr_array, events: Interactions) -> sparse.csr_array:
    """The pairs that were `dropped`, and those newly `seen` that are not among the `events`."""
    unliked = seen > events.matrix
    users = np.concatenate([row_ids(dropped), row_ids(unliked)])
    return incidence(users, np.concatenate([dropped.indices, unliked.indices]), seen.shape)


def _with_guests(
    old: Interactions | None, later: LaterEvents | None, items: pd.Index, usual: Usual
) -> Interactions | None:
    old = None if old is None else replace(old, n_items=len(items))
    if later is None or not len(later.likes):
        return old
    count = len(later.user_ids)
    new = later.renumbered(np.arange(count), match_ids(later.item_ids, items), (count, len(items))).likes
    new = (usual if old is None else replace(usual, like=old)).completed(new, later.timed)
    if old is not None:  # a guest has no id to go by, so all of them are compared as one
        all_new, all_old = (replace(part, indptr=np.array([0, len(part)])) for part in (new, old))
        new = new.where(~held_already(all_new, all_old, by_time=True))
    both = new if old is None else stacked([old, new])
    return replace(both, indptr=np.unique(both.indptr))


def _described(window: Window, items: pd.Index, catalogue: pd.DataFrame | None) -> Window:
    """The `window` with a row for each of `items`. What the `catalogue` leaves blank stays as it was."""
    texts = {}
    for column, field in TEXTS.items():
        texts[field] = np.concatenate([getattr(window, field), np.full(len(items) - len(window.item_ids), "", object)])
        if catalogue is not None:
            given = catalogue[column][catalogue[column] != ""]
            texts[field][match_ids(given.index, items)] = given.to_numpy(object)
    attributes = _with_rows(window.item_attributes, items, catalogue)
    return replace(window, item_ids=items.to_numpy(object), item_attributes=attributes, **texts)  # type: ignore[arg-type]


def _with_rows(attributes: Attributes | None, ids: pd.Index, changes: pd.DataFrame | None) -> Attributes | None:
    """`attributes` with a row for each of `ids`, and with the values of `changes`, which is indexed by id."""
    if attributes is None:
        return None
    columns = dict(zip(attributes.number_names, attributes.numbers.T, strict=True))
    for name, labels, values in zip(attributes.label_names, attributes.labels.T, attributes.label_values, strict=True):
        columns[name] = np.append(values, "")[labels]
    for name, values in columns.items():
        blank = "" if values.dtype == object else np.nan
        columns[name] = np.concatenate([values, np.full(len(ids) - len(values), blank, values.dtype)])
        if changes is not None and name in changes:
            given = changes[name][changes[name].notna() & (changes[name] != "")]
            columns[name][match_ids(given.index, ids)] = given.to_numpy(values.dtype)
    return to_attributes(pd.DataFrame(columns, ids), ids.to_numpy(object))
