"""Events as integer arrays, and the histories that recommenders are asked about."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from recray.base.codec import record


def offsets(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def spans(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The ranges [start, end), joined."""
    lengths = ends - starts
    return np.repeat(starts - offsets(lengths)[:-1], lengths) + np.arange(lengths.sum())


def incidence(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """Ones at the given pairs, however often each occurs."""
    pairs = rows.astype(np.int32, copy=False), columns.astype(np.int32, copy=False)
    matrix = sparse.csr_array((np.ones(len(rows), np.float32), pairs), shape=shape)
    matrix.data[:] = 1
    return matrix


def row_ids(matrix: sparse.csr_array) -> np.ndarray:
    """The row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0], dtype=np.int32), np.diff(matrix.indptr))


def long_tail(popularity: np.ndarray) -> np.ndarray:
    """Flags the least popular 80% of the items that have events."""
    trained = np.flatnonzero(popularity)
    tail = np.zeros(len(popularity), bool)
    tail[trained[np.argsort(popularity[trained], kind="stable")[: int(0.8 * len(trained))]]] = True
    return tail


@record
class Interactions:
    """User u's events are the slice `indptr[u]:indptr[u + 1]`, oldest first."""

    indptr: np.ndarray
    items: np.ndarray  # int32
    ratings: np.ndarray  # float32; NaN where there is none
    times: np.ndarray  # int64 nanoseconds; all zero if the log has no times
    n_items: int
    types: np.ndarray | None = None  # int8: each event's kind, such as a view or a purchase, by its number
    weights: np.ndarray | None = None  # float32: its kind's weight
    quantities: np.ndarray | None = None  # float32
    baskets: np.ndarray | None = None  # int32: events of one user with one number were taken together

    @staticmethod
    def of_pairs(users: np.ndarray, items: np.ndarray, n_users: int, n_items: int) -> Interactions:
        """Events with no ratings or times, in the given order within each user."""
        ordered = items[np.argsort(users, kind="stable")].astype(np.int32)
        indptr = offsets(np.bincount(users, minlength=n_users))
        return Interactions(
            indptr, ordered, np.full(len(users), np.nan, np.float32), np.zeros(len(users), np.int64), n_items
        )

    def __len__(self) -> int:
        return len(self.items)

    @property
    def n_users(self) -> int:
        return len(self.indptr) - 1

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.indptr)

    @property
    def users(self) -> np.ndarray:
        return np.repeat(np.arange(self.n_users, dtype=np.int32), self.lengths)

    @property
    def steps_back(self) -> np.ndarray:
        """0 for each user's last event, 1 for the one before, and so on."""
        return np.repeat(self.indptr[1:], self.lengths) - 1 - np.arange(len(self))

    @cached_property
    def matrix(self) -> sparse.csr_array:
        return incidence(self.users, self.items, (self.n_users, self.n_items))

    @cached_property
    def popularity(self) -> np.ndarray:
        return np.bincount(self.items, minlength=self.n_items)

    def where(self, keep: np.ndarray, n_users: int | None = None, n_items: int | None = None) -> Interactions:
        indptr = offsets(keep)[self.indptr[: (self.n_users if n_users is None else n_users) + 1]]
        return Interactions(indptr, self.items[keep], self.ratings[keep], self.times[keep], n_items or self.n_items)

    def queries(self, users: np.ndarray) -> Queries:
        return Queries(self, users, self.indptr[users], self.indptr[users + 1])


@dataclass(frozen=True)
class Queries:
    """Histories to recommend for: query q knows `events[starts[q]:ends[q]]` and nothing later."""

    events: Interactions
    users: np.ndarray  # -1 for a user whom no fit has seen
    starts: np.ndarray
    ends: np.ndarray

    def __len__(self) -> int:
        return len(self.users)

    def __getitem__(self, rows: slice | np.ndarray) -> Queries:
        return Queries(self.events, self.users[rows], self.starts[rows], self.ends[rows])

    def latest(self, count: int) -> Queries:
        return replace(self, starts=np.maximum(self.starts, self.ends - count))

    def histories(self, n_items: int) -> Interactions:
        """One row for each query, without the items that a fit of `n_items` has never heard of."""
        at, events = spans(self.starts, self.ends), self.events
        found = Interactions(
            offsets(self.ends - self.starts), events.items[at], events.ratings[at], events.times[at], n_items
        )
        return found if events.n_items <= n_items else found.where(found.items < n_items)

    def decayed(self, n_items: int, rate: float = 1.0) -> sparse.csr_array:
        """Queries x items: each event weighs `rate` to the power of its steps back."""
        past = self.histories(n_items)
        weights = np.float32(rate) ** past.steps_back.astype(np.float32)
        weights[weights < 1e-6] = 0  # denormal numbers slow every product that they enter
        return sparse.csr_array((weights, past.items, past.indptr.astype(np.int32)), shape=(len(self), n_items))
