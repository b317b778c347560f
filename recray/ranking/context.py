"""A block of queries with their individual and community context."""

from functools import cached_property

import numpy as np
from scipy import sparse

from recray.data.interactions import NEGLIGIBLE, Queries, offsets
from recray.models.nearest import nearest, unit
from recray.models.products import affinity
from recray.ranking.signals import Signals

HISTORY = 300  # the latest events that the features look at
SESSION = 3600 * 10**9
# Views of a history. Each gives the events weights that add up to one.
WHOLE, RECENT, FRESH, LAST, LIKED, SAME_SESSION = range(6)
VIEW_NAMES = ("whole history", "recent", "latest few", "last item", "liked", "same hour")
DECAYS = np.array([1.0, 0.9, 0.6, 0.0], np.float32)


class Context:
    """The views of each of `queries`' histories, and each user's community among the `signals`' pool of users."""

    def __init__(self, signals: Signals, queries: Queries) -> None:
        self.signals, self.queries = signals, queries
        self.past = past = queries.latest(HISTORY).histories(signals.n_items)
        self.lengths = queries.ends - queries.starts
        # A prediction is made at the time of the query's last event: the next one's time is not known.
        self.now = self.last(past.times)
        decayed = DECAYS ** past.steps_back[:, None].astype(np.float32)
        views = [decayed, decayed[:, RECENT] * np.exp(signals.liking(past.ratings).clip(-3, 3))]
        if len(signals.item_times):
            views.append(self.now[past.users] - past.times <= SESSION)
        weights = np.column_stack(views).astype(np.float32)
        weights[weights < NEGLIGIBLE] = 0
        totals = np.add.reduceat(weights, past.indptr[:-1][past.lengths > 0]) if len(past) else weights
        self.weights = weights / np.repeat(totals, past.lengths[past.lengths > 0], 0)

    def last(self, values: np.ndarray, back: int = 0) -> np.ndarray:
        """Each query's value `back` steps before its end, or zero."""
        return np.append(values, 0)[np.where(self.past.lengths > back, self.past.indptr[1:] - 1 - back, -1)]

    @cached_property
    def _stacked(self) -> sparse.csr_array:
        past, views = self.past, self.weights.shape[1]
        parts = self.weights.T.ravel(), np.tile(past.items, views), offsets(np.tile(past.lengths, views))
        return sparse.csr_array(parts, shape=(views * past.n_users, past.n_items))

    def means(self, values: np.ndarray) -> np.ndarray:
        """Queries x views x width: the weighted means of the items' rows."""
        return (self._stacked @ values).reshape(self.weights.shape[1], len(self.queries), -1).transpose(1, 0, 2)

    def affinity(self, left: sparse.csr_array, right: sparse.csr_array | None, items: np.ndarray) -> np.ndarray:
        """Queries x `items` x views: the weighted history @ left @ right.T. No `right` stands for the identity."""
        return affinity(self.past.indptr, self.past.items, self.weights, left, right, items)

    @cached_property
    def profiles(self) -> np.ndarray:
        """Queries x views x categories: their shares of the history."""
        return self.means(self.signals.tastes)

    @cached_property
    def community(self) -> np.ndarray:
        """Queries x the places in the pool of the nearest other users, by cosine of their profiles; or -1."""
        pool, users = self.signals.pool, self.queries.users
        place = np.searchsorted(pool, users).clip(max=len(pool) - 1)
        own = np.where(pool[place] == users, place, -1)
        return nearest(unit(self.profiles[:, WHOLE]), self.signals.pool_profiles, self.signals.community, own)

    def community_mean(self, matrix: sparse.csr_array, items: np.ndarray) -> np.ndarray:
        """The mean of the community's rows of a pool x items matrix, at the given items."""
        real = self.community >= 0
        weights = np.repeat(1 / np.maximum(real.sum(1), 1), real.sum(1))[:, None]
        return affinity(offsets(real.sum(1)), self.community[real], weights, matrix, None, items)[:, :, 0]
