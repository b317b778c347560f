"""Fills the lists that a model leaves short."""

import numpy as np
from scipy import sparse

from recray.data.interactions import Queries
from recray.models.popularity import Popularity
from recray.models.scorer import Ranked, Rules, Scorer


def fill(lists: Ranked, model: Scorer, queries: Queries, rules: Rules, n_items: int) -> None:
    """Gives the empty places of `lists` to another model's best items, at scores below each list's own.

    Args:
        lists: One for each of `queries`. They are changed in place.
        model: The other model.
        queries: The histories.
        rules: What may be recommended.
        n_items: How many items there are.
    """
    short = np.flatnonzero(lists.items[:, -1] < 0)
    if not len(short):
        return
    own, rules, k = lists[short], rules[short].within(n_items), lists.items.shape[1]
    filled = own.items >= 0
    width = n_items if rules.banned is None else rules.banned.shape[1]
    rows, places = np.nonzero(filled)
    banned = sparse.csr_array((np.ones(len(rows)), (rows, own.items[rows, places])), shape=(len(short), n_items))
    if rules.banned is not None:
        banned = banned + sparse.hstack([rules.banned, sparse.csr_array((len(short), n_items - width))], format="csr")
    more = model.top(queries[short], k, Rules(banned, rules.allowed)).items
    lowest = np.where(filled, own.scores, 0).min(1, keepdims=True, initial=0)
    scores = lowest - 1 - np.arange(more.shape[1])
    lists.put(short, Ranked.best(np.hstack([own.items, more]), np.hstack([own.scores, scores]), k))


def below_zero(chart: Popularity, items: np.ndarray) -> np.ndarray:
    """Negative scores that keep the `chart`'s order of the `items`."""
    return (-1 / (1 + chart.counts[items])).astype(np.float32)


def fill_from_chart(lists: Ranked, chart: Popularity, queries: Queries, rules: Rules) -> Ranked:
    """As `fill`, for lists with positive scores. The `chart`'s items get scores that don't depend on the list."""
    empty = lists.items < 0
    fill(lists, chart, queries, rules, chart.n_items)
    filled = empty & (lists.items >= 0)
    lists.scores[filled] = below_zero(chart, lists.items[filled])
    return lists
