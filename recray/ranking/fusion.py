"""Fuses a model's order with the LLM's."""

import numpy as np

from recray.models.scorer import Ranked
from recray.ranking.scaling import standard_scores

ALPHAS = [step / 10 for step in range(11)]


def _ranks(scores: np.ndarray) -> np.ndarray:
    """From 1. Equal scores share their mean rank."""
    return ((scores[:, :, None] < scores[:, None]).sum(2) + (scores[:, :, None] <= scores[:, None]).sum(2) + 1) / 2


def fuse(lists: Ranked, strengths: np.ndarray, alpha: float, method: str) -> Ranked:
    """Reorders the head of each list, for which `strengths` holds the LLM's view. A row of NaN keeps its order.

    By rank: alpha x the LLM's rank + (1 - alpha) x the model's, lower first. The new scores are minus the place.
    """
    count, places = strengths.shape[1], np.arange(lists.items.shape[1])
    if method == "rank":
        fused = alpha * _ranks(strengths) + (1 - alpha) * (places[:count] + 1)
    else:
        fused = -alpha * standard_scores(strengths) - (1 - alpha) * standard_scores(lists.scores[:, :count])
    fused = np.where(np.isnan(strengths).all(1, keepdims=True), places[:count], fused.round(9))
    order = np.argsort(np.where(lists.items[:, :count] >= 0, fused, np.inf), axis=1, kind="stable")
    items = np.hstack([np.take_along_axis(lists.items, order, 1), lists.items[:, count:]])
    return Ranked(items, np.where(items >= 0, -1.0 - places, -np.inf).astype(np.float32))
