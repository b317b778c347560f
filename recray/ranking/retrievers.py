"""Retrievers find candidates in the whole catalogue. Their lists are joined into one shortlist."""

from functools import cache

import numpy as np
from scipy import sparse

from recray.base.codec import record
from recray.data.interactions import Queries
from recray.models.popularity import Popularity
from recray.models.products import to_csr, top_product
from recray.models.scorer import Ranked, Rules, Scorer
from recray.ranking.context import DECAYS, FRESH, HISTORY, RECENT
from recray.ranking.signals import Signals

RANK_OFFSET = 60  # of reciprocal-rank fusion
TEXT_WEIGHT, POPULAR_WEIGHT, OWN_ITEMS_WEIGHT = 0.5, 0.3, 4.0
OWN_ITEMS_DECAY = 0.998


@record
class Retriever:
    """A source of candidates.

    Args:
        name: What the features that read it are called after.
        model: Gives each history's best items.
        weight: Its say in the shortlist.
        trained: Whether it is a trained model, whose scores and vectors the features read too.
    """

    name: str
    model: Scorer
    weight: float = 1.0
    trained: bool = False


@record
class LinkedItems(Scorer):
    """Retrieves the items that a history's own are linked to. It gives no scores for other items.

    Args:
        links: Items x items.
        decay: An event's weight is this to the power of its steps back.
        latest: How many of the newest events count, if not all.
    """

    links: sparse.csr_array
    decay: float
    latest: int | None = None

    @property
    def n_items(self) -> int:
        return int(self.links.shape[1])

    def top(self, queries: Queries, k: int, rules: Rules) -> Ranked:
        recent = queries if self.latest is None else queries.latest(self.latest)
        return top_product(recent.decayed(self.n_items, self.decay), self.links, min(k, self.n_items), rules)


def next_event_retrievers(signals: Signals, members: dict[str, Scorer], repeats: bool) -> list[Retriever]:
    """The retrievers for a user's next event.

    Args:
        signals: Holds the item-item matrices.
        members: Trained models, by name.
        repeats: Whether the user's own items are candidates.
    """

    def neighbours(name: str, view: int, weight: float = 1.0) -> Retriever:
        return Retriever(name, LinkedItems(signals.neighbours[name], float(DECAYS[view]), HISTORY), weight)

    retrievers = [
        neighbours("together", RECENT),
        neighbours("around", RECENT),
        neighbours("near", FRESH),
        neighbours("text", FRESH, TEXT_WEIGHT),
        *(Retriever(name, model, trained=True) for name, model in members.items()),
        Retriever("popular", Popularity(signals.popularity), POPULAR_WEIGHT),
    ]
    if repeats:
        retrievers.append(Retriever("own items", LinkedItems(signals.identity, OWN_ITEMS_DECAY), OWN_ITEMS_WEIGHT))
    return retrievers


@cache
def _identity(size: int) -> sparse.csr_array:
    return sparse.eye_array(size, format="csr", dtype=np.float32)


def shortlist(retrievers: list[Retriever], queries: Queries, size: int, rules: Rules, n_items: int) -> np.ndarray:
    """Queries x `size` items, or -1: the retrievers' best, joined by reciprocal rank."""
    size, rules = min(size, n_items), rules.within(n_items)
    lists = [retriever.model.top(queries, size, rules).items for retriever in retrievers]
    points = [
        retriever.weight / (RANK_OFFSET + np.arange(found.shape[1]))
        for retriever, found in zip(retrievers, lists, strict=True)
    ]
    items = np.hstack(lists)
    votes = to_csr(Ranked(items, np.broadcast_to(np.hstack(points), items.shape)), n_items)
    return top_product(votes, _identity(n_items), size, Rules()).items  # the product adds up each item's points
