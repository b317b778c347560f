"""Who is evaluated, and on which candidates. Every system gets the same."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from recray.base.codec import record
from recray.base.seeds import rng_for, sample
from recray.data.interactions import Interactions, Queries, incidence, long_tail
from recray.evaluation import metrics
from recray.evaluation.settings import EvaluationSettings
from recray.models.scorer import Ranked, Rules, Scorer

DEPTH, SHOWN = 20, 10  # the places of a list that are measured, and that are kept
PROTOCOL_SEED = 0  # not the run's, so that runs with different seeds are judged alike
UNSCORED = np.finfo(np.float32).min / 2**70  # below any score, yet safe to square
MAX_NEW_USERS = 5000


def draw_negatives(
    queries: Queries, taken: np.ndarray, pool: np.ndarray, count: int, repeats: bool = False
) -> np.ndarray:
    """Queries x `count` distinct items other than the one `taken`; -1 where they run out.

    They are uniform draws from those of the `pool` that the user has not had. With `repeats`, up to half are
    the user's own items instead, or else having had an item would mark it as the positive.
    """
    negatives = np.full((len(queries), count), -1, np.int32)
    for row, (user, start, end) in enumerate(zip(queries.users, queries.starts, queries.ends, strict=True)):
        history = queries.events.items[start:end]
        barred = np.append(history, taken[row])
        rng = rng_for(PROTOCOL_SEED, "negatives", int(user), int(end - start))
        drawn = pool[rng.choice(len(pool), min(count + len(barred), len(pool)), replace=False)]
        drawn = drawn[~np.isin(drawn, barred)]
        if repeats:
            own = rng.permutation(np.setdiff1d(history, taken[row]))[: count // 2]
            drawn = rng.permutation(np.concatenate([own, drawn])[:count])
        negatives[row, : len(drawn[:count])] = drawn[:count]
    return negatives


@record
class Evaluation:
    """One system's result on one holdout.

    Args:
        values: For each metric, each user's value.
        items: Each user's first ten.
    """

    values: dict[str, np.ndarray]
    items: np.ndarray

    def means(self) -> dict[str, float]:
        """Each metric's mean over the users."""
        return {name: float(values.mean()) for name, values in self.values.items()}


@record
class Holdout:
    """Users, and what they went on to take.

    Args:
        users: Their numbers; -1 for a user with no history.
        wanted: Users x items.
        first: Each user's earliest held-out item.
        negatives: Under the sampled protocol, the items that `first` is ranked among.
        tail: Flags the long-tail items.
        repeats: Whether a user's own items may be recommended.
    """

    users: np.ndarray
    wanted: sparse.csr_array
    first: np.ndarray
    negatives: np.ndarray | None
    tail: np.ndarray
    repeats: bool

    def __getitem__(self, rows: slice | np.ndarray) -> Holdout:
        negatives = None if self.negatives is None else self.negatives[rows]
        return Holdout(self.users[rows], self.wanted[rows], self.first[rows], negatives, self.tail, self.repeats)

    def _wanted_again(self, history: Interactions) -> sparse.csr_array:
        seen = history.matrix[self.users]
        seen.resize(self.wanted.shape)
        return self.wanted.multiply(seen).tocsr()

    def _narrowed(self, wanted: sparse.csr_array) -> Holdout:
        wanted.eliminate_zeros()
        return replace(self, wanted=wanted)[np.flatnonzero(np.diff(wanted.indptr))]

    def only_new(self, history: Interactions) -> Holdout:
        """The users who took something that is not in their `history`, and those items. Lists leave the rest out."""
        return replace(self._narrowed(self.wanted - self._wanted_again(history)), repeats=False)

    def only_repeats(self, history: Interactions) -> Holdout:
        """The users who took something of their `history` again, and those items."""
        return self._narrowed(self._wanted_again(history))

    def lists(self, model: Scorer, history: Interactions, depth: int = DEPTH) -> Ranked:
        """The `model`'s list for each user, given their `history`: its best `depth` items, or the sampled ones."""
        starts, ends = (np.where(self.users >= 0, history.indptr[self.users + step], 0) for step in (0, 1))
        queries = Queries(history, self.users, starts, ends)
        if self.negatives is None:
            return model.top(queries, depth, Rules.unseen(queries, self.repeats))
        # The positive takes a place that varies with the user, so that tied scores don't favour it.
        items, rows = np.column_stack([self.negatives, self.first]), np.arange(len(self.users))
        places = self.users % items.shape[1]
        items[rows, places], items[:, -1] = self.first, items[rows, places]
        scores = model.score(queries, items)
        items[np.isnan(scores)] = -1  # a broken score earns nothing, not even by luck
        return Ranked.best(items, np.maximum(scores, UNSCORED), items.shape[1])

    def measure(self, items: np.ndarray) -> dict[str, np.ndarray]:
        """Each metric for each user, given their lists of `items`."""
        measure = metrics.full_ranking if self.negatives is None else metrics.sampled_ranking
        return measure(items, self.wanted, self.tail)

    def evaluate(self, items: np.ndarray) -> Evaluation:
        """`measure`, together with the heads of the lists."""
        return Evaluation(self.measure(items), items[:, :SHOWN])


def make_holdout(history: Interactions, targets: Interactions, settings: EvaluationSettings, repeats: bool) -> Holdout:
    """The users who have both a `history` and later `targets`.

    Args:
        history: The events before the cut.
        targets: Those after it.
        settings: The protocol.
        repeats: Whether a user's own items may be recommended.
    """
    takers = np.bincount(history.matrix.indices, minlength=targets.n_items)
    keep = targets.users < history.n_users
    if settings.unknown_items != "count":
        keep &= takers[targets.items] > 0
    if not repeats and targets.weights is not None:  # a purchase after a view is kept, but its item is never listed
        rows = np.flatnonzero(keep & (targets.items < history.n_items))
        keep[rows] = history.matrix[targets.users[rows], targets.items[rows]] == 0 if len(rows) else False
    targets = targets.where(keep)
    users = sample(np.flatnonzero(targets.lengths), settings.max_users, PROTOCOL_SEED, "exam")
    first, wanted, negatives = targets.items[targets.indptr[users]], targets.matrix[users], None
    if settings.protocol == "sampled":
        wanted = incidence(np.arange(len(users)), first, wanted.shape)
        negatives = draw_negatives(history.queries(users), first, np.flatnonzero(takers), settings.negatives, repeats)
    return Holdout(users, wanted, first, negatives, long_tail(takers), repeats)


def new_users_holdout(history: Interactions, targets: Interactions, tail: np.ndarray) -> Holdout:
    """The users of `targets` whom the `history` lacks. `tail` flags the long-tail items."""
    users = np.flatnonzero(targets.lengths)
    users = sample(users[users >= history.n_users], MAX_NEW_USERS, PROTOCOL_SEED, "new users")
    first = targets.items[targets.indptr[users]]
    return Holdout(np.full(len(users), -1), targets.matrix[users], first, None, tail, repeats=False)
