"""Puts a log's rows in time order and applies the rules for dropping some."""

import numpy as np
import pandas as pd

from recray.base.seeds import mix, seed_for
from recray.data.log import Log
from recray.data.settings import DataSettings


def _steps(times: np.ndarray, n_users: int) -> np.ndarray:
    """Numbers in the order of `times`, small enough to share 63 bits with a user's."""
    steps = times - times.min()
    for unit in (10**9, 10**6):  # whole seconds or milliseconds, which spare a sort
        fits = 0 <= int(times.max()) - int(times.min()) < min(2**63, 2**62 // n_users * unit)
        if fits and np.array_equal((coarse := steps // unit) * unit, steps):
            return coarse
    return np.unique(times, return_inverse=True)[1]


def in_time_order(log: Log, rows: np.ndarray, seed: int) -> np.ndarray:
    """The `rows` of `log` by user and then by time.

    Equal times are ordered by a hash of the pair and the `seed`. Files often list them by item id, which a
    stable sort would leak into the split. With no times, file order is time order.
    """
    if log.times is None or not len(rows):
        return rows[np.argsort(log.users[rows], kind="stable")]
    steps = _steps(log.times[rows], len(log.user_ids))
    keys = log.users[rows].astype(np.int64) * (steps.max() + 1) + steps
    order = np.argsort(keys)
    rows, keys = rows[order], keys[order]
    same = keys[1:] == keys[:-1]
    places = np.flatnonzero(np.append(same, False) | np.append(False, same))
    if not len(places):
        return rows
    tied = rows[places]
    user_hash, item_hash = (pd.util.hash_array(ids, categorize=False) for ids in (log.user_ids, log.item_ids))
    user_lots = mix(user_hash + np.uint64(seed_for(seed, "ties")))
    lots = mix(user_lots[log.users[tied]] ^ item_hash[log.items[tied]])
    within_pair = [-log.ratings[tied]] + ([] if log.weights is None else [log.weights[tied]])
    rows[places] = tied[np.lexsort((*within_pair, lots, keys[places]))]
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
