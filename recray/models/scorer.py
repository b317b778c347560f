"""What every recommender can do: score given items, and find the best ones, in bounded memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy import sparse

from recray.base.codec import record
from recray.base.parallel import blocks
from recray.data.interactions import Queries, row_ids
from recray.kernels.heap import top_rows

BLOCK_CELLS = 2**22  # scores held at a time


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

    def on(self, device: torch.device) -> Self:
        """A scorer that computes on `device`, if this kind can. Only whoever has booked a GPU may name it."""
        return self

    @property
    def n_items(self) -> int:
        raise NotImplementedError

    def top(self, queries: Queries, k: int, rules: Rules) -> Ranked:
        """The `min(k, n_items)` best items for each query."""
        raise NotImplementedError

    def score(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        """Scores for queries x given items. An item that can't be scored gets minus infinity."""
        raise NotImplementedError


class DenseScorer(Scorer):
    """A model that scores the whole catalogue for a block of queries."""

    def dense(self, queries: Queries) -> torch.Tensor:
        """Queries x items. The caller may overwrite it."""
        raise NotImplementedError

    def _blocks(self, queries: Queries) -> Iterator[slice]:
        return blocks(len(queries), max(BLOCK_CELLS // self.n_items, 64))

    def top(self, queries: Queries, k: int, rules: Rules) -> Ranked:
        parts, rules = [], rules.within(self.n_items)
        for rows in self._blocks(queries):
            scores = self.dense(queries[rows])
            if (banned := rules[rows].banned) is not None:
                cells = row_ids(banned).astype(np.int64) * self.n_items + banned.indices
                scores.view(-1)[torch.from_numpy(cells).to(scores.device)] = -torch.inf
            if rules.allowed is not None:
                scores.masked_fill_(torch.from_numpy(~rules.allowed).to(scores.device), -torch.inf)
            parts.append(Ranked(*top_rows(scores, k)))
        return Ranked.join(parts)

    def score(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        known = (items >= 0) & (items < self.n_items)
        at = np.where(known, items, 0)
        parts = [self._at(queries[rows], at[rows]) for rows in self._blocks(queries)]
        return np.where(known, np.concatenate(parts), np.float32(-np.inf))

    def _at(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        return np.take_along_axis(self.dense(queries).cpu().numpy(), items, 1)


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

    def on(self, device: torch.device) -> Self:
        placed = replace(self)
        placed.__dict__["_on_device"] = tuple(part.to(device) for part in self._on_device)
        return placed

    @cached_property
    def _on_device(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The items' vectors, and what is added to their scores. They are on the CPU unless `on` has moved them."""
        floor = np.where(self.trained, 0, -np.inf).astype(np.float32)
        return torch.from_numpy(self.item_vectors), torch.from_numpy(floor)

    def dense(self, queries: Queries) -> torch.Tensor:
        items, floor = self._on_device
        return torch.addmm(floor, torch.from_numpy(self.query_vectors(queries)).to(items.device), items.T)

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
