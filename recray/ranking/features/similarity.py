"""Features of how near the candidate lies to the history, by each model and under each view of the history."""

from collections.abc import Iterator

import numpy as np

from recray.ranking.context import FRESH, RECENT, VIEW_NAMES
from recray.ranking.features.pairs import Columns, Pairs


def _relative_and_plain(pairs: Pairs, name: str, by_view: np.ndarray) -> Iterator[Columns]:
    yield Columns(name, pairs.standardised(by_view), VIEW_NAMES)
    yield Columns(name, by_view[:, :, FRESH], ("unscaled",))


def neighbour_similarity(pairs: Pairs) -> Iterator[Columns]:
    """By each item-item matrix. The text's is computed in full, and not only between kept neighbours."""
    for name, matrix in pairs.signals.neighbours.items():
        by_view = pairs.text_similarity if name == "text" else pairs.context.affinity(matrix, None, pairs.items)
        yield from _relative_and_plain(pairs, f"{name} similarity", np.sqrt(by_view))


def vector_similarity(pairs: Pairs) -> Iterator[Columns]:
    """By each set of item vectors."""
    for name, vectors in pairs.vectors.items():
        by_view = vectors[pairs.items] @ pairs.history_vectors[name].transpose(0, 2, 1)
        yield from _relative_and_plain(pairs, f"{name} vector similarity", by_view)


def model_scores(pairs: Pairs) -> Iterator[Columns]:
    """Each trained model's own score. An item that it can't score counts as 0."""
    for name, model in pairs.members.items():
        scores = model.score(pairs.queries, pairs.items)
        scores = np.where(np.isfinite(scores), scores, np.float32(0))
        yield Columns(f"{name} score", pairs.standardised(scores[:, :, None]))


def focus(pairs: Pairs) -> Iterator[Columns]:
    """How alike the latest items are, which tells how far the user is in a run of one kind."""
    for name, means in pairs.history_vectors.items():
        lengths = np.linalg.norm(means[:, [RECENT, FRESH]], axis=2)
        yield Columns(f"{name} focus", pairs.for_each_candidate(lengths), VIEW_NAMES[RECENT:])
