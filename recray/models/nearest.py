"""Nearest vectors by inner product, a block at a time."""

import numpy as np

from recray.kernels.heap import top_rows
from recray.models.scorer import query_blocks


def unit(vectors: np.ndarray) -> np.ndarray:
    """The `vectors` at a length of one. Zero stays zero."""
    return (vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)).astype(np.float32)


def nearest(sources: np.ndarray, targets: np.ndarray, k: int, skip: np.ndarray | None = None) -> np.ndarray:
    """Each source's best targets, or -1. `skip` names one target that each source may not take (-1 for none)."""
    parts = []
    for rows in query_blocks(len(sources), len(targets)):
        scores = sources[rows] @ targets.T
        if skip is not None:
            own = np.flatnonzero(skip[rows] >= 0)
            scores[own, skip[rows][own]] = -np.inf
        parts.append(top_rows(scores, k)[0])
    return np.concatenate(parts)
