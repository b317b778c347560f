"""The ranker for a split by time: its snapshots, its choice of learner, and its fit on each fold."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from recray.base.seeds import seed_for
from recray.data.dataset import TRAIN
from recray.models.index import indexed
from recray.models.scorer import Scorer
from recray.pipeline.fits import ModelPlan, trained_model
from recray.pipeline.folds import Fold, Splits
from recray.pipeline.workspace import Workspace
from recray.ranking.assembly import horizon_ranker
from recray.ranking.horizon.examples import Snapshot, make_snapshot
from recray.ranking.horizon.ranker import Heads, HorizonRanking, choose_heads, fit_heads
from recray.ranking.horizon.signals import HorizonSignals, fit_horizon_signals
from recray.ranking.recommender import Recommender
from recray.ranking.settings import RankerSettings
from recray.training.fit import Fit

LEARNING_KEYS = {"learner", "max_examples", "hidden", "ensemble"}


@dataclass
class HorizonSystem:
    """A ranker that learns, at earlier cuts, what users took in the horizon after each.

    Args:
        space: Where the work is done.
        splits: The folds.
        settings: The `ranker` section.
        members: The trained models whose candidates and scores it reads.
        seed: The run's.
    """

    space: Workspace
    splits: Splits
    settings: RankerSettings
    members: list[ModelPlan]
    seed: int
    description: str = "recray's ranker, which has learnt from earlier periods what users take next"
    _snapshots: dict[Fold, Snapshot] = field(default_factory=dict)  # later fits learn from them again
    _signals: dict[Fold, HorizonSignals] = field(default_factory=dict)  # they are large, so only two are held

    @cached_property
    def _early_folds(self) -> list[Fold]:
        """The windows before the validation's cut, earliest first."""
        training = self.splits.training
        parts = range(training.data.split.parts.start, TRAIN)
        folds = [Fold("ranker's", training.store, training.data, part) for part in parts]
        return [fold for fold in folds if len(fold.window.events)]

    def _folds_before(self, fold: Fold) -> list[Fold]:
        """Those whose next horizon `fold` has seen, and so can learn from."""
        return [*self._folds_before(fold.earlier), fold.earlier] if fold.earlier else self._early_folds

    def _member_fits(self, fold: Fold) -> list[Fit]:
        """The early folds share the earliest one's fits, without the LLM's edges, which came of later events."""
        if fold.part < TRAIN:
            return [member.without_llm().fit_on(self._early_folds[0]) for member in self.members]
        return [member.fit_on(fold) for member in self.members]

    def fits(self, fold: Fold) -> list[Fit]:
        folds = [earlier for earlier in (*self._folds_before(fold), fold) if earlier not in self._early_folds[1:]]
        return [fit for earlier in folds for fit in self._member_fits(earlier)]

    def _members(self, fold: Fold) -> dict[str, Scorer]:
        fits = zip(self.members, self._member_fits(fold), strict=True)
        return {member.name: indexed(trained_model(fit), self.seed) for member, fit in fits}

    def _fit_signals(self, fold: Fold) -> HorizonSignals:
        if fold not in self._signals:
            self._signals = {kept: signals for kept, signals in self._signals.items() if kept is fold.earlier}
            horizon = fold.data.split.horizon
            assert horizon is not None
            with self.space.clock("signals"):
                self._signals[fold] = fit_horizon_signals(fold.window, horizon, self.settings.signals)
        return self._signals[fold]

    def _snapshot(self, fold: Fold) -> Snapshot:
        if fold not in self._snapshots:
            signals, members = self._fit_signals(fold), list(self._members(fold).values())
            past, future = fold.window.events, fold.data.targets(fold.part + 1)
            with self.space.clock("features"):
                self._snapshots[fold] = make_snapshot(signals, members, past, future, self.settings, self.seed)
        return self._snapshots[fold]

    @cached_property
    def _digests(self) -> dict[int, object]:
        """For each part whose next horizon is known, what its snapshot is made of."""
        store, data = self.space.store, self.splits.training.data
        early = {fold.part: store.digest(fold.window) for fold in self._early_folds}
        parts = data.split.parts[:-1]
        return {part: [early.get(part), store.digest(data.targets(part + 1))] for part in parts}

    def _heads_key(self, fold: Fold) -> object:
        learnt_from = [digests for part, digests in self._digests.items() if part < max(fold.part, TRAIN + 1)]
        windows = [earlier.key for earlier in (*self._folds_before(fold), fold) if earlier.part >= TRAIN]
        learning = self.settings.signals, self.settings.model_dump(include=LEARNING_KEYS), self.seed
        return learning, fold.data.split.horizon, learnt_from, windows, [fit.entry for fit in self.fits(fold)]

    def key(self, fold: Fold) -> object:
        return self._heads_key(fold), self.settings.tail_bonus

    def fit_heads(self, fold: Fold) -> Heads:
        """The trained part on a `fold`. The first fold's fit chooses the learners, on the validation's snapshot."""

        def fit() -> Heads:
            earlier = self.fit_heads(fold.earlier) if fold.earlier else None
            known = [self._snapshot(before) for before in self._folds_before(fold)]
            validation = None if earlier else self._snapshot(fold)
            seed = seed_for(self.seed, "heads", fold.part)
            with self.space.clock("reward"):
                if earlier:
                    return fit_heads(known, earlier, self.settings, seed)
                return choose_heads(known, validation, self.settings, seed)

        return self.space.store.stage("heads", self._heads_key(fold), fit).get()

    def importances(self, fold: Fold) -> dict[str, dict[str, float]]:
        """Which features matter to its fit on `fold`, among users' `own` items and among `new` ones."""
        return self.fit_heads(fold).importances()

    def build(self, fold: Fold) -> Recommender:
        heads = self.fit_heads(fold)
        ranking = HorizonRanking(self._fit_signals(fold), heads, self.settings.shortlist, self.settings.tail_bonus)
        return horizon_ranker(ranking, self._members(fold), fold.data.repeats)
