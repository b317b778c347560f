"""Brings each part of a saved model up to date with a newer window of events."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

import numpy as np
from scipy import sparse

from recray.data.interactions import Interactions
from recray.data.window import Window
from recray.models.baselines import BASELINES, BaselineInputs
from recray.models.index import Index, indexed
from recray.models.item_item import fit_item_item
from recray.models.scorer import Embeddings, Scorer, VectorScorer
from recray.models.text import TextSimilarity
from recray.ranking.knowledge import Knowledge, build_knowledge
from recray.ranking.recommender import Ranking
from recray.ranking.refresh import refreshed
from recray.ranking.settings import RankerSettings
from recray.serving.folding import folded_in
from recray.serving.saved import Histories, SavedModel


def baseline_inputs(saved: SavedModel, window: Window) -> BaselineInputs:
    """What a simple rule needs to be fitted on `window` with the settings of the `saved` model."""
    penalty = (saved.settings or {}).get("ease_l2")
    return BaselineInputs(window, saved.seed, saved.horizon, cache(lambda: fit_item_item(window.events, penalty)))


def refitted(saved: SavedModel, histories: Histories) -> SavedModel:
    """The `saved` model for `histories`, which have grown from its own. Its ranker and trained vectors stay."""
    window, recommender = histories.window, saved.recommender
    settings, inputs = RankerSettings(**saved.settings or {}), baseline_inputs(saved, window)
    knowledge = _kept_knowledge(saved, window) or build_knowledge(window, settings.min_tag_count)
    extender = _Extender(saved.window.events, window.events, saved.seed)
    if recommender.ranking is not None:
        members = {part.name: extender(part.model) for part in recommender.retrievers if part.trained}
        recommender = refreshed(recommender, window, settings, members, knowledge, saved.seed)
    else:
        [only] = recommender.retrievers
        model = BASELINES[saved.system].fit(inputs) if saved.system in BASELINES else extender(only.model)
        recommender = replace(recommender, retrievers=[replace(only, model=model)])
    by_text = TextSimilarity(knowledge.text)
    recommender = replace(
        recommender,
        trained_items=window.events.popularity > 0,
        cold_start=BASELINES["popularity" if saved.horizon is None else "trending"].fit(inputs),
        fallback=by_text,
    )
    vectors = None if saved.vectors is None else extender(saved.vectors)
    assert isinstance(vectors, VectorScorer | None)
    ranking = recommender.ranking
    signals = ranking.signals if isinstance(ranking, Ranking) else saved.signals
    return replace(
        saved,
        recommender=recommender,
        signals=signals,
        knowledge=knowledge,
        text=by_text,
        vectors=vectors,
        histories=histories,
    )


def _kept_knowledge(saved: SavedModel, window: Window) -> Knowledge | None:
    """The `saved` model's, with empty rows for new items. None if the `window` describes any item otherwise."""
    known, old = saved.knowledge, saved.window
    if known is None:
        return None
    count, n_items = len(known.top_tags), len(window.item_ids)
    for before, now in ((old.titles, window.titles), (old.categories, window.categories)):
        if any(now[count:]) or not np.array_equal(before[:count], now[:count]):
            return None

    def padded(rows: sparse.csr_array, width: int | None = None) -> sparse.csr_array:
        indptr = np.pad(rows.indptr, (0, n_items - count), "edge")
        return sparse.csr_array((rows.data, rows.indices, indptr), shape=(n_items, width or rows.shape[1]))

    return replace(
        known,
        categories=padded(known.categories),
        concepts=padded(known.concepts),
        top_tags=np.concatenate([known.top_tags, np.full(n_items - count, "", object)]),
        text=padded(known.text),
        links=padded(known.links, n_items),
    )


class _Extender:
    """Extends trained models from the events `old` to `new`. One that serves in two places is extended once."""

    def __init__(self, old: Interactions, new: Interactions, seed: int) -> None:
        self._old, self._new, self._seed = old, new, seed
        self._done: list[tuple[Embeddings, Embeddings]] = []

    def __call__(self, model: Scorer) -> Scorer:
        if isinstance(model, Index):
            return indexed(self(model.model), self._seed)
        if not isinstance(model, Embeddings):  # SASRec reads the new histories, and knows the old items only
            return model
        for before, after in self._done:
            if np.array_equal(before.item_vectors, model.item_vectors):
                return after
        self._done.append((model, folded_in(model, self._old, self._new)))
        return self._done[-1][1]
