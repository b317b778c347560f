"""Turns the caller's ids, histories and baskets into queries, by the rules that training chose."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from recray.base.errors import InputError
from recray.data.id_lists import FoundIds, find_ids
from recray.data.ids import match_ids
from recray.data.interactions import Interactions, Queries, incidence, row_ids, spans
from recray.serving.events import LaterEvents, Usual, appended, held_already, pair_keys, read_later, stacked
from recray.serving.saved import SavedModel

BASKET_USER = "basket"  # whom an anonymous basket's rows are for
OUTGROWN = 1.25  # a history that has grown by this factor says more than the vector that was trained on it


@dataclass(frozen=True)
class Asked:
    """Those who want a list.

    Attributes:
        names: Their ids.
        queries: Their histories.
        known: Each one's number in the model, or -1.
        also_seen: Names x items: what they have seen, besides what the model holds.
        baskets: Names x items: what must not be recommended, even where seen items may be.
    """

    names: np.ndarray
    queries: Queries
    known: np.ndarray
    also_seen: sparse.csr_array | None = None
    baskets: sparse.csr_array | None = None

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: slice) -> Asked:
        if rows.indices(len(self)) == (0, len(self), 1):
            return self
        also_seen, baskets = (None if part is None else part[rows] for part in (self.also_seen, self.baskets))
        return Asked(self.names[rows], self.queries[rows], self.known[rows], also_seen, baskets)

    @property
    def no_history(self) -> np.ndarray:
        """Flags those of whom nothing is known."""
        return np.asarray(self.queries.starts == self.queries.ends)

    @staticmethod
    def join(parts: list[Asked], n_items: int) -> Asked:
        """The rows of all `parts`, for a model of `n_items`."""
        if len(parts) == 1:
            return parts[0]

        def matrix(name: str) -> sparse.csr_array | None:
            given = [getattr(part, name) for part in parts]
            if all(rows is None for rows in given):
                return None
            blanks = (sparse.csr_array((len(part), n_items), dtype=np.float32) for part in parts)
            filled = [blank if rows is None else rows for rows, blank in zip(given, blanks, strict=True)]
            return sparse.vstack(filled, format="csr")

        queries = [part.queries for part in parts]
        events, users = queries[0].events, np.concatenate([some.users for some in queries])
        if all(some.events is events for some in queries):
            starts, ends = (np.concatenate([getattr(some, end) for some in queries]) for end in ("starts", "ends"))
        else:
            events = stacked([some.histories(n_items) for some in queries])
            starts, ends = events.indptr[:-1], events.indptr[1:]
        return Asked(
            names=np.concatenate([part.names for part in parts]),
            queries=Queries(events, users, starts, ends),
            known=np.concatenate([part.known for part in parts]),
            also_seen=matrix("also_seen"),
            baskets=matrix("baskets"),
        )


class Reader:
    """Reads what a caller gives, in the terms of the `saved` model.

    Its methods add to `notes` what the caller should be told. Unless it is `lenient`, as a server is with its
    visitors, it refuses users and histories of which nothing is known.
    """

    def __init__(self, saved: SavedModel, lenient: bool = False) -> None:
        self.saved, self.lenient = saved, lenient
        self.users, self.items = (pd.Index(ids, dtype=object) for ids in (saved.window.user_ids, saved.window.item_ids))

    @cached_property
    def usual(self) -> Usual:
        """What stands in for the columns that later events lack."""
        return Usual.of(self.saved.window)

    def ids(self, given: Any, key: str, role: Literal["user", "item"], notes: list[str], needed: bool) -> FoundIds:
        """The ids `given` as the argument `key`. If one is `needed`, a list of which none is known is refused."""
        found = find_ids(given, self.users if role == "user" else self.items, key=key, role=role, reading=self.reading)
        from_file = isinstance(given, os.PathLike)
        if needed or (not self.lenient and (from_file or len(found.ids) > 1)):
            found.require_match()
        if from_file or found.matched < len(found.ids):
            notes.append(found.sentence())
        return found

    @property
    def reading(self) -> dict[str, Any]:
        """The rules by which the log was read."""
        return self.saved.reading

    def ask(
        self,
        notes: list[str],
        *,
        users: Any = None,
        history: Any = None,
        events: Any = None,
        basket: Any = None,
        keep_seen: bool = False,
    ) -> Asked:
        """Who wants a list. The arguments are those of `LoadedModel.recommend`; with none, it is every user."""
        if history is not None:
            if users is not None or events is not None or basket is not None:
                raise InputError(
                    "history: it stands alone. To add to a user's own, give users with events or a basket."
                )
            return self._with_histories(history, notes, keep_seen)
        asked = None
        if users is not None:
            found = self.ids(users, "users", "user", notes, needed=False)
            asked = self._as_stored(np.array(found.ids, object), found.numbers)
        if events is not None:
            asked = self._with_events(asked, events, notes)
        if basket is not None:
            asked = self._with_basket(asked, basket, notes)
        return self.stored(np.arange(len(self.users))) if asked is None else asked

    def stored(self, users: np.ndarray) -> Asked:
        """The known `users` of these numbers, with their stored histories."""
        return self._as_stored(self.saved.window.user_ids[users], users)

    def banned(self, asked: Asked, filter_seen: bool) -> sparse.csr_array | None:
        """Names x items: their baskets, and all that they have seen if `filter_seen`."""
        if not filter_seen:
            return asked.baskets
        events, dropped = self.saved.window.events, self.saved.dropped
        pairs = [
            _pairs_of_rows(events.indptr, events.items, asked.known),
            _pairs_of_rows(dropped.indptr, dropped.indices, asked.known),
            *((row_ids(more), more.indices) for more in (asked.also_seen, asked.baskets) if more is not None),
        ]
        rows, items = map(np.concatenate, zip(*pairs, strict=True))
        return incidence(rows, items, (len(asked), len(self.items)))

    def _as_stored(self, names: np.ndarray, users: np.ndarray) -> Asked:
        events = self.saved.window.events
        names = np.where(users >= 0, self.saved.window.user_ids[users], names)  # as the log spells them
        return Asked(names, Queries(events, users, *_bounds(events.indptr, users)), users)

    def _read(self, given: Any, key: str, notes: list[str]) -> tuple[LaterEvents, np.ndarray]:
        """The events, and the number of each of their items in the model."""
        later = read_later(given, self.reading, key=key, seed=self.saved.seed)
        numbers = match_ids(later.item_ids, self.items)
        matched, from_file = int((numbers >= 0).sum()), isinstance(given, str | os.PathLike)
        if len(numbers) and not matched and not self.lenient and (from_file or len(numbers) > 1):
            raise InputError(
                f"{key}: none of its {len(numbers):,} items, such as {later.item_ids[0]!r}, is known to the model, "
                f"whose items look like {self.items[0]!r}."
            )
        if from_file or matched < len(numbers):
            notes.append(f"{key}: {matched:,} of {len(numbers):,} items matched.")
        return later, numbers

    def _placed(self, later: LaterEvents, rows: np.ndarray, items: np.ndarray, count: int) -> LaterEvents:
        placed = later.renumbered(rows, items, (count, len(self.items)))
        return replace(placed, likes=self.usual.completed(placed.likes, later.timed))

    def _extended(self, asked: Asked, old: Interactions, new: Interactions, seen: sparse.csr_array) -> Asked:
        past = appended(old, new, self.saved.recommender.repeats)
        also_seen = seen if asked.also_seen is None else asked.also_seen + seen
        users = asked.queries.users
        if self.saved.recommender.ranking is None:  # a lone graph model would go by the trained vector alone
            users = np.where(past.lengths > OUTGROWN * old.lengths, -1, users)
        queries = Queries(past, users, past.indptr[:-1], past.indptr[1:])
        return replace(asked, queries=queries, also_seen=also_seen)

    def _with_histories(self, given: Any, notes: list[str], keep_seen: bool) -> Asked:
        """A history that holds all of a known user's events is theirs, continued. Any other is a new user's."""
        later, items = self._read(given, "history", notes)
        if not len(later.user_ids):
            raise InputError("history: it holds no events.")
        asked, count = self._as_stored(later.user_ids, match_ids(later.user_ids, self.users)), len(later.user_ids)
        later = self._placed(later, np.arange(count), items, count)
        old, new = asked.queries.histories(len(self.items)), later.likes
        held, dropped = held_already(new, old, by_time=later.timed and self.usual.timed), self.saved.dropped
        continued = (asked.known >= 0) & (np.bincount(new.users[held], minlength=count) == old.lengths)
        dropped_users, dropped_items = _pairs_of_rows(dropped.indptr, dropped.indices, asked.known)
        left_out = np.isin(pair_keys(new), dropped_users << 32 | dropped_items)  # by training's rules
        new = new.where(~(continued[new.users] & (held | left_out)))
        asked = replace(asked, queries=replace(asked.queries, users=np.where(continued, asked.known, -1)))
        bare = not later.timed and (self.usual.timed or isinstance(given, Mapping | list | tuple))
        if bare and not keep_seen:  # a stranger's items, with no times, are a basket
            asked = replace(asked, baskets=_only_rows(later.seen, asked.known < 0))
        return self._extended(asked, old.where(continued[old.users]), new, later.seen)

    def _with_events(self, asked: Asked | None, given: Any, notes: list[str]) -> Asked:
        later, items = self._read(given, "events", notes)
        if asked is not None and not later.seen.nnz:
            return asked
        if asked is None:
            asked = self._as_stored(later.user_ids, match_ids(later.user_ids, self.users))
        if later.anonymous and len(asked) == 1:
            rows = np.zeros(len(later.user_ids), int)
        else:
            rows = match_ids(later.user_ids, pd.Index(asked.names, dtype=object))
        if len(rows) and (rows < 0).all():
            raise InputError(f"events: none is of the users asked for. One is of {later.user_ids[0]!r}.")
        later = self._placed(later, rows, items, len(asked))
        old, new = later.not_disliked(asked.queries.histories(len(self.items))), later.likes
        if later.timed and self.usual.timed:
            new = new.where(~held_already(new, old, by_time=True))
        return self._extended(asked, old, new, later.seen)

    def _with_basket(self, asked: Asked | None, given: Any, notes: list[str]) -> Asked:
        if asked is None:
            asked = self._as_stored(np.array([BASKET_USER], object), np.array([-1]))
        if len(asked) != 1:
            raise InputError("basket: it goes with one user, or with none.")
        numbers = self.ids(given, "basket", "item", notes, needed=False).numbers
        items = numbers[numbers >= 0]
        new = self.usual.completed(Interactions.of_pairs(np.zeros(len(items), int), items, 1, len(self.items)), False)
        return replace(
            self._extended(asked, asked.queries.histories(len(self.items)), new, new.matrix), baskets=new.matrix
        )


def _bounds(indptr: np.ndarray, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each user's row starts and ends. That of -1 is empty."""
    return np.where(users >= 0, indptr[users], 0), np.where(users >= 0, indptr[users + 1], 0)


def _pairs_of_rows(indptr: np.ndarray, items: np.ndarray, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each item in the rows of `users`: its user's place among them, and the item."""
    starts, ends = _bounds(indptr, users)
    return np.repeat(np.arange(len(users)), ends - starts), items[spans(starts, ends)]


def _only_rows(matrix: sparse.csr_array, keep: np.ndarray) -> sparse.csr_array:
    rows = row_ids(matrix)
    return incidence(rows[keep[rows]], matrix.indices[keep[rows]], matrix.shape)
