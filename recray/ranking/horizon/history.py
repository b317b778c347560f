"""A block of histories, summed up in the ways that candidates and features need."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from functools import cached_property

import numpy as np
from scipy import sparse

from recray.data.interactions import Queries, offsets
from recray.models.products import affinity, dense_product
from recray.models.scorer import Scorer
from recray.models.takings import Takings, fade
from recray.ranking.horizon.signals import HorizonSignals

BLOCK = 128  # queries whose features are held at a time, by each thread
LONGEST_HISTORY = 10_000  # events
LIGHTEST = 1e-4  # a pair with less weight in a view is left out of it


class View(IntEnum):
    """Ways to weigh the items of a history. Each user's weights add up to one."""

    WHOLE = 0  # each item alike, or by its rating
    HABITUAL = 1  # by its takings, which fade slowly
    RECENT = 2  # by how lately it was taken, on the clock
    LATEST = 3  # by how few visits and events ago it was taken


class History:
    """The histories of a block of queries.

    Args:
        signals: What was fitted on the window.
        members: Trained models whose scores are read, such as the graph model.
        queries: They may hold events that are later than the window, and users that it does not know.
    """

    def __init__(self, signals: HorizonSignals, members: Sequence[Scorer], queries: Queries) -> None:
        self.signals, self.members, self.queries = signals, members, queries
        past = queries.latest(LONGEST_HISTORY).histories(signals.n_items)
        self.takings = Takings(past, signals.end, signals.horizon)

    def __len__(self) -> int:
        return len(self.queries)

    @property
    def is_empty(self) -> np.ndarray:
        """Flags the queries with no event of an item that the window knows."""
        return self.takings.visit_counts == 0

    @cached_property
    def liking(self) -> np.ndarray:
        """Each pair's last rating, in standard deviations from the mean; NaN where it has none."""
        takings, signals = self.takings, self.signals
        return (takings.strongest(takings.events.ratings)[takings.lasts] - signals.mean_rating) / signals.rating_spread

    @cached_property
    def views(self) -> np.ndarray:
        """Pairs x views."""
        takings = self.takings
        # Ages count from the user's last visit, so that a long absence leaves the weights as they were.
        ages = np.maximum(takings.ages - takings.idle[takings.users][takings.pairs], 0)
        steps_back = -takings.strongest(-takings.events.steps_back.astype(np.float32))
        latest = fade(takings.visits_back[takings.visits], 1.0) * fade(np.minimum(steps_back, 10), 5.0)
        columns = [
            takings.by_pair(takings.weights) / takings.counts * np.exp2(np.nan_to_num(self.liking).clip(-2, 2) / 2),
            takings.by_pair(takings.weights * fade(ages, 4.0)),
            np.sqrt(takings.by_pair(takings.weights * fade(ages, 0.5))),
            takings.by_pair(takings.weights * latest),
        ]
        totals = np.column_stack([takings.by_user(column) for column in columns])
        weights = np.column_stack(columns) / np.maximum(totals, 1e-30)[takings.users]
        return np.where(weights < LIGHTEST, 0, weights).astype(np.float32)

    def view(self, view: View) -> sparse.csr_array:
        """Queries x items."""
        takings, weights = self.takings, self.views[:, view]
        kept = weights > 0
        parts = weights[kept], takings.items[kept], offsets(kept)[takings.indptr].astype(np.int32)
        return sparse.csr_array(parts, shape=(len(self), self.signals.n_items))

    def affinity(
        self,
        left: sparse.csr_array,
        right: sparse.csr_array | None,
        items: np.ndarray,
        weights: np.ndarray | None = None,
    ) -> np.ndarray:
        """Queries x `items` x views of (history @ `left` @ `right`.T). Other `weights` may replace the views."""
        weights = self.views if weights is None else weights
        return affinity(self.takings.indptr, self.takings.items, weights, left, right, items)

    @cached_property
    def ease(self) -> dict[View, np.ndarray]:
        """EASE's scores, queries x head items, on the scale of each query's root mean square."""
        found = {}
        for view in (View.WHOLE, View.RECENT):
            weights = self.view(view)
            places = self.signals.head_places[weights.indices]
            kept = places >= 0
            parts = weights.data[kept], places[kept], offsets(kept)[weights.indptr].astype(np.int32)
            scores = dense_product(
                sparse.csr_array(parts, shape=(len(self), len(self.signals.head))), self.signals.ease
            )
            scale = np.sqrt(np.square(scores).sum(1, keepdims=True) / max(scores.shape[1], 1))
            found[view] = scores / (scale + np.float32(1e-12))
        return found

    def mean(self, values: np.ndarray, view: View) -> np.ndarray:
        """Each query's mean of its items' `values`, over those that are known; NaN if none is."""
        takings = self.takings
        values = values[takings.items]
        weights = self.views[:, view] * ~np.isnan(values)
        totals = takings.by_user(weights)
        return takings.by_user(weights * np.nan_to_num(values)) / np.where(totals > 0, totals, np.nan)
