"""What a feature is given, and what it gives back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recray.data.interactions import Queries
from recray.kernels.products import count_until
from recray.models.nearest import unit
from recray.models.scorer import Scorer
from recray.ranking.context import Context
from recray.ranking.scaling import standardised
from recray.ranking.signals import Signals

TREND_SHARES = (0.003, 0.03)  # of the log's time span
LEAST_SPREAD = 1e-4  # so that a shortlist of nearly equal values is not blown up


@dataclass(frozen=True)
class Columns:
    """Some of a feature's columns.

    Args:
        name: What they measure.
        values: Queries x candidates for one column, or queries x candidates x columns.
        variants: What tells each column from the others. Spare ones are ignored.
    """

    name: str
    values: np.ndarray
    variants: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.values.ndim == 2:
            object.__setattr__(self, "values", self.values[:, :, None])

    def names(self) -> list[str]:
        """One for each column."""
        if not len(self.variants):
            return [self.name]
        return [f"{self.name} ({variant})" for variant in self.variants[: self.values.shape[2]]]


@dataclass
class Pairs:
    """A block of histories, each with its candidates. What several features need is computed here, once.

    Args:
        queries: The histories.
        items: Queries x candidates, starting with the shortlist. An empty place holds item 0.
        real: Flags the places that are not empty.
        shortlist: The shortlist's length. Its spread alone scales the scores, so further candidates change no feature.
        signals: What was fitted on the window.
        members: The trained models whose scores the ranker reads, by name.
        vectors: Items x width, of unit length, by name.
    """

    queries: Queries
    items: np.ndarray
    real: np.ndarray
    shortlist: int
    signals: Signals
    members: Mapping[str, Scorer]
    vectors: Mapping[str, np.ndarray]

    def standardised(self, values: np.ndarray) -> np.ndarray:
        """Queries x candidates x columns, in standard deviations from the mean of each query's shortlist."""
        return standardised(values, self.real[:, : self.shortlist], LEAST_SPREAD)

    def for_each_candidate(self, *values: np.ndarray) -> np.ndarray:
        """Columns of values of the query, repeated for each of its candidates."""
        stacked = np.column_stack(values).astype(np.float32)
        return np.broadcast_to(stacked[:, None], (*self.items.shape, stacked.shape[1]))

    @cached_property
    def context(self) -> Context:
        """The histories' weighted views and communities."""
        return Context(self.signals, self.queries)

    @cached_property
    def counts(self) -> np.ndarray:
        """The candidate's events until the query's time, then those in each trend's period before it."""
        signals = self.signals
        if not len(signals.item_times):
            return signals.popularity[self.items, None].astype(np.float32)
        periods = (np.array([0, *TREND_SHARES]) * signals.span).astype(np.int64)
        counts = count_until(signals.item_starts, signals.item_times, self.items, self.context.now[:, None] - periods)
        counts[:, :, 1:] = counts[:, :, :1] - counts[:, :, 1:]
        return counts

    @cached_property
    def text_similarity(self) -> np.ndarray:
        """Of the candidate to each view of the history, by TF-IDF."""
        text = self.signals.knowledge.text
        return self.context.affinity(text, text, self.items)

    @cached_property
    def category_similarity(self) -> np.ndarray:
        """The cosine of the candidate's categories and each view's."""
        return unit(self.signals.tastes[self.items]) @ unit(self.context.profiles).transpose(0, 2, 1)

    @cached_property
    def support(self) -> np.ndarray:
        """The share of the user's community who took the candidate."""
        return self.context.community_mean(self.signals.pool_items, self.items)

    @cached_property
    def history_vectors(self) -> dict[str, np.ndarray]:
        """For each of `vectors`, queries x views x width: the mean of the history's items."""
        return {name: self.context.means(vectors) for name, vectors in self.vectors.items()}


Feature = Callable[[Pairs], Iterator[Columns]]
