"""The log as numbers, divided into parts, and the windows of it that the fits see.

The vocabularies grow part by part, as they would have in life. So each window's ids are the first of
both ranges, and nothing about a later part (not even how many ids it adds) shows in an earlier one.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from recray.base.codec import record
from recray.base.errors import InputError
from recray.data.attributes import first_rows
from recray.data.interactions import Interactions, incidence
from recray.data.splits import TEST, TRAIN, VALID, Split
from recray.data.values import NO_TIME
from recray.data.vocabulary import Vocabulary
from recray.data.window import Attributes, Window

if TYPE_CHECKING:
    from recray.data.readers import Log

__all__ = ["TEST", "TRAIN", "VALID", "Dataset", "Tags"]


@record
class Tags:
    """Words that users wrote on items: one entry for each use."""

    items: np.ndarray
    words: np.ndarray
    users: np.ndarray  # -1 for an author who is not in the log
    times: np.ndarray


@record
class Dataset:
    """A job's data, numbered and split. `recray.data.building.load_dataset` makes one."""

    events: Interactions
    split: Split
    parts: np.ndarray  # each event's
    withdrawn: np.ndarray | None  # when each event was taken back; only a split by time keeps such events
    repeats: bool  # whether an item that a user has had may be recommended again
    given_test: Interactions | None
    guests: Interactions | None
    guest_parts: np.ndarray | None
    user_ids: np.ndarray
    item_ids: np.ndarray
    sizes: list[list[int]]  # the users and items known up to each part
    titles: np.ndarray
    categories: np.ndarray
    item_attributes: Attributes | None
    user_attributes: Attributes | None
    tags: Tags
    dropped: sparse.csr_array  # pairs that the rules left out, but that the user has still seen
    reading: dict[str, Any]
    summary: dict[str, Any]

    def size(self, part: int) -> tuple[int, int]:
        """How many users and items are known up to `part`."""
        n_users, n_items = self.sizes[part - self.split.parts.start]
        return n_users, n_items

    def _standing(self, part: int) -> np.ndarray | bool:
        """Flags the events that had not been taken back by the end of `part`."""
        return True if self.withdrawn is None else self.withdrawn >= self.split.end_of(part)

    def window(self, part: int, without: np.ndarray | None = None) -> Window:
        """All that is known at the end of `part`, less those of its events that `without` flags."""
        keep = (self.parts <= part) & self._standing(part)
        if without is not None:
            keep[keep] = ~without
        n_users, n_items = self.size(part)
        events, end = self.events.where(keep, n_users, n_items), self.split.end_of(part)
        if end is not None:  # a few stray events may lie far past the log's end
            events = replace(events, times=np.minimum(events.times, end - 1))
        tagged = self._known_tags(events, keep, end)
        return Window(
            events=events,
            user_ids=self.user_ids[:n_users],
            item_ids=self.item_ids[:n_items],
            titles=self.titles[:n_items],
            categories=self.categories[:n_items],
            tag_items=self.tags.items[tagged],
            tag_words=self.tags.words[tagged],
            end=end,
            item_attributes=first_rows(self.item_attributes, n_items),
            user_attributes=first_rows(self.user_attributes, n_users),
            guests=self._guests(part, n_items),
        )

    def _guests(self, part: int, n_items: int) -> Interactions | None:
        if self.guests is None or self.guest_parts is None:
            return None
        guests = self.guests.where(self.guest_parts <= part, n_items=n_items)
        return replace(guests, indptr=np.unique(guests.indptr)) if len(guests) else None  # no rows for later baskets

    def _known_tags(self, events: Interactions, keep: np.ndarray, end: int | None) -> np.ndarray:
        """Flags the tags that a window knows.

        A tag with a time must be from before the cut or, where each user has a cut of their own, no later than
        its author's last event. A tag on the item of one of its author's later events is not known either.
        """
        tags = self.tags
        known = tags.items < events.n_items
        if not len(tags.items) or (keep.all() and self.given_test is None):
            return known
        authored = (tags.users >= 0) & (tags.users < events.n_users)
        author = np.where(authored, tags.users, 0)
        later = self.events.where(~keep).matrix[author, tags.items] > 0
        if self.given_test is not None:
            later |= self.given_test.matrix[author, tags.items] > 0
        innocent = (tags.users < 0) | (authored & ~later)
        if end is not None:
            return known & np.where(tags.times == NO_TIME, innocent, tags.times < end)
        if events.times.any():
            last_times = events.times[events.indptr[1:] - 1]
            innocent &= tags.times <= np.where(authored, last_times[author], last_times.max())
        return known & innocent

    def targets(self, part: int) -> Interactions:
        """The events of `part` alone: what a fit on the parts before it is judged on."""
        if part == TEST and self.given_test is not None:
            return self.given_test
        return self.events.where((self.parts == part) & self._standing(part), *self.size(part))

    def new_edges(self, pairs: Log) -> Interactions:
        """Those of `pairs` that the training events lack, among their users and items.

        A file that repeats most of the training events is the log with edges added. The held-out events
        in it are then no edges either, and taking them for such would leak them.
        """
        window = self.window(TRAIN)
        train = window.events
        users = Vocabulary(window.user_ids).numbers(pairs.user_ids)[pairs.users]
        items = Vocabulary(window.item_ids).numbers(pairs.item_ids)[pairs.items]
        known = (users >= 0) & (items >= 0)
        if len(known) and not known.any():
            raise InputError("augment.edges: none of its pairs has a user and an item of the training events.")
        given = incidence(users[known], items[known], train.matrix.shape)
        seen = train.matrix
        if given.multiply(seen).nnz > seen.nnz / 2:
            seen = (self.events.matrix + self.dropped)[: train.n_users, : train.n_items]
        edges = (given > seen).tocoo()
        trained = train.popularity[edges.col] > 0
        return Interactions.of_pairs(edges.row[trained], edges.col[trained], train.n_users, train.n_items)
