"""Puts a log's rows in time order."""

import numpy as np
import pandas as pd

from recray.base.seeds import mix, seed_for
from recray.data.log import Log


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
    details = [column[tied] for column in (log.types, log.quantities, log.weights) if column is not None]
    rows[places] = tied[np.lexsort((tied, *details, -log.ratings[tied], lots, keys[places]))]  # the last key leads
    return rows
