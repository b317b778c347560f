"""Events grouped by user and item, with their ages on the clock."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from scipy import sparse

from recray.data.interactions import Interactions, offsets

LONGEST_PAUSE = 30 * 60 * 10**9  # within one visit, in nanoseconds
PAUSES_IN_A_HORIZON = 48  # a horizon of under a day has shorter visits
MOST_HALVINGS = 60  # denormal numbers slow every product that they enter


def fade(ages: np.ndarray, half_life: float) -> np.ndarray:
    """Weights that are 1 at age zero and halve every `half_life`."""
    return np.exp2(-np.minimum(ages / np.float32(half_life), MOST_HALVINGS), dtype=np.float32)


def starts_of_runs(*columns: np.ndarray) -> np.ndarray:
    """Flags the first row, and each row that differs from the one before it in any of the `columns`."""
    flags = np.zeros(len(columns[0]), bool)
    flags[:1] = True
    for column in columns:
        flags[1:] |= column[1:] != column[:-1]
    return flags


class Takings:
    """The times that each user took each item.

    A *visit* is a run of one user's events with no long pause. A *taking* is an item in a visit, however many
    events it had there. A *pair* is a user and an item that they have taken. Pairs are sorted by user and item,
    and takings by pair and time. Ages are in horizons.

    Args:
        events: The histories. An event with no time counts as having just happened.
        end: The present, in nanoseconds. For a user with a later event, the present is that event's time.
        horizon: The unit of ages, in nanoseconds.
    """

    def __init__(self, events: Interactions, end: int, horizon: int) -> None:
        self.events = events
        users = events.users
        times = np.where(events.times == 0, end, events.times)
        present = np.maximum(end, times[events.indptr[1:][users] - 1])
        self.event_ages = (np.maximum(present - times, 0) / horizon).astype(np.float32)

        opens_visit = starts_of_runs(users) | (end == 0)  # in a log with no times, each event is a visit
        opens_visit[1:] |= np.diff(times) > min(LONGEST_PAUSE, horizon // PAUSES_IN_A_HORIZON)
        self.event_visits = np.cumsum(opens_visit) - 1
        self.visit_users = users[opens_visit]
        self.visit_ages = self.event_ages[opens_visit]
        self.visit_counts = np.bincount(self.visit_users, minlength=events.n_users)

        keys = users.astype(np.int64) * events.n_items + events.items
        self._order = np.argsort(keys, kind="stable")
        keys = keys[self._order]
        self._taking_starts = np.flatnonzero(starts_of_runs(keys, self.event_visits[self._order]))
        first_events = self._order[self._taking_starts]
        self.ages = self.event_ages[first_events]
        self.visits = self.event_visits[first_events]

        opens_pair = starts_of_runs(keys[self._taking_starts])
        self.pairs = np.cumsum(opens_pair) - 1  # of each taking
        self.firsts = np.flatnonzero(opens_pair)  # each pair's first taking
        self.counts = np.diff(self.firsts, append=len(self.ages))
        self.lasts = self.firsts + self.counts - 1
        self._keys = keys[self._taking_starts[self.firsts]]
        self.users = users[first_events[self.firsts]]
        self.items = events.items[first_events[self.firsts]]
        self.indptr = offsets(np.bincount(self.users, minlength=events.n_users))  # of each user's pairs

    def strongest(self, values: np.ndarray) -> np.ndarray:
        """For each taking, the largest of its events' `values`. NaN is passed over."""
        return np.fmax.reduceat(values[self._order], self._taking_starts) if len(values) else values

    @cached_property
    def weights(self) -> np.ndarray:
        """Each taking's weight: that of its strongest event."""
        given = self.events.weights
        return np.ones(len(self.ages), np.float32) if given is None else self.strongest(given)

    @cached_property
    def visits_back(self) -> np.ndarray:
        """For each visit, how many more its user has made since."""
        last_visits = np.cumsum(self.visit_counts) - 1
        return (last_visits[self.visit_users] - np.arange(len(self.visit_users))).astype(np.float32)

    @cached_property
    def idle(self) -> np.ndarray:
        """The age of each user's last visit, or zero."""
        ages = np.zeros(self.events.n_users, np.float32)
        latest = self.visits_back == 0
        ages[self.visit_users[latest]] = self.visit_ages[latest]
        return ages

    def by_pair(self, values: np.ndarray) -> np.ndarray:
        """Sums the takings' `values` for each pair."""
        return np.bincount(self.pairs, values, len(self.items)).astype(np.float32)

    def by_user(self, values: np.ndarray) -> np.ndarray:
        """Sums the pairs' `values` for each user."""
        return np.bincount(self.users, values, self.events.n_users).astype(np.float32)

    def by_item(self, values: np.ndarray) -> np.ndarray:
        """Sums the pairs' `values` for each item."""
        return np.bincount(self.items, values, self.events.n_items).astype(np.float32)

    def over_visits(self, values: np.ndarray) -> np.ndarray:
        """Sums the visits' `values` for each user."""
        return np.bincount(self.visit_users, values, self.events.n_users).astype(np.float32)

    def faded(self, half_life: float) -> np.ndarray:
        """Each pair's weighted count of takings, which halves every `half_life` horizons."""
        return self.by_pair(self.weights * fade(self.ages, half_life))

    def matrix(self, values: np.ndarray) -> sparse.csr_array:
        """The pairs' `values` as users x items."""
        parts = values.astype(np.float32), self.items, self.indptr.astype(np.int32)
        return sparse.csr_array(parts, shape=(self.events.n_users, self.events.n_items))

    def find(self, items: np.ndarray) -> np.ndarray:
        """For users x `items`, the pair's number, or -1 if the user has not taken the item."""
        if not len(self._keys):
            return np.full(items.shape, -1)
        wanted = np.arange(len(items))[:, None] * self.events.n_items + items
        places = np.searchsorted(self._keys, wanted).clip(max=len(self._keys) - 1)
        return np.where((self._keys[places] == wanted) & (items >= 0), places, -1)
