"""Puts a log's rows in time order and applies the rules for dropping some."""

import numpy as np
import pandas as pd

from recray.base.seeds import mix, seed_for
from recray.data.log import Log
from recray.data.settings import DataSettings


def in_time_order(log: Log, rows: np.ndarray, seed: int) -> np.ndarray:
    """The rows by user and then by time.

    Equal times are ordered by a seeded hash of the pair. Files often list them by item id, which a
    stable sort would leak into the split. With no times, file order is time order.
    """
    if log.times is None:
        return rows[np.argsort(log.users[rows], kind="stable")]
    times = log.times[rows]
    by_time = np.argsort(times)
    ranks = np.empty(len(rows), np.int64)
    ranks[by_time] = np.cumsum(np.diff(times[by_time], prepend=times[by_time[:1]]) != 0)
    keys = log.users[rows].astype(np.int64) * len(rows) + ranks
    order = np.argsort(keys)
    rows, keys = rows[order], keys[order]
    same = keys[1:] == keys[:-1]
    tied = np.flatnonzero(np.append(same, False) | np.append(False, same)) if len(rows) else rows
    user_hash, item_hash = (pd.util.hash_array(ids, categorize=False) for ids in (log.user_ids, log.item_ids))
    lots = mix(
        mix(user_hash + np.uint64(seed_for(seed, "ties")))[log.users[rows[tied]]] ^ item_hash[log.items[rows[tied]]]
    )
    rows[tied] = rows[tied][np.lexsort((-log.ratings[rows[tied]], lots, keys[tied]))]
    return rows


def threshold(log: Log, settings: DataSettings) -> float:
    """A rating that is only ever 0 or 1 says whether the event happened, so its zeros are dropped unasked."""
    if settings.min_rating is not None:
        return settings.min_rating
    given = log.ratings[~np.isnan(log.ratings)]
    return 1.0 if given.any() and ((given == 0) | (given == 1)).all() else -np.inf


def first_of_each_pair(log: Log, rows: np.ndarray) -> np.ndarray:
    pairs = log.users[rows].astype(np.int64) * len(log.item_ids) + log.items[rows]
    order = np.argsort(pairs, kind="stable")
    keep = np.ones(len(rows), bool)
    keep[order[1:][np.diff(pairs[order]) == 0]] = False
    return rows[keep]


def _core(log: Log, rows: np.ndarray, settings: DataSettings) -> np.ndarray:
    while max(settings.min_user_events, settings.min_item_events) > 1:
        users, items = log.users[rows], log.items[rows]
        keep = np.bincount(users)[users] >= settings.min_user_events
        keep &= np.bincount(items)[items] >= settings.min_item_events
        if keep.all():
            break
        rows = rows[keep]
    return rows


def clean(log: Log, settings: DataSettings, seed: int) -> tuple[np.ndarray, dict[str, int]]:
    """The rows that are kept, by user and time, and how many each rule touched."""
    liked = np.flatnonzero(~(log.ratings < np.float32(threshold(log, settings))))
    ordered = in_time_order(log, liked, seed)
    distinct = first_of_each_pair(log, ordered)
    merged = distinct if settings.repeats == "merge" else ordered
    rows = _core(log, merged, settings)
    tied = 0 if log.times is None else ((np.diff(log.times[rows]) == 0) & (np.diff(log.users[rows]) == 0)).sum()
    return rows, {
        "rows": len(log.users) + log.without_id,
        "without_user_or_item": log.without_id,
        "below_min_rating": len(log.users) - len(liked),
        "repeats": len(ordered) - len(distinct),
        "outside_core": len(merged) - len(rows),
        "tied_times": int(tied),
    }
