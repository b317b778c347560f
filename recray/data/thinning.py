"""Leaves out repeats of a pair, and users and items with too few events."""

import numpy as np
import pandas as pd

from recray.data.durations import DAY
from recray.data.interactions import Interactions

REPEATING_SHARE = 0.2  # of the events: with so many repeats, `data.repeats=auto` keeps them


def _by_pair(events: Interactions, withdrawn: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The events' places, pair by pair and oldest first; and which of those are their pair's first."""
    pairs = events.users.astype(np.int64) * events.n_items + events.items
    order = np.argsort(pairs, kind="stable")
    first = np.ones(len(order), bool)
    first[1:] = np.diff(pairs[order]) != 0
    if withdrawn is not None:  # a like starts afresh if all before it had been taken back by then
        standing_until = pd.Series(withdrawn[order]).groupby(first.cumsum()).cummax().to_numpy()
        first[1:] |= standing_until[:-1] <= events.times[order][1:]
    return order, first


def new_or_stronger(events: Interactions, withdrawn: np.ndarray | None = None) -> np.ndarray:
    """Flags each pair's first event, and those of a stronger type than all before them, as a purchase after a view.

    Args:
        events: The log.
        withdrawn: When each event was taken back, if any was.
    """
    order, kept = _by_pair(events, withdrawn)
    if events.weights is not None and len(events):
        levels, level = np.unique(events.weights[order], return_inverse=True)
        strength = kept.cumsum() * len(levels) + level  # each pair's range lies above the one before
        kept[1:] = strength[1:] > np.maximum.accumulate(strength)[:-1]
    flags = np.empty(len(events), bool)
    flags[order] = kept
    return flags


def users_repeat(events: Interactions) -> bool:
    """Whether users come back to items: on a later day, or after other events if the log has no times."""
    order, first = _by_pair(events)
    occasions = events.times // DAY if events.times.any() else np.arange(len(events))
    shortest_gap = 1 if events.times.any() else 2  # a row that is written twice is no return
    returns = np.count_nonzero(~first[1:] & (np.diff(occasions[order]) >= shortest_gap))
    return bool(returns > REPEATING_SHARE * (first.sum() + returns))


def k_core(events: Interactions, keep: np.ndarray, min_user_events: int, min_item_events: int) -> np.ndarray:
    """Narrows the flags in `keep` until each user and item that is left has enough events."""
    users, items = events.users, events.items
    while max(min_user_events, min_item_events) > 1:
        enough = np.bincount(users[keep], minlength=events.n_users)[users] >= min_user_events
        enough &= np.bincount(items[keep], minlength=events.n_items)[items] >= min_item_events
        if enough[keep].all():
            break
        keep = keep & enough
    return keep
