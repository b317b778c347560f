"""The two rules that shops start with: what is trending, and what the user has bought before."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse

from recray.base.codec import record
from recray.data.durations import DAY
from recray.data.interactions import Queries
from recray.data.window import Window
from recray.models.baselines import BaselineInputs
from recray.models.filling import below_zero, fill_from_chart
from recray.models.popularity import Popularity
from recray.models.products import top_product
from recray.models.scorer import Ranked, Rules, Scorer
from recray.models.takings import Takings, fade

TRENDING_HALF_LIFE = 0.25  # in horizons
BUY_AGAIN_HALF_LIFE = 3.0
USUAL_HORIZON, USUAL_HORIZONS_IN_LOG = 28 * DAY, 12  # where the split has no horizon
LONG_RUN_WEIGHT = 1e-3  # of an item's users ever: it orders the items that nobody has taken lately


def trend_counts(takings: Takings) -> np.ndarray:
    """Each item's distinct users, who fade from the last time that they took it."""
    ages = takings.ages[takings.lasts]
    return takings.by_item(takings.weights[takings.lasts] * (fade(ages, TRENDING_HALF_LIFE) + LONG_RUN_WEIGHT))


def present_of(window: Window) -> int:
    """The `window`'s cut or, if it has none, its last event's time."""
    return int(window.events.times.max(initial=0)) if window.end is None else window.end


def _horizon(inputs: BaselineInputs) -> int:
    """The run's; for the next event, a part of the log's span."""
    times = inputs.window.events.times
    span = int(times.max() - times.min()) if len(times) else 0
    return inputs.horizon or max(min(span // USUAL_HORIZONS_IN_LOG, USUAL_HORIZON), 1)


def fit_trending(inputs: BaselineInputs) -> Popularity:
    """The `trending` baseline: what most users have taken lately."""
    window = inputs.window
    return Popularity(trend_counts(Takings(window.events, present_of(window), _horizon(inputs))))


@record
class BuyAgain(Scorer):
    """Recommends the user's own items by how often and how lately they took them, and then what is trending.

    Args:
        trending: Fills the lists.
        end: The present, in nanoseconds.
        horizon: How far ahead the lists are meant for, in nanoseconds.
    """

    trending: Popularity
    end: int
    horizon: int

    @property
    def n_items(self) -> int:
        return self.trending.n_items

    @cached_property
    def _identity(self) -> sparse.csr_array:
        return sparse.eye_array(self.n_items, format="csr", dtype=np.float32)

    def _own(self, queries: Queries) -> tuple[Takings, np.ndarray]:
        """The histories, and each pair's score. The trend breaks ties, such as those within one basket."""
        takings = Takings(queries.histories(self.n_items), self.end, self.horizon)
        tie_breaker = 1 + 1e-3 * below_zero(self.trending, takings.items)
        return takings, takings.faded(BUY_AGAIN_HALF_LIFE) * tie_breaker

    def top(self, queries: Queries, k: int, rules: Rules) -> Ranked:
        takings, scores = self._own(queries)
        found = top_product(takings.matrix(scores), self._identity, min(k, self.n_items), rules)
        return fill_from_chart(found, self.trending, queries, rules)

    def score(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        known = (items >= 0) & (items < self.n_items)
        items = np.where(known, items, 0)
        takings, scores = self._own(queries)
        pairs = takings.find(items)
        scores = np.where(pairs >= 0, np.append(scores, 0)[pairs], below_zero(self.trending, items))
        return np.where(known, scores, -np.inf).astype(np.float32)


def fit_buy_again(inputs: BaselineInputs) -> BuyAgain:
    """The `buy-again` baseline."""
    return BuyAgain(fit_trending(inputs), present_of(inputs.window), _horizon(inputs))
