"""Lists for an item: the items like it, those bought with it, and the users whom it suits."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from recray.data.durations import DAY
from recray.data.interactions import Interactions, Queries, incidence, offsets, row_ids, spans
from recray.models.nearest import unit
from recray.models.products import to_csr, top_product
from recray.models.scorer import Embeddings, Ranked, Rules
from recray.serving.saved import SavedModel

LATEST_GROUPS = 2_000  # of an item's baskets or takers, so that a best seller costs no more than that
LATEST_ITEMS = 500  # of a basket or a history
SHRINKAGE = 3.0  # keeps one chance meeting of two rare items from counting as a perfect match
AUDIENCE_ITEMS = 50  # the related items whose takers are an item's candidates
TEXT_SHARE = 0.1  # of a text neighbour's cosine, beside an item that the same users took


@dataclass(frozen=True)
class Groups:
    """Sets of items, such as baskets.

    Attributes:
        items: Groups x items, each row with its group's latest items.
        latest: Items x groups, each row with its item's latest groups.
        counts: How many groups hold each item.
    """

    items: sparse.csr_array
    latest: sparse.csr_array
    counts: np.ndarray

    @staticmethod
    def of(groups: np.ndarray, items: np.ndarray, times: np.ndarray, shape: tuple[int, int]) -> Groups:
        """From events: the group, item and time of each. `shape` counts the groups and the items."""
        by_time = np.argsort(times, kind="stable")
        groups, items = groups[by_time], items[by_time]
        return Groups(
            items=_latest(groups, items, shape, LATEST_ITEMS),
            latest=_latest(items, groups, shape[::-1], LATEST_GROUPS),
            counts=np.bincount(incidence(groups, items, shape).indices, minlength=shape[1]),
        )

    def shared_with(self, items: np.ndarray, k: int, rules: Rules) -> Ranked:
        """For each of `items`, the `k` that share most groups with it, by a shrunk cosine."""
        theirs = self.latest[items]
        shared = theirs @ self.items
        rows, own_counts = row_ids(shared), self.counts[items].astype(np.float64)
        shared.data *= (own_counts / np.maximum(np.diff(theirs.indptr), 1))[rows]  # from the latest groups to all
        shared.data /= np.sqrt(own_counts[rows] * self.counts[shared.indices]) + SHRINKAGE
        return top_product(sparse.eye_array(len(items), format="csr", dtype=np.float32), shared, k, rules)


def _latest(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int], most: int) -> sparse.csr_array:
    """Ones at the last `most` pairs of each row."""
    order, bounds = np.argsort(rows, kind="stable"), offsets(np.bincount(rows, minlength=shape[0]))
    kept = order[spans(np.maximum(bounds[:-1], bounds[1:] - most), bounds[1:])]
    return incidence(rows[kept], columns[kept], shape)


def _basket_numbers(events: Interactions) -> np.ndarray:
    """Each event's basket. Without a basket column it is a user's day, and without times their whole history."""
    occasions = events.times // DAY if events.baskets is None else events.baskets
    if events.baskets is not None:  # an event with no basket is in one of its own
        occasions = np.where(occasions < 0, -1 - np.arange(len(events)), occasions)
    keys = events.users.astype(np.int64) << 32 | (occasions - occasions.min(initial=0))
    return np.unique(keys, return_inverse=True)[1]


class Related:
    """Answers about the items of the `saved` model. Each index is built on first use."""

    def __init__(self, saved: SavedModel) -> None:
        self._saved, self._n_items = saved, len(saved.window.item_ids)

    @cached_property
    def baskets(self) -> Groups:
        """The users' and the guests' baskets."""
        events, guests = self._saved.window.events, self._saved.window.guests
        numbers, items, times = _basket_numbers(events), events.items, events.times
        if guests is not None:
            numbers = np.concatenate([numbers, guests.users + numbers.max(initial=-1) + 1])
            items, times = np.concatenate([items, guests.items]), np.concatenate([times, guests.times])
        return Groups.of(numbers, items, times, (int(numbers.max(initial=0)) + 1, self._n_items))

    @cached_property
    def histories(self) -> Groups:
        """Each user's items."""
        events = self._saved.window.events
        return Groups.of(events.users, events.items, events.times, (events.n_users, self._n_items))

    @cached_property
    def _cosines(self) -> Embeddings | None:
        """A model whose users are the items."""
        if (vectors := self._saved.vectors) is None:
            return None
        units = unit(vectors.item_vectors)
        return Embeddings(units, vectors.trained, units)

    def own(self, items: np.ndarray) -> sparse.csr_array:
        """A row for each of `items`, with a one in its column."""
        return incidence(np.arange(len(items)), items, (len(items), self._n_items))

    def similar(self, items: np.ndarray, k: int, rules: Rules, by_text: bool) -> Ranked:
        """The `k` nearest to each of `items` within `rules`: by their takers, or by text if `by_text` or untaken."""
        if self._cosines is None:
            taken = self.histories.counts[items] > 0
        else:
            taken = np.append(self._cosines.trained, False)[np.minimum(items, self._cosines.n_items)]
        taken &= not by_text
        lists = Ranked(np.full((len(items), k), -1, np.int32), np.full((len(items), k), -np.inf, np.float32))
        if not taken.all():
            lists.put(~taken, self._saved.text.like(self.own(items[~taken]), k, rules[~taken]))
        if taken.any():
            lists.put(taken, self._by_takers(items[taken], k, rules[taken]))
        return lists

    def _by_takers(self, items: np.ndarray, k: int, rules: Rules) -> Ranked:
        if self._cosines is None:
            return self.histories.shared_with(items, k, rules)
        nowhere = np.zeros(len(items), int)
        return self._cosines.top(Queries(self._saved.window.events, items, nowhere, nowhere), k, rules)

    def audience(self, items: np.ndarray, k: int, filter_seen: bool) -> Ranked:
        """The `k` users who took most of what goes with each of `items`. `filter_seen` leaves out its own takers."""
        own, width = self.own(items), min(AUDIENCE_ITEMS, self._n_items)
        links = to_csr(self.histories.shared_with(items, width, Rules(own)), self._n_items)
        links = links + TEXT_SHARE * to_csr(self._saved.text.like(own, width, Rules(own)), self._n_items)
        if not filter_seen:  # to have had it weighs as much as all the rest
            links = links + sparse.diags_array(links.sum(1) + 1) @ own
        seen = self._seen_by[items] if filter_seen else None
        return top_product(links.astype(np.float32).tocsr(), self.histories.latest, k, Rules(seen))

    @cached_property
    def _seen_by(self) -> sparse.csr_array:
        """Items x users."""
        events, dropped = self._saved.window.events, self._saved.dropped
        users, items = np.concatenate([events.users, row_ids(dropped)]), np.concatenate([events.items, dropped.indices])
        return incidence(items, users, (self._n_items, events.n_users))
