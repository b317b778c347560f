"""Opens the models that earlier releases saved. Each function builds today's record from an old one's fields."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from recray.base.codec import register_upgrade
from recray.data.interactions import Interactions, long_tail
from recray.data.window import Window
from recray.models.popularity import Popularity
from recray.models.scorer import Scorer
from recray.models.text import TextSimilarity
from recray.ranking.assembly import lone_model, next_event_ranker
from recray.ranking.recommender import FeatureSum, Ranking, Recommender, RerankPlan
from recray.ranking.reward import Reward
from recray.ranking.signals import Signals, from_events
from recray.serving.saved import Histories, SavedModel

# Format 1 named groups of features.
FEATURES_OF_GROUP = {
    "base": ["user-categories", "activity", "item-categories", "popularity", "category-match"],
    "graph": ["knowledge-graph"],
    "recency": [
        "neighbour-similarity",
        "vector-similarity",
        "model-scores",
        "recent-category-match",
        "trends",
        "traits",
        "activity",
        "session",
        "focus",
    ],
    "repeat": ["repeats"],
}


def _signals(events: Interactions, pool: np.ndarray, **unchanged: Any) -> Signals:
    return Signals(**from_events(events, pool), **unchanged)


def _ranker(candidates: dict[str, Any], groups: list[str], reward: Reward | None, tail_bonus: float = 0) -> Recommender:
    signals = candidates["signals"]
    bonus = long_tail(signals.popularity) * np.float32(tail_bonus)
    if reward is None:
        ranking = Ranking(signals, ["graph-retrieval"], FeatureSum(), item_bonus=bonus)
    else:
        features = [name for group in groups for name in FEATURES_OF_GROUP[group]]
        ranking = Ranking(signals, features, reward, item_bonus=bonus)
    members = {f"model {number}": model for number, model in enumerate(candidates["members"], 1)}
    return next_event_ranker(ranking, members, candidates["repeats"])


def _saved_model(
    scorer: Scorer,
    window: Window,
    dropped: sparse.csr_array,
    text: sparse.csr_array,
    rerank: RerankPlan | None,
    **unchanged: Any,
) -> SavedModel:
    events, by_text = window.events, TextSimilarity(text)
    if not isinstance(scorer, Recommender):
        scorer = lone_model(unchanged["system"], scorer, events, unchanged["reading"]["repeats"] == "keep")
    recommender = replace(
        scorer,
        trained_items=events.popularity > 0,
        cold_start=Popularity(events.popularity),
        fallback=by_text,
        reranker=rerank,
    )
    return SavedModel(recommender=recommender, text=by_text, histories=Histories(window, dropped), **unchanged)


register_upgrade(1, "Events", Interactions)
register_upgrade(1, "Signals", _signals)
register_upgrade(1, "Candidates", dict)
register_upgrade(1, "Ranker", _ranker)
register_upgrade(1, "SavedRerank", RerankPlan)
register_upgrade(1, "SavedModel", _saved_model)
