"""The features that a ranker can read. To add one, write its file and list it in `FEATURES`.

A saved ranker names its features, and expects their columns as they were. So change none: add another.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from recray.ranking.features import activity, categories, knowledge_graph, repeats, similarity, traits
from recray.ranking.features.pairs import Columns, Feature, Pairs

FEATURES: dict[str, Feature] = {
    "user-categories": categories.user_categories,
    "item-categories": categories.item_categories,
    "category-match": categories.category_match,
    "recent-category-match": categories.recent_category_match,
    "activity": activity.activity,
    "session": activity.session,
    "popularity": activity.popularity,
    "trends": activity.trends,
    "knowledge-graph": knowledge_graph.knowledge_graph,
    "graph-retrieval": knowledge_graph.graph_retrieval,
    "neighbour-similarity": similarity.neighbour_similarity,
    "vector-similarity": similarity.vector_similarity,
    "model-scores": similarity.model_scores,
    "focus": similarity.focus,
    "traits": traits.traits,
    "repeats": repeats.repeats,
}


def _columns(pairs: Pairs, features: Sequence[str]) -> Iterator[Columns]:
    for name in features:
        yield from FEATURES[name](pairs)


def feature_values(pairs: Pairs, features: Sequence[str]) -> np.ndarray:
    """Queries x candidates x columns, for the named `features`."""
    return np.concatenate([columns.values for columns in _columns(pairs, features)], 2, dtype=np.float32)


def column_names(pairs: Pairs, features: Sequence[str]) -> list[str]:
    """The name of each column of `feature_values`."""
    return [name for columns in _columns(pairs, features) for name in columns.names()]
