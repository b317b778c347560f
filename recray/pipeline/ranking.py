"""The ranker for users' next events: its examples, and its reward model on each fold."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from recray.base.seeds import seed_for
from recray.data.dataset import TRAIN
from recray.data.interactions import long_tail
from recray.evaluation.protocol import draw_negatives
from recray.models.index import indexed
from recray.pipeline.fits import ModelPlan, trained_model
from recray.pipeline.folds import Fold, Splits
from recray.pipeline.statistics import Statistics
from recray.pipeline.workspace import Workspace
from recray.ranking.assembly import next_event_ranker
from recray.ranking.examples import Choices, make_examples, next_event_choices, target_flags
from recray.ranking.rankers import RankerKind
from recray.ranking.recommender import FeatureSum, Ranking, Recommender
from recray.ranking.reward import Examples, Recipe, Reward
from recray.ranking.reward_training import fit_reward
from recray.ranking.scaling import shares_by_name
from recray.ranking.settings import RankerSettings
from recray.training.fit import Fit

REFIT_EPOCHS = 2


@dataclass
class RankerSystem:
    """A ranker that learns each user's last training events, each from the history before it.

    Args:
        space: Where the work is done.
        splits: The folds.
        statistics: Fits the signals.
        kind: Its features, and how it learns.
        settings: The `ranker` section.
        members: The trained models whose candidates and scores it reads.
        seed: The run's.
    """

    space: Workspace
    splits: Splits
    statistics: Statistics
    kind: RankerKind
    settings: RankerSettings
    members: list[ModelPlan]
    seed: int
    _examples: dict[Fold, Examples] = field(default_factory=dict)  # later fits learn from them again

    @property
    def description(self) -> str:
        return self.kind.description

    @property
    def _whole_baskets(self) -> bool:
        return self.splits.training.data.split.kind != "last"

    @property
    def _features(self) -> list[str]:
        own = self.kind.feature_names(self.splits.training.data.repeats)
        return [*own, *self.settings.features] if self.kind.joined else own

    @cached_property
    def _first_fold(self) -> Fold:
        """The training events, less the ranker's targets."""
        training, settings = self.splits.training, self.settings
        events = training.window.events
        targets = target_flags(events, settings.targets, settings.max_examples, self._whole_baskets, self.seed)
        return Fold("ranker's", training.store, training.data, TRAIN, without=targets)

    def _folds_before(self, fold: Fold) -> list[Fold]:
        """Those whose next events `fold` has seen, and so can learn from."""
        return [*self._folds_before(fold.earlier), fold.earlier] if fold.earlier else [self._first_fold]

    def _member_fits(self, fold: Fold) -> list[Fit]:
        saw_targets = fold is self._first_fold  # as the LLM has, so its edges and profiles would give them away
        return [(member.without_llm() if saw_targets else member).fit_on(fold) for member in self.members]

    def fits(self, fold: Fold) -> list[Fit]:
        return [fit for earlier in (*self._folds_before(fold), fold) for fit in self._member_fits(earlier)]

    @property
    def _recipe(self) -> Recipe:
        return Recipe(
            hidden=0 if self.kind.linear else self.settings.hidden,
            members=self.settings.ensemble if self.kind.joined else 1,
            listwise=self.kind.listwise,
        )

    def _reward_key(self, fold: Fold) -> object:
        folds = [earlier.key for earlier in (*self._folds_before(fold), fold)]
        holdouts = [self.splits.validation.holdout]
        if fold.earlier is self.splits.test.history:  # only the saved model learns from the test events
            holdouts.append(self.splits.test.holdout)
        learning = vars(self._recipe), self.settings.epochs, self.seed
        return self._features, self.settings.signals, learning, folds, [f.entry for f in self.fits(fold)], holdouts

    def key(self, fold: Fold) -> object:
        return self._reward_key(fold), self.settings.tail_bonus

    def _untrained(self, fold: Fold) -> Recommender:
        """With its retrievers and features, which is all that its examples need."""
        members = {
            member.name: indexed(trained_model(fit), self.seed)
            for member, fit in zip(self.members, self._member_fits(fold), strict=True)
        }
        repeats = fold.data.repeats
        ranking = Ranking(self.statistics.fit_signals(fold), self._features, FeatureSum())
        return next_event_ranker(ranking, members, repeats)

    def _choices(self, fold: Fold) -> Choices:
        """The events just after a fold."""
        if fold is not self._first_fold:
            period = self.splits.validation if fold is self.splits.training else self.splits.test
            holdout = period.holdout.get()
            return Choices(fold.window.events.queries(holdout.users), holdout.first, holdout.negatives)
        assert fold.without is not None
        choices = next_event_choices(self.splits.training.window.events, fold.without, self._whole_baskets)
        sampled = self.splits.validation.holdout.get().negatives
        if sampled is None:
            return choices
        pool = np.flatnonzero(fold.window.events.popularity)
        choices = choices[np.isin(choices.taken, pool)]
        negatives = draw_negatives(choices.queries, choices.taken, pool, sampled.shape[1], fold.data.repeats)
        return replace(choices, negatives=negatives)

    def _make_examples(self, fold: Fold) -> Examples:
        if fold not in self._examples:
            recommender, choices = self._untrained(fold), self._choices(fold)
            with self.space.clock("features"):
                parts = self.space.compute.spread(lambda rows: make_examples(recommender, choices[rows]), len(choices))
                self._examples[fold] = Examples.join(parts)
        return self._examples[fold]

    def _column_names(self, fold: Fold) -> list[str]:
        return self._untrained(fold).column_names(fold.window.events.queries(np.zeros(1, int)))

    def _fit_reward(self, fold: Fold) -> Reward | None:
        """A later fit goes on from the one before it, with the examples that have become known since."""

        def fit() -> Reward | None:
            start = self._fit_reward(fold.earlier) if fold.earlier else None
            validation = None if fold.earlier else self._make_examples(fold)
            known = [self._make_examples(earlier) for earlier in self._folds_before(fold)]
            if not sum(map(len, known)):
                return None
            epochs = REFIT_EPOCHS if start else self.settings.epochs
            with self.space.clock("reward"):
                seed = seed_for(self.seed, "reward", fold.part)
                reward = fit_reward(known, self._recipe, epochs, seed, validation=validation, warm=start)
            return reward if start else replace(reward, columns=self._column_names(fold))

        return self.space.store.stage("reward", self._reward_key(fold), fit).get()

    def importances(self, fold: Fold) -> dict[str, dict[str, float]]:
        """Which features matter to its fit on `fold`. One model scores `all` items."""
        reward = self._fit_reward(fold)
        if reward is None or reward.columns is None:
            return {}
        return {"all": shares_by_name(reward.columns, reward.importances())}

    def build(self, fold: Fold) -> Recommender:
        reward, recommender = self._fit_reward(fold), self._untrained(fold)
        assert isinstance(recommender.ranking, Ranking)
        if reward is None:  # the log is too thin to give an example
            ranking = replace(recommender.ranking, features=["graph-retrieval"])
        else:
            ranking = replace(recommender.ranking, ranker=reward, columns=reward.columns)
        if self.kind.joined and self.settings.tail_bonus:
            bonus = long_tail(ranking.signals.popularity) * np.float32(self.settings.tail_bonus)
            ranking = replace(ranking, item_bonus=bonus)
        return replace(recommender, ranking=ranking, cold_start=self.statistics.fit_cold_start(fold))
