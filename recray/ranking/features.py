"""The features of (history, candidate) pairs. Each group yields queries x candidates x features arrays.

A stored reward model expects these columns in this order: add features as a new group.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recray.models.nearest import unit
from recray.models.products import count_until
from recray.models.scorer import Scorer
from recray.ranking.context import FRESH, LAST, LIKED, RECENT, SAME_SESSION, WHOLE, Context

TREND_SHARES = (0.003, 0.03)  # of the log's time span


@dataclass
class Pairs:
    """`items` starts with the shortlist, whose spread scales the scores. Other candidates then change no feature."""

    context: Context
    items: np.ndarray  # -1 is replaced by 0, and flagged in `real`
    real: np.ndarray
    members: Sequence[Scorer]
    vectors: Sequence[np.ndarray]

    @cached_property
    def _reference(self) -> np.ndarray:
        real = self.real[:, None, : self.context.signals.shortlist]
        return (real / np.maximum(real.sum(2, keepdims=True), 1)).astype(np.float32)

    def standardised(self, values: np.ndarray) -> np.ndarray:
        size = self._reference.shape[2]
        centred = values - self._reference @ values[:, :size]
        return centred / (np.sqrt(self._reference @ centred[:, :size] ** 2) + 1e-4)

    def each(self, *values: np.ndarray) -> np.ndarray:
        """Values of the query, the same for each candidate."""
        stacked = np.column_stack(values).astype(np.float32)
        return np.broadcast_to(stacked[:, None], (*self.items.shape, stacked.shape[1]))

    @cached_property
    def counts(self) -> np.ndarray:
        """The candidate's events until the query's time, then those in each trend's period before it."""
        signals = self.context.signals
        if not len(signals.item_times):
            return signals.events.popularity[self.items, None].astype(np.float32)
        limits = self.context.now[:, None] - (np.array([0, *TREND_SHARES]) * signals.span).astype(np.int64)
        counts = count_until(signals.item_starts, signals.item_times, self.items, limits)
        counts[:, :, 1:] = counts[:, :, :1] - counts[:, :, 1:]
        return counts

    @cached_property
    def text(self) -> np.ndarray:
        text = self.context.signals.knowledge.text
        return self.context.affinity(text, text, self.items)

    @cached_property
    def support(self) -> np.ndarray:
        return self.context.community_mean(self.context.signals.events.matrix, self.items)

    @cached_property
    def taste(self) -> np.ndarray:
        return unit(self.context.signals.tastes[self.items]) @ unit(self.context.profiles).transpose(0, 2, 1)


def _activity(pairs: Pairs) -> np.ndarray:
    context = pairs.context
    gap = (context.now - context.last(context.past.times, 1)) * (context.past.lengths > 1)
    return pairs.each(np.log1p(context.lengths), np.log1p(gap / 1e9))


def base(pairs: Pairs) -> Iterator[np.ndarray]:
    """The paper's: the user's category shares, activity and recency; the candidate's categories and popularity."""
    yield pairs.each(pairs.context.profiles[:, WHOLE])
    yield _activity(pairs)
    yield pairs.context.signals.tastes[pairs.items]
    yield np.log1p(pairs.counts[:, :, :1])
    yield pairs.taste[:, :, [WHOLE]]


def graph(pairs: Pairs) -> Iterator[np.ndarray]:
    """The paper's four: text similarity to recent liked items, community support, shared concepts, community rating."""
    context, signals = pairs.context, pairs.context.signals
    concepts = signals.knowledge.concepts
    yield pairs.text[:, :, [LIKED]]
    yield pairs.support[:, :, None]
    yield np.log1p(
        context.affinity(concepts, concepts, pairs.items)[:, :, [WHOLE]] * context.past.lengths[:, None, None]
    )
    yield (context.community_mean(signals.rated, pairs.items) / np.maximum(pairs.support, 1e-6))[:, :, None]


def recency(pairs: Pairs) -> Iterator[np.ndarray]:
    """Every similarity under every view of the history, the other models' scores, trends and item traits."""
    context, signals, items = pairs.context, pairs.context.signals, pairs.items
    for name, matrix in signals.neighbours.items():
        values = np.sqrt(pairs.text if name == "text" else context.affinity(matrix, None, items))
        yield pairs.standardised(values)
        yield values[:, :, [FRESH]]
    means = [context.means(vectors) for vectors in pairs.vectors]
    for vectors, mean in zip(pairs.vectors, means, strict=True):
        values = vectors[items] @ mean.transpose(0, 2, 1)
        yield pairs.standardised(values)
        yield values[:, :, [FRESH]]
    for member in pairs.members:
        scores = member.score(context.queries, items)
        yield pairs.standardised(np.where(np.isfinite(scores), scores, np.float32(0))[:, :, None])
    yield pairs.taste[:, :, [WHOLE, RECENT, FRESH, LAST]]
    yield np.log1p(pairs.counts)

    traits, usual = signals.traits[items], context.means(signals.traits)
    yield traits
    yield np.abs(traits - usual[:, None, RECENT])
    yield np.abs(traits - usual[:, None, FRESH])
    yield np.log(np.abs(traits[:, :, :2] - usual[:, None, LAST, :2]) + 0.03)
    spread = np.sqrt(np.maximum(context.means(signals.squared_traits)[:, RECENT] - usual[:, RECENT] ** 2, 0))
    yield pairs.each(usual[:, RECENT], spread, signals.liking(context.last(context.past.ratings)))
    yield _activity(pairs)
    if context.weights.shape[1] > SAME_SESSION:
        yield pairs.each(np.log(context.last(context.weights[:, SAME_SESSION]) + 1e-3))
    # How alike the latest items are tells how far the user is in a run of one kind.
    yield pairs.each(*(np.linalg.norm(mean[:, [RECENT, FRESH]], axis=2) for mean in means))


def repeat(pairs: Pairs) -> Iterator[np.ndarray]:
    """How often and how lately the user has had the candidate itself."""
    context = pairs.context
    yield np.sqrt(context.affinity(context.signals.identity, None, pairs.items))
    rows = np.repeat(np.arange(len(pairs.items)), pairs.items.shape[1])
    counts = context.queries.decayed(context.past.n_items)
    counts.sum_duplicates()
    yield np.log1p(counts[rows, pairs.items.ravel()]).reshape(*pairs.items.shape, 1)


GROUPS: dict[str, Callable[[Pairs], Iterator[np.ndarray]]] = {
    "base": base,
    "graph": graph,
    "recency": recency,
    "repeat": repeat,
}


def features(pairs: Pairs, groups: Sequence[str]) -> np.ndarray:
    return np.concatenate([part for name in groups for part in GROUPS[name](pairs)], 2, dtype=np.float32)


def retrieval_score(pairs: Pairs) -> np.ndarray:
    """Graph retrieval with no learning: the sum of text similarity, support and concept links, each standardised."""
    links = pairs.context.affinity(pairs.context.signals.knowledge.links, None, pairs.items)[:, :, RECENT]
    return pairs.standardised(np.stack([pairs.text[:, :, LIKED], pairs.support, links], 2)).sum(2)
