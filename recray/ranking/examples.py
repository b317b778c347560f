"""What the reward model learns from: users' next events, each among the candidates that it was chosen from."""

from dataclasses import dataclass

import numpy as np

from recray.base.parallel import in_threads
from recray.base.seeds import sample
from recray.data.interactions import Interactions, Queries
from recray.models.scorer import Rules
from recray.ranking.recommender import BLOCK, Recommender
from recray.ranking.reward import Examples

TARGET_SHARE = 0.3  # of a user's events, at most, become targets


@dataclass(frozen=True)
class Choices:
    """Histories, and the item that was taken after each.

    Args:
        queries: The histories.
        taken: One item for each.
        negatives: Histories x the items that it is to beat. With none, those are the rest of the shortlist.
    """

    queries: Queries
    taken: np.ndarray
    negatives: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.taken)

    def __getitem__(self, rows: slice | np.ndarray) -> "Choices":
        return Choices(self.queries[rows], self.taken[rows], None if self.negatives is None else self.negatives[rows])


def _basket_start_places(events: Interactions, whole_baskets: bool) -> np.ndarray:
    places = np.arange(len(events))
    return np.maximum.accumulate(places * events.basket_starts()) if whole_baskets else places


def _last_events(events: Interactions, most: int, whole_baskets: bool) -> np.ndarray:
    counts = np.clip((events.lengths * TARGET_SHARE).astype(int), 1, most) * (events.lengths > 1)
    users, start_of = events.users, _basket_start_places(events, whole_baskets)
    first_target = start_of[np.minimum(events.indptr[1:] - counts, len(events) - 1)]  # moved back to its basket's start
    return (counts > 0)[users] & (start_of >= first_target[users]) & (start_of > events.indptr[users])


def target_flags(events: Interactions, most: int, max_examples: int, whole_baskets: bool, seed: int) -> np.ndarray:
    """Flags each user's last few events: the ranker's targets, which its own window leaves out.

    Args:
        events: The training events.
        most: Targets from one user.
        max_examples: Above this, each user gives fewer targets, and then only a sample of the users gives any.
        whole_baskets: Whether a basket, or the events of one time, must stay together.
        seed: Draws that sample.
    """
    flags = _last_events(events, most, whole_baskets)
    if flags.sum() <= max_examples:
        return flags
    chosen = sample(np.arange(events.n_users), max_examples, seed, "ranker")
    fewer = max(max_examples // events.n_users, 1)
    return _last_events(events, fewer, whole_baskets) & np.isin(events.users, chosen)


def next_event_choices(events: Interactions, flags: np.ndarray, whole_baskets: bool) -> Choices:
    """For each flagged event, the item and the history before it, or before its basket."""
    places = np.flatnonzero(flags)
    users = events.users[places]
    ends = _basket_start_places(events, whole_baskets)[places]
    return Choices(Queries(events, users, events.indptr[users], ends), events.items[places])


def _block_of_examples(recommender: Recommender, choices: Choices) -> Examples:
    rules, taken = Rules.unseen(choices.queries, recommender.repeats), choices.taken[:, None]
    if choices.negatives is None:
        pairs = recommender.pairs(choices.queries, rules)
        is_taken = pairs.real & (pairs.items == taken)
        rows = np.flatnonzero(is_taken.any(1))
        places = np.argsort(~is_taken[rows], axis=1, kind="stable")
    else:
        extra = np.hstack([taken, choices.negatives])
        pairs = recommender.pairs(choices.queries, rules, extra=extra)
        places = np.arange(-extra.shape[1], 0)[None]
        rows = np.flatnonzero(pairs.real[:, -extra.shape[1]])
    features = recommender.features(pairs)[rows[:, None], places]
    return Examples(features.astype(np.float16), pairs.real[rows[:, None], places])


def make_examples(recommender: Recommender, choices: Choices) -> Examples:
    """Lists of candidates that start with the item taken. A choice that no shortlist holds teaches nothing."""
    if not len(choices):
        return Examples(np.zeros((0, 1, 1), np.float16), np.zeros((0, 1), bool))
    return Examples.join(in_threads(lambda rows: _block_of_examples(recommender, choices[rows]), len(choices), BLOCK))
