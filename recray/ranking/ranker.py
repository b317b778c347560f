"""GraphRAG-IRL's ranker: shortlists ordered by a learnt reward."""

from functools import cached_property

import numpy as np

from recray.base.codec import record
from recray.base.parallel import in_threads
from recray.data.interactions import Interactions, Queries, long_tail
from recray.models.scorer import Ranked, Rules, Scorer
from recray.ranking.candidates import Candidates
from recray.ranking.features import features, retrieval_score
from recray.ranking.reward import Examples, Recipe, Reward
from recray.ranking.settings import RankerSettings

BLOCK = 128  # queries whose features are held at a time, by each thread
TARGET_SHARE = 0.3  # of a user's events, at most, become targets


def feature_groups(name: str, repeats: bool) -> list[str]:
    if name == "irl":
        return ["graph", "recency"] + ["repeat"] * repeats
    return ["base"] + ["graph"] * name.endswith("-graph")


def recipe(name: str, settings: RankerSettings) -> Recipe:
    linear = name == "irl-linear" or name.startswith("logreg")
    return Recipe(0 if linear else settings.hidden, settings.ensemble if name == "irl" else 1, name.startswith("irl"))


def target_flags(events: Interactions, most: int) -> np.ndarray:
    """Each user's last few events: the ranker's targets, which its own window leaves out."""
    counts = np.clip((events.lengths * TARGET_SHARE).astype(int), 1, most) * (events.lengths > 1)
    return events.steps_back < np.repeat(counts, events.lengths)


def trajectories(events: Interactions, flags: np.ndarray) -> tuple[Queries, np.ndarray]:
    """For each flagged event, the history before it and the item taken."""
    places = np.flatnonzero(flags)
    users = events.users[places]
    return Queries(events, users, events.indptr[users], places), events.items[places]


def examples(
    candidates: Candidates, groups: list[str], queries: Queries, taken: np.ndarray, negatives: np.ndarray | None = None
) -> Examples:
    """Lists that start with the item taken: with the given negatives, or with the rest of a shortlist that holds it."""
    if not len(queries):
        return Examples(np.zeros((0, 1, 1), np.float16), np.zeros((0, 1), bool))

    def work(rows: slice) -> Examples:
        some, wanted = queries[rows], taken[rows, None]
        rules = Rules.unseen(some, candidates.repeats)
        if negatives is not None:
            pairs = candidates.pairs(some, rules, extra=np.hstack([wanted, negatives[rows]]))
            kept = np.flatnonzero(pairs.real[:, -1 - negatives.shape[1]])
            order = np.arange(-1 - negatives.shape[1], 0)[None]
        else:
            pairs = candidates.pairs(some, rules)
            found = pairs.real & (pairs.items == wanted)
            kept = np.flatnonzero(found.any(1))
            order = np.argsort(~found[kept], axis=1, kind="stable")
        return Examples(
            features(pairs, groups)[kept[:, None], order].astype(np.float16), pairs.real[kept[:, None], order]
        )

    return Examples.join(in_threads(work, len(queries), BLOCK))


@record
class Ranker(Scorer):
    candidates: Candidates
    groups: list[str]
    reward: Reward | None  # without one, the order is graph retrieval's
    tail_bonus: float = 0.0

    @property
    def n_items(self) -> int:
        return self.candidates.signals.events.n_items

    @cached_property
    def _bonus(self) -> np.ndarray:
        return long_tail(self.candidates.signals.events.popularity) * np.float32(self.tail_bonus)

    def _scored(self, queries: Queries, rules: Rules, size: int = 0, extra: np.ndarray | None = None) -> Ranked:
        pairs = self.candidates.pairs(queries, rules, size, extra)
        scores = retrieval_score(pairs) if self.reward is None else self.reward(features(pairs, self.groups))
        scores = scores + self._bonus[pairs.items]
        return Ranked(np.where(pairs.real, pairs.items, -1), np.where(pairs.real, scores, np.float32(-np.inf)))

    def top(self, queries: Queries, k: int, rules: Rules) -> Ranked:
        def work(rows: slice) -> Ranked:
            scored = self._scored(queries[rows], rules[rows], k)
            return Ranked.best(scored.items, scored.scores, k)

        return Ranked.join(in_threads(work, len(queries), max(1, min(BLOCK, BLOCK * 200 // k))))

    def score(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        def work(rows: slice) -> np.ndarray:
            rules = Rules.unseen(queries[rows], self.candidates.repeats)
            return self._scored(queries[rows], rules, extra=items[rows]).scores[:, -items.shape[1] :]

        return np.concatenate(in_threads(work, len(queries), BLOCK))
