"""Joins later events to those that a model holds, for one request or for good."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from recray.data.interactions import Interactions, incidence, offsets, row_ids
from recray.data.thinning import new_or_stronger
from recray.data.window import Window

OPTIONAL = ("types", "weights", "quantities", "baskets")


@dataclass(frozen=True)
class LaterEvents:
    """Events that come after training, read by the same rules.

    Attributes:
        user_ids: The users that the rows stand for, until they are `renumbered`.
        item_ids: Likewise the items.
        likes: The events that count.
        seen: Users x items: every pair, liked or not.
        dislikes: The events that take back a user's earlier likes of their item.
        timed: Whether the events came with times.
        anonymous: Whether they came as one list of items, with no user.
        guests: The events that have no user: each of their "users" is a basket.
        catalogue: What the events' own columns say of their items, by id.
    """

    user_ids: np.ndarray
    item_ids: np.ndarray
    likes: Interactions
    seen: sparse.csr_array
    dislikes: Interactions
    timed: bool
    anonymous: bool = False
    guests: LaterEvents | None = None
    catalogue: pd.DataFrame | None = None

    def emptied(self) -> LaterEvents:
        """With no events, and no ids."""
        nobody = self.renumbered(np.full(len(self.user_ids), -1), np.full(len(self.item_ids), -1), (0, 0))
        return replace(nobody, user_ids=self.user_ids[:0], item_ids=self.item_ids[:0], guests=None, catalogue=None)

    def renumbered(self, users: np.ndarray, items: np.ndarray, shape: tuple[int, int]) -> LaterEvents:
        """With new numbers for its `users` and `items`, of whom there are `shape`. Those with -1 are left out."""

        def moved(events: Interactions) -> Interactions:
            known = events.where((users[events.users] >= 0) & (items[events.items] >= 0))
            known = replace(known, items=items[known.items].astype(np.int32), n_items=shape[1])
            return in_rows(known, users[known.users], shape[0])

        rows, columns = users[row_ids(self.seen)], items[self.seen.indices]
        known = (rows >= 0) & (columns >= 0)
        seen = incidence(rows[known], columns[known], shape)
        return replace(self, likes=moved(self.likes), seen=seen, dislikes=moved(self.dislikes))

    def not_disliked(self, old: Interactions) -> Interactions:
        """The `old` events of the same users, without those that a later dislike takes back."""
        if not len(self.dislikes):
            return old
        times = self.dislikes.times if self.timed else np.iinfo(np.int64).max
        latest = pd.Series(times, pair_keys(self.dislikes)).groupby(level=0).max()
        places = latest.index.get_indexer(pair_keys(old))
        return old.where((places < 0) | (old.times >= latest.to_numpy()[places]))


@dataclass(frozen=True)
class Usual:
    """What stands in for the columns that later events lack.

    Attributes:
        like: The model's own events, whose columns later ones must have.
        now: The time of an event that has none; zero if the log had no times.
        kind: The type of an event that has none: the strongest.
        weight: That type's weight.
    """

    like: Interactions
    now: int
    kind: int
    weight: float

    @staticmethod
    def of(window: Window) -> Usual:
        """For the events of `window`."""
        events = window.events
        strongest = 0 if events.weights is None else int(events.weights.argmax())
        return Usual(
            like=events,
            now=int(events.times.max()) if window.end is None else window.end - 1,
            kind=0 if events.types is None else int(events.types[strongest]),
            weight=1.0 if events.weights is None else float(events.weights[strongest]),
        )

    @property
    def timed(self) -> bool:
        """Whether the model's log had times."""
        return self.now != 0

    def completed(self, events: Interactions, timed: bool) -> Interactions:
        """`events` with just the columns that the model's have. `timed` says whether their times are real."""
        times = events.times if timed and self.timed else np.full(len(events), self.now, np.int64)
        usual = {
            "types": np.full(len(events), self.kind),
            "weights": np.full(len(events), self.weight),
            "quantities": np.ones(len(events)),
            "baskets": np.unique(times, return_inverse=True)[1],
        }
        columns: dict[str, Any] = dict.fromkeys(OPTIONAL)
        for name in OPTIONAL:
            if (wanted := getattr(self.like, name)) is not None:
                given = getattr(events, name)
                columns[name] = (usual[name] if given is None else given).astype(wanted.dtype)
        return replace(events, times=times, **columns)


def read_later(given: Any, reading: dict[str, Any], *, key: str, seed: int) -> LaterEvents:
    """Reads the events `given` as the argument `key`, by a model's `reading` rules. The `seed` orders tied times."""
    from recray.data.later import read_events

    read = read_events(given, reading, key=key, seed=seed)
    dislikes = read.disliked[np.argsort(read.log.users[read.disliked], kind="stable")]
    guests = None
    if read.guests is not None:
        guests = _from_log(read.guests, np.argsort(read.guests.users, kind="stable"), dislikes[:0])
    anonymous = isinstance(given, list | tuple) and not any(isinstance(row, Mapping) for row in given)
    return replace(
        _from_log(read.log, read.standing, dislikes), anonymous=anonymous, guests=guests, catalogue=read.catalogue
    )


def _from_log(log: Any, likes: np.ndarray, dislikes: np.ndarray) -> LaterEvents:
    from recray.data.building import as_interactions

    return LaterEvents(
        user_ids=log.user_ids,
        item_ids=log.item_ids,
        likes=as_interactions(log, likes),
        seen=incidence(log.users, log.items, (len(log.user_ids), len(log.item_ids))),
        dislikes=as_interactions(log, dislikes),
        timed=log.times is not None,
    )


def pair_keys(events: Interactions) -> np.ndarray:
    """A number for each event's user and item."""
    return events.users.astype(np.int64) << 32 | events.items


def stacked(parts: list[Interactions]) -> Interactions:
    """The rows of `parts`, which have the same columns, one part after the other."""

    def column(name: str) -> np.ndarray:
        return np.concatenate([getattr(part, name) for part in parts])

    optional: dict[str, Any] = {name: column(name) for name in OPTIONAL if getattr(parts[0], name) is not None}
    return Interactions(
        indptr=offsets(column("lengths")),
        items=column("items"),
        ratings=column("ratings"),
        times=column("times"),
        n_items=max(part.n_items for part in parts),
        **optional,
    )


def in_rows(events: Interactions, rows: np.ndarray, n_rows: int) -> Interactions:
    """`events` moved to the `rows` given for each of them, out of `n_rows`, by time. Ties keep their order."""
    order = np.lexsort((events.times, rows))
    return events.take(order, offsets(np.bincount(rows, minlength=n_rows)))


def held_already(new: Interactions, old: Interactions, by_time: bool) -> np.ndarray:
    """Flags the `new` events that the same rows of `old` hold: of the same item, and at the same time if `by_time`.

    Each old event accounts for one new one, so a third purchase is new beside two old ones.
    """
    if not len(new) or not len(old):
        return np.zeros(len(new), bool)
    near = old.times >= new.times.min() if by_time else np.ones(len(old), bool)
    keys, n_old = pd.factorize(np.concatenate([pair_keys(old)[near], pair_keys(new)]))[0], int(near.sum())
    if by_time:
        times = pd.factorize(np.concatenate([old.times[near], new.times]))[0]
        keys = pd.factorize(keys * len(keys) + times)[0]
    old_counts, new_keys = np.bincount(keys[:n_old], minlength=len(keys)), keys[n_old:]
    order = np.argsort(new_keys, kind="stable")
    earlier_alike = np.empty(len(new), np.int64)
    earlier_alike[order] = np.arange(len(new)) - np.searchsorted(new_keys[order], new_keys[order])
    return earlier_alike < old_counts[new_keys]


def appended(old: Interactions, new: Interactions, repeats: bool) -> Interactions:
    """Each row of `old` with the same row of `new`. Unless `repeats` are kept, a pair counts once, as in training."""
    if new.baskets is not None and old.baskets is not None:
        numbers = new.baskets + np.int32(old.baskets.max(initial=-1) + 1)
        new = replace(new, baskets=np.where(new.baskets < 0, new.baskets, numbers))
    both, rows = stacked([old, new]), np.concatenate([old.users, new.users])
    order = np.lexsort((both.times, rows))
    both = both.take(order, offsets(np.bincount(rows, minlength=max(old.n_users, new.n_users))))
    return both if repeats else both.where((order < len(old)) | new_or_stronger(both))
