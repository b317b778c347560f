"""Nearest vectors by inner product, a block at a time."""

import numpy as np
import torch

from recray.base.parallel import blocks
from recray.kernels.heap import top_rows
from recray.models.scorer import BLOCK_CELLS


def unit(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)).astype(np.float32)


def nearest(sources: np.ndarray, targets: np.ndarray, k: int, skip: np.ndarray | None = None) -> np.ndarray:
    """Each source's best targets, or -1. `skip` names one target that each source may not take (-1 for none)."""
    keys, parts = torch.from_numpy(targets).T, []
    for rows in blocks(len(sources), max(BLOCK_CELLS // len(targets), 64)):
        scores = torch.from_numpy(sources[rows]) @ keys
        if skip is not None:
            own = np.flatnonzero(skip[rows] >= 0)
            scores.numpy()[own, skip[rows][own]] = -np.inf
        parts.append(top_rows(scores, k)[0])
    return np.concatenate(parts)
