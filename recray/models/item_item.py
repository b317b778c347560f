"""EASE (Steck, 2019), and the sparse model that takes its place on a large catalogue."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from recray.base.codec import record
from recray.base.errors import InputError
from recray.base.parallel import blocks
from recray.data.interactions import Interactions, Queries
from recray.kernels.heap import top_rows
from recray.models.baselines import BaselineInputs
from recray.models.filling import below_zero, fill_from_chart
from recray.models.popularity import Popularity
from recray.models.products import affinity, cooccurrence, dense_product, to_csr, top_product
from recray.models.scorer import BLOCK_CELLS, DenseScorer, Ranked, Rules, Scorer

# EASE inverts a matrix over the users or the items, whichever are fewer, and keeps that many rows of weights.
DENSE_ITEMS, DENSE_SIDE = 20_000, 8_000
RECENCY = 0.9
COSINE_REACH = 100
L2_SCALE = 40  # the default penalty, over the square root of a user's mean number of items
DENSE_ENOUGH = 0.02  # above this share of filled cells, a dense product is the faster


def neighbour_count(n_items: int) -> int:
    """How many neighbours an item keeps: fewer on a large catalogue, so that each matrix stays near 30 MB."""
    return min(int(np.clip(4e6 // n_items, 50, 400)), n_items)


@record
class Ease(DenseScorer):
    """The weights are `left @ right` less its diagonal, over the `known` items. No `left` means the identity.

    Args:
        left: Known items x users, if there are fewer users than items.
        right: The other factor, or the weights themselves.
        diagonal: Of their product.
        known: The items that have events.
        size: How many items there are.
        fade: An event's weight is this to the power of its steps back.
    """

    left: np.ndarray | None
    right: np.ndarray
    diagonal: np.ndarray
    known: np.ndarray
    size: int
    fade: float = 1.0

    @property
    def n_items(self) -> int:
        return self.size

    def _apply(self, weights: sparse.csr_array) -> np.ndarray:
        weights = weights[:, self.known]
        if self.left is None:
            scores = dense_product(weights, self.right)
        else:
            scores = dense_product(weights, self.left) @ self.right
        own = weights.tocoo()
        np.subtract.at(scores, (own.row, own.col), own.data * self.diagonal[own.col])
        return scores

    def dense(self, queries: Queries) -> np.ndarray:
        known_scores = self._apply(queries.decayed(self.size, self.fade))
        if len(self.known) == self.size:
            return known_scores
        scores = np.full((len(queries), self.size), -np.inf, np.float32)
        scores[:, self.known] = known_scores
        return scores

    def strongest(self, k: int) -> sparse.csr_array:
        """The k largest weights in each row."""
        identity, parts = sparse.eye_array(self.size, format="csr", dtype=np.float32), []
        for rows in blocks(self.size, BLOCK_CELLS // len(self.known)):
            at, values = top_rows(self._apply(identity[rows]), k)
            parts.append(Ranked(np.where(values > 1e-7, self.known[at], -1), values))
        return to_csr(Ranked.join(parts), self.size)


@record
class Neighbours(Scorer):
    """A sparse item-item model. Popular items fill a list that the neighbours leave short.

    Args:
        weights: Items x items.
        counts: Each item's events.
        fade: As for `Ease`.
    """

    weights: sparse.csr_array
    counts: np.ndarray
    fade: float = 1.0

    @property
    def n_items(self) -> int:
        return len(self.counts)

    @cached_property
    def _popular(self) -> Popularity:
        return Popularity(self.counts)

    def top(self, queries: Queries, k: int, rules: Rules) -> Ranked:
        k = min(k, self.n_items)
        found = top_product(queries.decayed(self.n_items, self.fade), self.weights, k, rules)
        return fill_from_chart(found, self._popular, queries, rules)

    def score(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        known = (items >= 0) & (items < self.n_items)
        past, at = queries.decayed(self.n_items, self.fade), np.where(known, items, 0)
        sums = affinity(past.indptr.astype(np.int64), past.indices, past.data[:, None], self.weights, None, at)[:, :, 0]
        return np.where(known, np.where(sums > 0, sums, below_zero(self._popular, at)), np.float32(-np.inf))

    def strongest(self, k: int) -> sparse.csr_array:
        """The largest weights in each row: all that it keeps, whatever `k`."""
        return self.weights


def _gram(rows: sparse.csr_array) -> np.ndarray:
    """`rows.T @ rows`, dense."""
    n_rows, width = rows.shape
    if rows.nnz < DENSE_ENOUGH * n_rows * width:
        return (rows.T @ rows).toarray(order="C")
    gram = np.zeros((width, width), np.float32)
    for part in blocks(n_rows, 4 * BLOCK_CELLS // width):
        dense = rows[part].toarray()
        gram += dense.T @ dense
    return gram


def _ridge_inverse(rows: sparse.csr_array, l2: float) -> np.ndarray:
    """The inverse of `rows.T @ rows + l2 I`."""
    from scipy.linalg import lapack  # slow to import, and not needed to serve

    gram = _gram(rows)
    gram[np.diag_indices(len(gram))] += l2
    factor, failed = lapack.spotrf(gram.T, overwrite_a=True)
    if failed:
        raise InputError(f"ranker.ease_l2={l2:g} is too small for this log: EASE's matrix can't be inverted.")
    triangle = lapack.spotri(factor, overwrite_c=True)[0].T
    inverse = np.ascontiguousarray(triangle + triangle.T)
    np.fill_diagonal(inverse, triangle.diagonal())
    return inverse


def _default_l2(pairs: sparse.csr_array) -> float:
    n_users = int(np.count_nonzero(np.diff(pairs.indptr)))
    return L2_SCALE * float(np.sqrt(max(pairs.nnz, 1) / max(n_users, 1)))


def ease_weights(pairs: sparse.csr_array, l2: float | None = None) -> np.ndarray:
    """EASE's items x items weights for users x items `pairs`. The penalty `l2` defaults to suit their density."""
    if not pairs.shape[1]:
        return np.zeros((0, 0), np.float32)
    weights = _ridge_inverse(pairs, l2 or _default_l2(pairs))
    weights /= -weights.diagonal().copy()
    np.fill_diagonal(weights, 0)
    return weights


def fit_item_item(events: Interactions, l2: float | None = None) -> Ease | Neighbours:
    """EASE on the `events` with the penalty `l2`, or cosine neighbours where its matrix would be too large."""
    known = np.flatnonzero(events.popularity)
    if len(known) > DENSE_ITEMS or min(len(known), events.n_users) > DENSE_SIDE:
        flat = np.ones(COSINE_REACH)
        return Neighbours(cooccurrence(events, flat, flat, 0.5, neighbour_count(events.n_items)), events.popularity)
    pairs = events.matrix[:, known]
    if events.n_users >= len(known):
        return Ease(None, ease_weights(pairs, l2), np.zeros(len(known), np.float32), known, events.n_items)
    # Woodbury: with M = X' (X X' + l2 I)^-1 X, the inverse is (I - M) / l2.
    by_item = pairs.T.tocsr()
    left, right = dense_product(by_item, _ridge_inverse(by_item, l2 or _default_l2(pairs))), pairs.toarray()
    own = np.einsum("iu,ui->i", left, right)
    return Ease(left, right / (1 - own), own / (1 - own), known, events.n_items)


def fit_ease(inputs: BaselineInputs) -> Ease | Neighbours:
    """The `ease` baseline."""
    return inputs.item_item()


def fit_recent_ease(inputs: BaselineInputs) -> Ease | Neighbours:
    """The `ease-recent` baseline, in which each event counts for less than the one after it."""
    return replace(inputs.item_item(), fade=RECENCY)
