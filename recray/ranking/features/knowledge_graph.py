"""GraphRAG-IRL's features of the graph of items, concepts and communities."""

from collections.abc import Iterator

import numpy as np

from recray.ranking.context import LIKED, RECENT, WHOLE
from recray.ranking.features.pairs import Columns, Pairs

LEAST_SUPPORT = 1e-6


def knowledge_graph(pairs: Pairs) -> Iterator[Columns]:
    """The paper's four features."""
    context, signals = pairs.context, pairs.signals
    concepts = signals.knowledge.concepts
    shared_per_event = context.affinity(concepts, concepts, pairs.items)[:, :, WHOLE]
    mean_rating = context.community_mean(signals.pool_ratings, pairs.items)
    yield Columns("text similarity to liked items", pairs.text_similarity[:, :, LIKED])
    yield Columns("community support", pairs.support)
    yield Columns("shared concepts", np.log1p(shared_per_event * context.past.lengths[:, None]))
    yield Columns("community rating", mean_rating / np.maximum(pairs.support, LEAST_SUPPORT))


def graph_retrieval(pairs: Pairs) -> Iterator[Columns]:
    """Three standard scores whose plain sum ranks with no learning."""
    links = pairs.context.affinity(pairs.signals.knowledge.links, None, pairs.items)[:, :, RECENT]
    values = np.stack([pairs.text_similarity[:, :, LIKED], pairs.support, links], 2)
    yield Columns("graph retrieval", pairs.standardised(values), ("text", "community", "concept links"))
