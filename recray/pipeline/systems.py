"""The systems that a run compares: simple rules, trained models and rankers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Protocol

from recray.config import CONTROLS, Config
from recray.data.interactions import Interactions
from recray.graph.models import is_trainable
from recray.models.baselines import BASELINES
from recray.models.scorer import Scorer
from recray.pipeline.fits import ModelPlan, trained_model
from recray.pipeline.folds import Fold, Splits
from recray.pipeline.horizon import HorizonSystem
from recray.pipeline.needs import model_settings
from recray.pipeline.ranking import RankerSystem
from recray.pipeline.statistics import Statistics
from recray.pipeline.workspace import Workspace
from recray.ranking.assembly import lone_model
from recray.ranking.rankers import RANKERS
from recray.ranking.recommender import Recommender
from recray.store import Ref
from recray.training.fit import Fit


class System(Protocol):
    """A way to get a recommender from a fold."""

    @property
    def description(self) -> str:
        """What it is, for a report's reader."""

    def fits(self, fold: Fold) -> list[Fit]:
        """The trained models that must be stored before `build`."""

    def key(self, fold: Fold) -> object:
        """All that `build`'s result depends on."""

    def build(self, fold: Fold) -> Recommender:
        """Fits whatever needs no training loop, and puts the recommender together."""


def _alone(name: str, model: Scorer, fold: Fold, statistics: Statistics) -> Recommender:
    recommender = lone_model(name, model, fold.window.events, fold.data.repeats)
    return replace(recommender, cold_start=statistics.fit_cold_start(fold))


@dataclass(frozen=True)
class SimpleSystem:
    """The rule that `recray.models.baselines.BASELINES` lists under `name`."""

    name: str
    statistics: Statistics

    @property
    def description(self) -> str:
        return BASELINES[self.name].description

    def fits(self, fold: Fold) -> list[Fit]:
        return []

    def key(self, fold: Fold) -> object:
        return self.name, fold.key, fold.data.split.horizon, self.statistics.settings.ease_l2, self.statistics.seed

    def build(self, fold: Fold) -> Recommender:
        return _alone(self.name, self.statistics.fit_baseline(self.name, fold), fold, self.statistics)


@dataclass(frozen=True)
class TrainedSystem:
    """One trained model, alone. For a control, `edges_description` says what stands in for the added edges."""

    plan: ModelPlan
    statistics: Statistics
    edges_description: str | None = None

    @property
    def description(self) -> str:
        model = self.plan.settings.model_class.description
        return f"{model}, trained with {self.edges_description}" if self.edges_description else model

    def fits(self, fold: Fold) -> list[Fit]:
        return [self.plan.fit_on(fold)]

    def key(self, fold: Fold) -> object:
        return self.plan.fit_on(fold).entry, fold.key, fold.data.split.horizon

    def build(self, fold: Fold) -> Recommender:
        return _alone(self.plan.name, trained_model(self.plan.fit_on(fold)), fold, self.statistics)


@dataclass(frozen=True)
class Augmentation:
    """What the LLM, or a file in its place, adds to the log.

    Args:
        edges: For the models that use added edges.
        control_edges: For each control that the job compares with, the edges that stand in for those.
        llm_inputs: Profiles and picks, by name.
    """

    edges: Ref[Interactions] | None
    control_edges: Mapping[str, Ref[Interactions] | None]
    llm_inputs: Mapping[str, Ref[Any]]


def _applies(name: str, fold: Fold) -> bool:
    baseline = BASELINES[name]
    lacks_times = baseline.needs_times and fold.data.summary["order"] != "time"
    return not (lacks_times or (baseline.needs_repeats and not fold.data.repeats))


def make_systems(
    space: Workspace, splits: Splits, statistics: Statistics, config: Config, added: Augmentation
) -> dict[str, System]:
    """The job's baselines, then its model, then its ranker. Nothing is trained.

    Args:
        space: Where the work will be done.
        splits: The folds.
        statistics: What the systems share.
        config: Names the systems. Each is given its own settings only.
        added: Edges and profiles. Without edges the controls are left out, since each would be the model itself.
    """

    def plan(name: str) -> ModelPlan:
        settings = model_settings(config, name).sized(splits.training.data.summary["train"])
        return ModelPlan(name, settings, config.seed, added.edges, added.llm_inputs)

    systems: dict[str, System] = {}
    for name in (*config.baselines, config.model.name, config.ranker.name):
        if name in BASELINES:
            if _applies(name, splits.training):
                systems[name] = SimpleSystem(name, statistics)
        elif name in RANKERS:
            kind = RANKERS[name]
            members = [plan(member) for member in (config.model.name, *config.ranker.members)] if kind.joined else []
            if kind.joined and splits.training.data.split.by_time:
                systems[name] = HorizonSystem(space, splits, config.ranker, members, config.seed)
            else:
                systems[name] = RankerSystem(space, splits, statistics, kind, config.ranker, members, config.seed)
        elif name in CONTROLS:
            if name in added.control_edges:
                control = CONTROLS[name]
                own = replace(plan(control.model), name=name, edges=added.control_edges[name])
                systems[name] = TrainedSystem(own, statistics, control.description)
        elif is_trainable(name):
            systems[name] = TrainedSystem(plan(name), statistics)
    return systems
