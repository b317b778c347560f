"""Recommends the same chart to everyone."""

from functools import cached_property

import numpy as np

from recray.base.codec import record
from recray.data.interactions import Queries
from recray.models.baselines import BaselineInputs
from recray.models.scorer import DenseScorer, Ranked, Rules


@record
class Popularity(DenseScorer):
    """Scores each item by its entry in `counts`."""

    counts: np.ndarray

    @property
    def n_items(self) -> int:
        return len(self.counts)

    @cached_property
    def _chart(self) -> np.ndarray:
        return np.argsort(-self.counts, kind="stable")

    def dense(self, queries: Queries) -> np.ndarray:
        return np.tile(self.counts.astype(np.float32), (len(queries), 1))

    def _at(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        return self.counts[items].astype(np.float32)

    def top(self, queries: Queries, k: int, rules: Rules) -> Ranked:
        """Looks only as far down the chart as the longest ban list can reach, and breaks ties by item number."""
        rules, k = rules.within(self.n_items), min(k, self.n_items)
        chart = self._chart if rules.allowed is None else self._chart[rules.allowed[self._chart]]
        items = np.full((len(queries), k), -1, np.int32)
        for rows in self._blocks(queries):
            banned = rules[rows].banned
            head = chart[: k + (0 if banned is None else np.diff(banned.indptr).max(initial=0))]
            free = np.ones((len(items[rows]), len(head)), bool) if banned is None else banned[:, head].toarray() == 0
            place = free.cumsum(1, dtype=np.int32) - 1
            row, column = np.nonzero(free & (place < k))
            items[rows][row, place[row, column]] = head[column]
        return Ranked(items, np.where(items >= 0, self.counts[items], -np.inf).astype(np.float32))


def fit_popularity(inputs: BaselineInputs) -> Popularity:
    """The `popularity` baseline."""
    return Popularity(inputs.window.events.popularity)
