"""The one object that training, evaluation and recommending all use."""

from __future__ import annotations

from functools import cached_property
from typing import Any, Protocol

import numpy as np

from recray.base.codec import record
from recray.base.parallel import in_threads
from recray.data.interactions import Queries
from recray.kernels import heap
from recray.models.filling import fill
from recray.models.nearest import unit
from recray.models.scorer import Ranked, Rules, Scorer
from recray.ranking.features import column_names, feature_values
from recray.ranking.features.pairs import Pairs
from recray.ranking.horizon.ranker import HorizonRanking
from recray.ranking.retrievers import Retriever, shortlist
from recray.ranking.signals import Signals

BLOCK = 128  # queries whose features are held at a time, by each thread
BLOCK_PAIRS = 200 * BLOCK


class Ranker(Protocol):
    """Turns the features of candidates into their scores."""

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """From ... x columns to ..., higher for better."""


@record
class FeatureSum:
    """Ranks with no learning."""

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(features.sum(-1))


@record
class Ranking:
    """How a shortlist is ordered.

    Args:
        signals: What the features are computed from.
        features: Names from `recray.ranking.features.FEATURES`.
        ranker: Scores the features' columns.
        columns: The names of the columns that the ranker was trained on.
        item_bonus: Added to each item's score.
    """

    signals: Signals
    features: list[str]
    ranker: Ranker
    columns: list[str] | None = None
    item_bonus: np.ndarray | None = None


@record
class RerankPlan:
    """How an LLM reorders the head of each list. `recray.voting.rerank.Reranker` carries it out.

    Args:
        settings: The `rerank` settings, with the alpha that was chosen.
        llm: The `llm` settings, with the engine and model that were used.
        template: The prompt's.
        letter_bias: The model's liking for each letter.
    """

    settings: dict[str, Any]
    llm: dict[str, Any]
    template: str
    letter_bias: np.ndarray | None


@record
class Recommender(Scorer):
    """Retrievers, then a ranker over named features, then an optional reranker. It holds no user's history.

    Args:
        retrievers: With no `ranking` there is one, and its order stands.
        trained_items: Flags the items that had events. There is a flag for every item that may be recommended.
        cold_start: For users with no history, and to fill what `fallback` leaves empty.
        repeats: Whether a user's own items may be recommended, unless the caller says otherwise.
        ranking: Orders the retrievers' shortlist. A `HorizonRanking` adds candidates of its own to theirs.
        fallback: Fills the lists that the retrievers leave short.
        reranker: Is carried out by the caller, who has the LLM.
    """

    retrievers: list[Retriever]
    trained_items: np.ndarray
    cold_start: Scorer
    repeats: bool
    ranking: Ranking | HorizonRanking | None = None
    fallback: Scorer | None = None
    reranker: RerankPlan | None = None

    def __repr__(self) -> str:
        ranker = type(getattr(self.ranking, "ranker", self.ranking)).__name__ if self.ranking else None
        retrievers = [retriever.name for retriever in self.retrievers]
        return f"Recommender({retrievers=}, {ranker=}, reranks={self.reranker is not None})"

    @property
    def n_items(self) -> int:
        return len(self.trained_items)

    @cached_property
    def members(self) -> dict[str, Scorer]:
        """The trained models among the retrievers, by name."""
        return {retriever.name: retriever.model for retriever in self.retrievers if retriever.trained}

    @cached_property
    def _vectors(self) -> dict[str, np.ndarray]:
        assert isinstance(self.ranking, Ranking)
        learnt = {name: model.vectors for name, model in self.members.items()}
        units = {name: unit(vectors) for name, vectors in learnt.items() if vectors is not None}
        return self.ranking.signals.vectors | units

    def pairs(self, queries: Queries, rules: Rules, size: int = 0, extra: np.ndarray | None = None) -> Pairs:
        """Each history with its candidates.

        Args:
            queries: The histories.
            rules: What may be shortlisted.
            size: Lengthens the shortlist, if it is shorter.
            extra: Queries x further candidates, which follow the shortlist.
        """
        assert isinstance(self.ranking, Ranking)
        signals = self.ranking.signals
        items = shortlist(self.retrievers, queries, max(size, signals.shortlist), rules, signals.n_items)
        if extra is not None:
            missing = max(signals.shortlist - items.shape[1], 0)
            items = np.hstack([np.pad(items, ((0, 0), (0, missing)), constant_values=-1), extra])
        real = (items >= 0) & (items < signals.n_items)
        return Pairs(
            queries=queries,
            items=np.where(real, items, 0).astype(np.int32),
            real=real,
            shortlist=signals.shortlist,
            signals=signals,
            members=self.members,
            vectors=self._vectors,
        )

    def features(self, pairs: Pairs) -> np.ndarray:
        """Queries x candidates x columns: what the ranker reads."""
        assert isinstance(self.ranking, Ranking)
        return feature_values(pairs, self.ranking.features)

    def column_names(self, queries: Queries) -> list[str]:
        """The names of those columns. Any histories will do."""
        assert isinstance(self.ranking, Ranking)
        return column_names(self.pairs(queries[:1], Rules()), self.ranking.features)

    def _scored(self, pairs: Pairs) -> Ranked:
        assert isinstance(self.ranking, Ranking)
        scores = self.ranking.ranker(self.features(pairs))
        if self.ranking.item_bonus is not None:
            scores = scores + self.ranking.item_bonus[pairs.items]
        return Ranked(np.where(pairs.real, pairs.items, -1), np.where(pairs.real, scores, np.float32(-np.inf)))

    def _own_top(self, queries: Queries, k: int, rules: Rules) -> Ranked:
        if self.ranking is None:
            return self.retrievers[0].model.top(queries, k, rules)
        if isinstance(self.ranking, HorizonRanking):
            return self.ranking.top(list(self.members.values()), queries, k, rules)

        def best(rows: slice) -> Ranked:
            scored = self._scored(self.pairs(queries[rows], rules[rows], k))
            return Ranked.best(scored.items, scored.scores, k)

        return Ranked.join(in_threads(best, len(queries), max(1, min(BLOCK, BLOCK_PAIRS // k))))

    def top(self, queries: Queries, k: int, rules: Rules) -> Ranked:
        """The `k` best items for each history, within the `rules`, before any rerank."""
        k = min(k, self.n_items)
        lists = Ranked(*heap.empty(len(queries), k))
        no_history = queries.starts == queries.ends
        understood = ~no_history
        if self.ranking is None:  # a lone model knows only the items that it was trained on
            understood = queries.decayed(self.n_items) @ self.trained_items > 0
        for rows, top in ((understood, self._own_top), (no_history, self.cold_start.top)):
            if rows.any():
                lists.put(rows, top(queries, k, rules) if rows.all() else top(queries[rows], k, rules[rows]))
        for model in (self.fallback, self.cold_start):
            if model is not None:
                fill(lists, model, queries, rules, self.n_items)
        return lists

    def score(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        """The scores of queries x given items; minus infinity for an item that can't be scored."""
        if self.ranking is None:
            return self.retrievers[0].model.score(queries, items)
        if isinstance(self.ranking, HorizonRanking):
            return self.ranking.score(list(self.members.values()), queries, items)

        def scores(rows: slice) -> np.ndarray:
            rules = Rules.unseen(queries[rows], self.repeats)
            return self._scored(self.pairs(queries[rows], rules, extra=items[rows])).scores[:, -items.shape[1] :]

        return np.concatenate(in_threads(scores, len(queries), BLOCK))
