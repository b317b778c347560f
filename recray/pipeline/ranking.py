"""The item-item models, the signals and the reward models of each fit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from recray.base.seeds import seed_for
from recray.cluster.data import spread
from recray.data.dataset import TRAIN
from recray.evaluation.protocol import draw_negatives
from recray.models.index import indexed
from recray.models.item_item import Ease, Neighbours, fit_item_item
from recray.pipeline.fits import Fit
from recray.pipeline.job import RANKER, Job
from recray.ranking.candidates import Candidates
from recray.ranking.ranker import Ranker, examples, feature_groups, recipe, trajectories
from recray.ranking.reward import Examples, Reward, fit_reward
from recray.ranking.signals import Signals, fit_signals
from recray.store import Ref

REFIT_EPOCHS = 2


def item_item(job: Job, part: int) -> Ease | Neighbours:
    """Only the latest one is kept, and none is stored: it is large, and quicker to fit than to read."""
    with job.clock("item-item"):
        return job.latest("item-item", part, lambda: fit_item_item(job.window(part).events, job.config.ranker.ease_l2))


def signals(job: Job, part: int) -> Ref[Signals]:
    settings, seed = job.config.ranker.signals, job.config.seed

    def make() -> Signals:
        with job.clock("signals"):
            return fit_signals(job.window(part), item_item(job, part), settings, seed)

    return job.latest("signals", part, lambda: job.store.stage("signals", [job.texts(part), settings, seed], make))


@dataclass
class RankerSystem:
    job: Job
    name: str
    fits: Callable[[int], list[Fit]]  # of the trained models whose scores it reads

    def key(self, part: int) -> object:
        job = self.job
        config = job.config
        windows = [[job.texts(p), [fit.entry for fit in self.fits(p)]] for p in range(RANKER, part + 1)]
        holdouts = [job.holdout(p) for p in range(TRAIN + 1, max(part, TRAIN + 1) + 1)]
        return self.name, config.ranker.model_dump(exclude={"name"}), config.seed, config.evaluation, windows, holdouts

    def needs(self, part: int) -> list[Fit]:
        return [fit for earlier in range(RANKER, part + 1) for fit in self.fits(earlier)]

    def _candidates(self, part: int) -> Candidates:
        job, slots = self.job, [fit.entry for fit in self.fits(part)]
        members = job.latest(
            "members", slots, lambda: [indexed(entry.require().get().scorer, job.config.seed) for entry in slots]
        )
        return Candidates(signals(job, part).get(), members, job.repeats)

    def _examples(self, part: int) -> Examples:
        """The events just after a fit's window, with the features that this fit gives them."""
        job, config = self.job, self.job.config
        groups = feature_groups(self.name, job.repeats)

        def make() -> Examples:
            if part == RANKER:
                queries, taken = trajectories(job.window(TRAIN).events, job.ranker_targets)
                negatives = None
                if config.evaluation.protocol == "sampled":
                    pool = np.flatnonzero(job.window(RANKER).events.popularity)
                    queries, taken = queries[np.isin(taken, pool)], taken[np.isin(taken, pool)]
                    negatives = draw_negatives(queries, taken, pool, config.evaluation.negatives, config.seed)
            else:
                holdout = job.holdout(part + 1).get()
                queries, taken, negatives = (
                    job.window(part).events.queries(holdout.users),
                    holdout.first,
                    holdout.negatives,
                )
            candidates = self._candidates(part)

            def work(rows: slice) -> Examples:
                return examples(
                    candidates, groups, queries[rows], taken[rows], None if negatives is None else negatives[rows]
                )

            with job.clock("features"):
                return Examples.join(spread(job.cluster, work, len(queries)))

        return job.once(("examples", part, *groups), make)

    def _reward(self, part: int) -> Reward | None:
        """A later fit goes on from the one before it, with the examples that have become known since."""
        job, settings = self.job, self.job.config.ranker

        def make() -> Reward | None:
            warm = self._reward(part - 1) if part > TRAIN else None
            known = [self._examples(earlier) for earlier in range(RANKER, part)]
            if not sum(map(len, known)):
                return None
            validation = self._examples(TRAIN) if part == TRAIN else None
            epochs, seed = REFIT_EPOCHS if warm else settings.epochs, seed_for(job.config.seed, "reward", part)
            with job.clock("reward"):
                return fit_reward(known, recipe(self.name, settings), epochs, seed, validation, warm)

        return job.store.stage("reward", [self.key(part), part], make).get()

    def scorer(self, part: int) -> Ranker:
        reward, bonus = self._reward(part), self.job.config.ranker.tail_bonus * (self.name == "irl")
        return Ranker(self._candidates(part), feature_groups(self.name, self.job.repeats), reward, bonus)
