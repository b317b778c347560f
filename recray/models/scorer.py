"""What every recommender can do: score given items, and find the best ones, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from recray.base.codec import record
from recray.base.parallel import blocks
from recray.data.interactions import Queries, row_ids
from recray.kernels.heap import top_rows

if TYPE_CHECKING:
    import torch

BLOCK_CELLS = 2**22  # scores held at a time
FEWEST_QUERIES = 64  # in a block, so that each item's vector is read once for many


def query_blocks(n_queries: int, n_items: int) -> Iterator[slice]:
    """Blocks of queries whose scores for all the items fit in memory."""
    return blocks(n_queries, max(BLOCK_CELLS // max(n_items, 1), FEWEST_QUERIES))


@record
class Ranked:
    """Queries x places, best first. Places that could not be filled hold item -1."""

    items: np.ndarray
    scores: np.ndarray

    def __getitem__(self, rows: slice | np.ndarray) -> Ranked:
        return Ranked(self.items[rows], self.scores[rows])

    def put(self, rows: np.ndarray, lists: Ranked) -> None:
        """Writes `lists`, which may be shorter, over the heads of the given rows."""
        width = lists.items.shape[1]
        self.items[rows, :width], self.scores[rows, :width] = lists.items, lists.scores

    @staticmethod
    def best(items: np.ndarray, scores: np.ndarray, k: int) -> Ranked:
        """The `k` best of each row's items. Of equal scores, the earlier comes first."""
        scores = np.where(items >= 0, scores, -np.inf).astype(np.float32)
        order = np.argsort(-scores, axis=1, kind="stable")[:, :k]
        return Ranked(np.take_along_axis(items, order, 1), np.take_along_axis(scores, order, 1))

    @staticmethod
    def join(parts: list[Ranked]) -> Ranked:
        """One block of lists below another."""
        return Ranked(np.concatenate([part.items for part in parts]), np.concatenate([part.scores for part in parts]))


@dataclass(frozen=True)
class Rules:
    """What may be recommended."""

    banned: sparse.csr_array | None = None  # queries x items
    allowed: np.ndarray | None = None  # a flag for each item

    @staticmethod
    def unseen(queries: Queries, repeats: bool = False) -> Rules:
        """Bans each history's own items, unless `repeats` allows them."""
        return Rules(None if repeats else queries.decayed(queries.events.n_items))

    def __getitem__(self, rows: slice | np.ndarray) -> Rules:
        if self.banned is None:
            return self
        count = self.banned.shape[0]
        whole = isinstance(rows, slice) and rows.indices(count) == (0, count, 1)
        return self if whole else Rules(self.banned[rows], self.allowed)

    def within(self, n_items: int) -> Rules:
        """The same rules for a model that knows only the first `n_items` items."""
        banned = self.banned
        if banned is not None and banned.shape[1] > n_items:
            banned = banned[:, :n_items]
        return Rules(banned, None if self.allowed is None else self.allowed[:n_items])


class Scorer:
    """A fitted model. It sees histories and items as numbers."""

    @property
    def vectors(self) -> np.ndarray | None:
        """Items x width, if the model has a vector for each item."""
        return None

    def on(self, device: torch.device) -> Scorer:
        """A scorer that computes on `device`, if this kind can. Only whoever has booked a GPU may name it."""
        return self

    @property
    def n_items(self) -> int:
        """How many items it knows. They are the first so many."""
        raise NotImplementedError

    def top(self, queries: Queries, k: int, rules: Rules) -> Ranked:
        """The `min(k, n_items)` best items for each query."""
        raise NotImplementedError

    def score(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        """Scores for queries x given items. An item that can't be scored gets minus infinity."""
        raise NotImplementedError


class DenseScorer(Scorer):
    """A model that scores the whole catalogue for a block of queries."""

    def dense(self, queries: Queries) -> np.ndarray:
        """Queries x items. The caller may overwrite it."""
        raise NotImplementedError

    def _blocks(self, queries: Queries) -> Iterator[slice]:
        return query_blocks(len(queries), self.n_items)

    def top(self, queries: Queries, k: int, rules: Rules) -> Ranked:
        parts, rules = [], rules.within(self.n_items)
        for rows in self._blocks(queries):
            scores = self.dense(queries[rows])
            if (banned := rules[rows].banned) is not None:
                scores[row_ids(banned), banned.indices] = -np.inf
            if rules.allowed is not None:
                np.copyto(scores, -np.inf, where=~rules.allowed)
            parts.append(Ranked(*top_rows(scores, k)))
        return Ranked.join(parts)

    def score(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        known = (items >= 0) & (items < self.n_items)
        at = np.where(known, items, 0)
        parts = [self._at(queries[rows], at[rows]) for rows in self._blocks(queries)]
        return np.where(known, np.concatenate(parts), np.float32(-np.inf))

    def _at(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        return np.take_along_axis(self.dense(queries), items, 1)


@record
class VectorScorer(DenseScorer):
    """Scores are inner products of a query's vector with the items'."""

    item_vectors: np.ndarray
    trained: np.ndarray  # a flag for each item that had events

    def query_vectors(self, queries: Queries) -> np.ndarray:
        """Queries x width."""
        raise NotImplementedError

    @property
    def vectors(self) -> np.ndarray:
        return self.item_vectors

    @property
    def n_items(self) -> int:
        return len(self.item_vectors)

    def on(self, device: torch.device) -> Scorer:
        if str(device) == "cpu":
            return self
        from recray.models.on_device import VectorsOnDevice  # loads torch

        return VectorsOnDevice(self, device)

    @cached_property
    def _floor(self) -> np.ndarray | None:
        """What is added to the items' scores, if some have no events."""
        return None if self.trained.all() else np.where(self.trained, 0, -np.inf).astype(np.float32)

    def dense(self, queries: Queries) -> np.ndarray:
        scores = self.query_vectors(queries) @ self.item_vectors.T
        if self._floor is not None:
            scores += self._floor
        return scores

    def _at(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        scores = np.einsum("qd,qcd->qc", self.query_vectors(queries), self.item_vectors[items])
        return np.where(self.trained[items], scores, np.float32(-np.inf))


@record
class Embeddings(VectorScorer):
    """A trained graph model. A new user's vector is the mean of their items' vectors."""

    user_vectors: np.ndarray

    def query_vectors(self, queries: Queries) -> np.ndarray:
        new = (queries.users < 0) | (queries.users >= len(self.user_vectors))
        vectors = self.user_vectors[np.where(new, 0, queries.users)]
        if new.any():
            past = queries[new].decayed(self.n_items)
            vectors[new] = past @ self.item_vectors / np.maximum(past.sum(1), 1)[:, None]
        return vectors
