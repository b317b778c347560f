"""Events as integer arrays, and the histories that recommenders are asked about."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from recray.base.codec import record

TAIL_SHARE = 0.8
NEGLIGIBLE = 1e-6  # smaller weights become 0, since denormal numbers slow every product that they enter


def offsets(lengths: np.ndarray) -> np.ndarray:
    """Where each of some runs of these lengths starts, and then where the last one ends."""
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
    rarest_first = trained[np.argsort(popularity[trained], kind="stable")]
    tail[rarest_first[: int(TAIL_SHARE * len(trained))]] = True
    return tail


@record
class Interactions:
    """Events by user and time. Row u's are the slice `indptr[u]:indptr[u + 1]`, oldest first.

    A whole log has a row for every user. A `partition` has the rows of the users from `first_user` on.
    """

    indptr: np.ndarray
    items: np.ndarray  # int32
    ratings: np.ndarray  # float32; NaN where there is none
    times: np.ndarray  # int64 nanoseconds; all zero if the log has no times
    n_items: int
    types: np.ndarray | None = None  # int8: each event's kind, such as a view or a purchase, by its number
    weights: np.ndarray | None = None  # float32: its kind's weight
    quantities: np.ndarray | None = None  # float32
    baskets: np.ndarray | None = None  # int32: events of one user with one number were taken together
    first_user: int = 0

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
        """The number of rows."""
        return len(self.indptr) - 1

    @property
    def lengths(self) -> np.ndarray:
        """The number of events in each row."""
        return np.diff(self.indptr)

    @property
    def users(self) -> np.ndarray:
        """Each event's row."""
        return np.repeat(np.arange(self.n_users, dtype=np.int32), self.lengths)

    @property
    def steps_back(self) -> np.ndarray:
        """0 for each user's last event, 1 for the one before, and so on."""
        return np.repeat(self.indptr[1:], self.lengths) - 1 - np.arange(len(self))

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """Users x items: a one for each pair that has an event."""
        return incidence(self.users, self.items, (self.n_users, self.n_items))

    @cached_property
    def popularity(self) -> np.ndarray:
        """The number of events of each item."""
        return np.bincount(self.items, minlength=self.n_items)

    def take(self, places: np.ndarray | slice, indptr: np.ndarray, n_items: int | None = None) -> Interactions:
        """The events at `places` (numbers, flags or a slice), arranged in the rows that `indptr` describes."""

        def optional(column: np.ndarray | None) -> np.ndarray | None:
            return None if column is None else column[places]

        return Interactions(
            indptr=indptr,
            items=self.items[places],
            ratings=self.ratings[places],
            times=self.times[places],
            n_items=n_items or self.n_items,
            types=optional(self.types),
            weights=optional(self.weights),
            quantities=optional(self.quantities),
            baskets=optional(self.baskets),
        )

    def where(self, keep: np.ndarray, n_users: int | None = None, n_items: int | None = None) -> Interactions:
        """The events flagged in `keep`. `n_users` and `n_items` may narrow the ranges to those that the events use."""
        row_starts = self.indptr if n_users is None else self.indptr[: n_users + 1]
        return replace(self.take(keep, offsets(keep)[row_starts], n_items), first_user=self.first_user)

    def partition(self, first: int, end: int) -> Interactions:
        """The rows from `first` up to `end`, sharing this one's memory."""
        row_starts = self.indptr[first : end + 1]
        events = self.take(slice(row_starts[0], row_starts[-1]), row_starts - row_starts[0])
        return replace(events, first_user=self.first_user + first)

    def basket_starts(self) -> np.ndarray:
        """Flags the events before which a history can be cut without dividing a basket or a tied time."""
        places, users = np.arange(len(self)), self.users
        starts = np.ones(len(self), bool)
        if self.times.any():
            starts[1:] = (np.diff(self.times) != 0) | (np.diff(users) != 0)
        if self.baskets is not None and len(self):
            in_basket = np.flatnonzero(self.baskets >= 0)
            keys = users[in_basket].astype(np.int64) << 32 | self.baskets[in_basket]
            basket_of = np.unique(keys, return_inverse=True)[1]
            last_places = np.zeros(len(in_basket), np.int64)
            np.maximum.at(last_places, basket_of, in_basket)
            reach = places.copy()  # of each event: the place at which its basket ends
            reach[in_basket] = last_places[basket_of]
            starts[1:] &= np.maximum.accumulate(reach)[:-1] < places[1:]
        return starts

    def queries(self, users: np.ndarray) -> Queries:
        """The whole histories of `users`."""
        rows = users - self.first_user
        return Queries(self, users, self.indptr[rows], self.indptr[rows + 1])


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
        """With only the newest `count` events of each history."""
        return replace(self, starts=np.maximum(self.starts, self.ends - count))

    def histories(self, n_items: int) -> Interactions:
        """One row for each query, without the items that a fit of `n_items` has never heard of."""
        found = self.events.take(spans(self.starts, self.ends), offsets(self.ends - self.starts), n_items)
        return found if self.events.n_items <= n_items else found.where(found.items < n_items)

    def decayed(self, n_items: int, rate: float = 1.0) -> sparse.csr_array:
        """Queries x items: each event weighs `rate` to the power of its steps back."""
        past = self.histories(n_items)
        weights = np.float32(rate) ** past.steps_back.astype(np.float32)
        weights[weights < NEGLIGIBLE] = 0
        return sparse.csr_array((weights, past.items, past.indptr.astype(np.int32)), shape=(len(self), n_items))
