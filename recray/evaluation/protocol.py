"""Who is evaluated, and on which candidates. Every system gets the same."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from recray.base.codec import record
from recray.base.seeds import rng_for, sample
from recray.data.interactions import Interactions, Queries, incidence, long_tail
from recray.evaluation import metrics
from recray.evaluation.settings import EvaluationSettings
from recray.models.scorer import Ranked, Rules, Scorer

DEPTH = 20


def draw_negatives(queries: Queries, taken: np.ndarray, pool: np.ndarray, count: int, seed: int) -> np.ndarray:
    """Distinct uniform items of the pool that are neither in the history nor the one taken; -1 where they run out."""
    negatives = np.full((len(queries), count), -1, np.int32)
    for row, (user, start, end) in enumerate(zip(queries.users, queries.starts, queries.ends, strict=True)):
        seen = np.append(queries.events.items[start:end], taken[row])
        rng = rng_for(seed, "negatives", int(user), int(end - start))
        drawn = pool[rng.choice(len(pool), min(count + len(seen), len(pool)), replace=False)]
        drawn = drawn[~np.isin(drawn, seen)][:count]
        negatives[row, : len(drawn)] = drawn
    return negatives


@record
class Holdout:
    users: np.ndarray
    wanted: sparse.csr_array  # one row for each of `users`
    first: np.ndarray  # each user's earliest held-out item
    negatives: np.ndarray | None
    tail: np.ndarray
    repeats: bool

    def __getitem__(self, rows: slice | np.ndarray) -> Holdout:
        negatives = None if self.negatives is None else self.negatives[rows]
        return Holdout(self.users[rows], self.wanted[rows], self.first[rows], negatives, self.tail, self.repeats)

    def lists(self, scorer: Scorer, history: Interactions, depth: int = DEPTH) -> Ranked:
        queries = history.queries(self.users)
        if self.negatives is None:
            return scorer.top(queries, depth, Rules.unseen(queries, self.repeats))
        # The positive takes a place that varies with the user, so that tied scores don't favour it.
        items, rows = np.column_stack([self.negatives, self.first]), np.arange(len(self.users))
        places = self.users % items.shape[1]
        items[rows, places], items[:, -1] = self.first, items[rows, places]
        scores = scorer.score(queries, items)
        return Ranked.best(items, np.maximum(scores, np.finfo(np.float32).min / 2**70), items.shape[1])

    def measure(self, items: np.ndarray) -> dict[str, np.ndarray]:
        measure = metrics.full_ranking if self.negatives is None else metrics.sampled_ranking
        return measure(items, self.wanted, self.tail)


def make_holdout(
    history: Interactions, targets: Interactions, settings: EvaluationSettings, repeats: bool, seed: int
) -> Holdout:
    popularity = np.pad(
        np.bincount(history.matrix.indices, minlength=history.n_items), (0, targets.n_items - history.n_items)
    )
    keep = targets.users < history.n_users
    if settings.unknown_items == "drop":
        keep &= popularity[targets.items] > 0
    targets = targets.where(keep)
    users = sample(np.flatnonzero(targets.lengths), settings.max_users, seed, "exam")
    first, wanted, negatives = targets.items[targets.indptr[users]], targets.matrix[users], None
    if settings.protocol == "sampled":
        wanted = incidence(np.arange(len(users)), first, wanted.shape)
        negatives = draw_negatives(history.queries(users), first, np.flatnonzero(popularity), settings.negatives, seed)
    return Holdout(users, wanted, first, negatives, long_tail(popularity), repeats)


@record
class Evaluation:
    """One system's result in one holdout."""

    values: dict[str, np.ndarray]  # for each user
    items: np.ndarray  # each user's first ten

    def means(self) -> dict[str, float]:
        return {name: float(values.mean()) for name, values in self.values.items()}
