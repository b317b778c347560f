"""EASE (Steck, 2019), and the sparse model that takes its place on a large catalogue."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from scipy import sparse

from recray.base.codec import record
from recray.base.parallel import blocks
from recray.data.interactions import Interactions, Queries
from recray.kernels.heap import top_rows
from recray.models.baselines import BaselineInputs
from recray.models.filling import fill
from recray.models.popularity import Popularity
from recray.models.products import affinity, cooccurrence, to_csr, top_product
from recray.models.scorer import BLOCK_CELLS, DenseScorer, Ranked, Rules, Scorer

# EASE inverts a matrix over the users or the items, whichever are fewer, and keeps that many rows of weights.
DENSE_ITEMS, DENSE_SIDE = 20_000, 8_000
RECENCY = 0.9
COSINE_REACH = 100


def neighbour_count(n_items: int) -> int:
    """How many neighbours an item keeps: fewer on a large catalogue, so that each matrix stays near 30 MB."""
    return min(int(np.clip(4e6 // n_items, 50, 400)), n_items)


def product(left: sparse.csr_array, right: np.ndarray) -> torch.Tensor:
    indptr, indices = (torch.from_numpy(part).long() for part in (left.indptr, left.indices))
    weights = torch.from_numpy(left.data).float()
    return torch.nn.functional.embedding_bag(
        indices, torch.from_numpy(right), indptr, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


@record
class Ease(DenseScorer):
    """The weights are `left @ right` less its diagonal, over the `known` items. No `left` means the identity."""

    left: np.ndarray | None
    right: np.ndarray
    diagonal: np.ndarray
    known: np.ndarray
    size: int
    fade: float = 1.0

    @property
    def n_items(self) -> int:
        return self.size

    def _apply(self, weights: sparse.csr_array) -> torch.Tensor:
        weights = weights[:, self.known]
        left = self.left
        scores = product(weights, self.right) if left is None else product(weights, left) @ torch.from_numpy(self.right)
        own = weights.tocoo()
        np.subtract.at(scores.numpy(), (own.row, own.col), own.data * self.diagonal[own.col])
        return scores

    def dense(self, queries: Queries) -> torch.Tensor:
        scores = torch.full((len(queries), self.size), -torch.inf)
        return scores.index_copy_(1, torch.from_numpy(self.known), self._apply(queries.decayed(self.size, self.fade)))

    def strongest(self, k: int) -> sparse.csr_array:
        """The k largest weights in each row."""
        identity, parts = sparse.eye_array(self.size, format="csr", dtype=np.float32), []
        for rows in blocks(self.size, BLOCK_CELLS // len(self.known)):
            at, values = top_rows(self._apply(identity[rows]), k)
            parts.append(Ranked(np.where(values > 1e-7, self.known[at], -1), values))
        return to_csr(Ranked.join(parts), self.size)


@record
class Neighbours(Scorer):
    """A sparse item-item model. Popular items fill a list that the neighbours leave short."""

    weights: sparse.csr_array
    counts: np.ndarray
    fade: float = 1.0

    @property
    def n_items(self) -> int:
        return len(self.counts)

    @cached_property
    def _popular(self) -> Popularity:
        return Popularity(self.counts)

    @cached_property
    def _floor(self) -> np.ndarray:
        return (-1 / (1 + self.counts)).astype(np.float32)

    def top(self, queries: Queries, k: int, rules: Rules) -> Ranked:
        k = min(k, self.n_items)
        found = top_product(queries.decayed(self.n_items, self.fade), self.weights, k, rules)
        linked = found.items >= 0
        fill(found, self._popular, queries, rules, self.n_items)
        filled = ~linked & (found.items >= 0)
        found.scores[filled] = self._floor[found.items[filled]]
        return found

    def score(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        known = (items >= 0) & (items < self.n_items)
        past, at = queries.decayed(self.n_items, self.fade), np.where(known, items, 0)
        sums = affinity(past.indptr.astype(np.int64), past.indices, past.data[:, None], self.weights, None, at)[:, :, 0]
        return np.where(known, np.where(sums > 0, sums, self._floor[at]), np.float32(-np.inf))

    def strongest(self, k: int) -> sparse.csr_array:
        return self.weights


def fit_item_item(events: Interactions, l2: float | None = None) -> Ease | Neighbours:
    known = np.flatnonzero(events.popularity)
    if len(known) > DENSE_ITEMS or min(len(known), events.n_users) > DENSE_SIDE:
        flat = np.ones(COSINE_REACH)
        return Neighbours(cooccurrence(events, flat, flat, 0.5, neighbour_count(events.n_items)), events.popularity)
    pairs = events.matrix[:, known]
    l2 = l2 or 40 * float(np.sqrt(pairs.nnz / events.n_users))
    by_user = events.n_users < len(known)
    gram = torch.from_numpy((pairs @ pairs.T if by_user else pairs.T @ pairs).toarray(order="C"))
    gram.diagonal().add_(l2)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram)).T.contiguous().numpy()
    if not by_user:
        inverse /= -inverse.diagonal().copy()
        return Ease(None, inverse, inverse.diagonal().copy(), known, events.n_items)
    # Woodbury: with M = X' (X X' + l2 I)^-1 X, the inverse is (I - M) / l2.
    left, right = product(pairs.T.tocsr(), inverse).numpy(), pairs.toarray()
    own = np.einsum("iu,ui->i", left, right)
    return Ease(left, right / (1 - own), own / (1 - own), known, events.n_items)


def fit_ease(inputs: BaselineInputs) -> Ease | Neighbours:
    """The `ease` baseline."""
    return inputs.item_item()


def fit_recent_ease(inputs: BaselineInputs) -> Ease | Neighbours:
    """The `ease-recent` baseline, in which each event counts for less than the one after it."""
    return replace(inputs.item_item(), fade=RECENCY)
