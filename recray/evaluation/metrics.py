"""Accuracy and long-tail share, one value for each user."""

import numpy as np
from scipy import sparse


def hits(items: np.ndarray, wanted: sparse.csr_array) -> np.ndarray:
    """Which places of each list hold one of that row's wanted items."""
    known = (items >= 0) & (items < wanted.shape[1])
    if not items.size:
        return known
    rows = np.repeat(np.arange(len(items)), items.shape[1])
    return known & (wanted[rows, np.where(known, items, 0).ravel()].reshape(items.shape) > 0)


def ndcg(found: np.ndarray, n_wanted: np.ndarray, k: int) -> np.ndarray:
    """NDCG at `k` of each row of hits, given how many items each user wanted."""
    gains = 1 / np.log2(np.arange(k) + 2)
    return found[:, :k] @ gains[: found.shape[1]] / np.cumsum(gains)[np.clip(n_wanted, 1, k) - 1]


def full_ranking(items: np.ndarray, wanted: sparse.csr_array, tail: np.ndarray) -> dict[str, np.ndarray]:
    """For lists of `items` from the whole catalogue. `tail` flags the long-tail items."""
    found, n_wanted = hits(items, wanted), np.diff(wanted.indptr)
    in_tail = (items >= 0) & tail[items]
    values = {}
    for k in (10, 20):
        values[f"ndcg@{k}"] = ndcg(found, n_wanted, k)
        values[f"recall@{k}"] = found[:, :k].sum(1) / n_wanted
        values[f"hr@{k}"] = found[:, :k].any(1).astype(float)
        values[f"aplt@{k}"] = in_tail[:, :k].sum(1) / k
    return values


def sampled_ranking(items: np.ndarray, wanted: sparse.csr_array, tail: np.ndarray) -> dict[str, np.ndarray]:
    """For whole orderings of one positive and its negatives."""
    found, one = hits(items, wanted), np.ones(len(items), int)
    values = {"mrr": found @ (1 / np.arange(1, items.shape[1] + 1))}
    for k in (5, 10):
        values[f"hr@{k}"] = found[:, :k].sum(1).astype(float)
        values[f"ndcg@{k}"] = ndcg(found, one, k)
    return values | {"recall@10": values["hr@10"], "aplt@10": ((items >= 0) & tail[items])[:, :10].sum(1) / 10}
