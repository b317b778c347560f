"""The two shortlists of a query: items that its user has had, and items that are new to them.

Each has its own places, so that neither crowds out the other, and one model serves "anything" and "only new".
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from recray.data.interactions import row_ids
from recray.kernels.heap import top_rows
from recray.models.products import top_product
from recray.models.recent import BUY_AGAIN_HALF_LIFE
from recray.models.scorer import Rules
from recray.ranking.horizon.history import History, View

# Each source's places, for a shortlist of 200. The sources overlap, so about that many distinct items come of them.
USUAL_SHORTLIST = 200
OWN_PLACES = 100
EASE_PLACES = 60
TRENDING_PLACES = 50
GROUP_PLACES = 40
NEIGHBOUR_PLACES = 20
TEXT_PLACES = 40
MEMBER_PLACES = 20
NEWEST_PLACES = 10
UNSOLD_PLACES = 5


def packed(items: np.ndarray) -> np.ndarray:
    """Each row's distinct items, followed by -1, in as few columns as hold them."""
    items = -np.sort(-items, axis=1)
    items[:, 1:][items[:, 1:] == items[:, :-1]] = -1
    items = -np.sort(-items, axis=1)
    return items[:, : max((items >= 0).sum(1).max(initial=0), 1)]


def own_candidates(history: History, rules: Rules, shortlist: int) -> np.ndarray:
    """Queries x places: the user's own items with the highest faded counts, or -1.

    Args:
        history: The queries.
        rules: What may be recommended.
        shortlist: The setting that scales the number of places.
    """
    signals, takings = history.signals, history.takings
    counts = takings.faded(BUY_AGAIN_HALF_LIFE) * (signals.trending.counts[takings.items] + 1) ** 0.1
    places = min(OWN_PLACES * shortlist // USUAL_SHORTLIST, signals.n_items)
    return packed(top_product(takings.matrix(counts), signals.identity, places, rules).items)


def _without_own(history: History, rules: Rules) -> Rules:
    takings, rules = history.takings, rules.within(history.signals.n_items)
    own = takings.matrix(np.ones(len(takings.items)))
    if rules.banned is None:
        return Rules(own, rules.allowed)
    flags = np.ones(rules.banned.nnz, np.float32), rules.banned.indices, rules.banned.indptr
    return Rules(own + sparse.csr_array(flags, shape=own.shape), rules.allowed)


def _by_ease(history: History, rules: Rules, places: int) -> np.ndarray:
    """The best of the head items by EASE x trend."""
    signals = history.signals
    if not len(signals.head):
        return np.full((len(history), 1), -1, np.int32)
    scores = (history.ease[View.WHOLE] + history.ease[View.RECENT]) * signals.momentum[signals.head]
    if rules.allowed is not None:
        scores[:, ~rules.allowed[signals.head]] = 0
    if rules.banned is not None:
        banned = signals.head_places[rules.banned.indices]
        scores[row_ids(rules.banned)[banned >= 0], banned[banned >= 0]] = 0
    best, values = top_rows(scores, places)
    return np.where(values > 0, signals.head[best], -1)


def _sources(history: History, rules: Rules, shortlist: int) -> Iterator[np.ndarray]:
    signals, queries = history.signals, history.queries

    def scaled(places: int) -> int:
        return min(max(places * shortlist // USUAL_SHORTLIST, 1), signals.n_items)

    recent, latest = history.view(View.RECENT), history.view(View.LATEST)
    yield _by_ease(history, rules, scaled(EASE_PLACES))
    yield signals.trending.top(queries, scaled(TRENDING_PLACES), rules).items
    yield signals.newest.top(queries, scaled(NEWEST_PLACES), rules).items
    for name, neighbours in signals.neighbours.items():
        yield top_product(latest if name == "next" else recent, neighbours, scaled(NEIGHBOUR_PLACES), rules).items
    words = latest @ signals.text
    yield top_product(words, signals.word_leaders, scaled(TEXT_PLACES), rules).items
    yield top_product(words, signals.unsold_leaders, scaled(UNSOLD_PLACES), rules).items
    groups = history.view(View.HABITUAL) @ signals.memberships
    yield top_product(groups, signals.group_leaders, scaled(GROUP_PLACES), rules).items
    for member in history.members:
        yield member.top(queries, scaled(MEMBER_PLACES), rules).items


def new_candidates(history: History, rules: Rules, shortlist: int) -> np.ndarray:
    """Queries x places: items that the user has not had, or -1. The arguments are those of `own_candidates`."""
    return packed(np.hstack(list(_sources(history, _without_own(history, rules), shortlist))))
