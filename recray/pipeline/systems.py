"""The systems that a run compares, and their marks."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Protocol

from recray.cluster.data import spread
from recray.config import CONTROLS, SIMPLE
from recray.data.dataset import TRAIN
from recray.data.interactions import Interactions
from recray.evaluation.protocol import DEPTH, Evaluation, Holdout
from recray.graph.settings import ModelSettings
from recray.models.item_item import RECENCY
from recray.models.popularity import Popularity, Random
from recray.models.scorer import Ranked, Scorer
from recray.pipeline import fits, votes
from recray.pipeline.job import RANKER, Job
from recray.pipeline.llm import Llm
from recray.pipeline.profiles import extras_for
from recray.pipeline.ranking import RankerSystem, item_item
from recray.ranking.settings import RANKERS
from recray.store import Ref


class System(Protocol):
    def needs(self, part: int) -> list[fits.Fit]:
        """What must be trained before `scorer(part)`."""

    def key(self, part: int) -> object:
        """What `scorer(part)` depends on."""

    def scorer(self, part: int) -> Scorer: ...


@dataclass
class SimpleSystem:
    job: Job
    name: str

    def needs(self, part: int) -> list[fits.Fit]:
        return []

    def key(self, part: int) -> object:
        return self.name, self.job.events(part), self.job.config.ranker.ease_l2, self.job.config.seed

    def scorer(self, part: int) -> Scorer:
        events = self.job.window(part).events
        if self.name == "random":
            return Random(events.n_items, abs(self.job.config.seed))
        if self.name == "popularity":
            return Popularity(events.popularity)
        return replace(item_item(self.job, part), fade=RECENCY if self.name == "ease-recent" else 1.0)


@dataclass
class TrainedSystem:
    job: Job
    name: str
    settings: ModelSettings
    edges: Ref[Interactions] | None
    extras: dict[str, Ref[Any]]

    def fit(self, part: int) -> fits.Fit:
        if part != RANKER:
            return fits.plan(self.job, self.name, self.settings, part, self.edges, self.extras)
        # Votes and profiles saw the ranker's targets, so its fit has neither.
        return fits.plan(self.job, self.name, self.settings.rival("lightgcn") if self.extras else self.settings, part)

    def needs(self, part: int) -> list[fits.Fit]:
        return [self.fit(part)]

    def key(self, part: int) -> object:
        return self.fit(part).entry

    def scorer(self, part: int) -> Scorer:
        scorer: Scorer = self.fit(part).entry.require().get().scorer
        return scorer


def make_systems(job: Job, llm: Llm, edges: Ref[Interactions] | None) -> dict[str, System]:
    """The baselines, then the graph model, then the ranker."""
    config = job.config

    def trained(name: str, settings: ModelSettings, edges: Ref[Interactions] | None = None) -> TrainedSystem:
        return TrainedSystem(job, name, settings, edges, extras_for(job, llm, settings))

    def graph_model(name: str) -> TrainedSystem:
        settings = config.model if name == config.model.name else config.model.rival(name)
        return trained(name, settings.sized(job.data.get().summary["train"]), edges if name == "votegcl" else None)

    def ranker(name: str) -> RankerSystem:
        members = (
            [graph_model(member) for member in (config.model.name, *config.ranker.members)] if name == "irl" else []
        )
        return RankerSystem(job, name, lambda part: [member.fit(part) for member in members])

    systems: dict[str, System] = {}
    for name in (*config.baselines, config.model.name, config.ranker.name):
        if name in SIMPLE:
            systems[name] = SimpleSystem(job, name)
        elif name in RANKERS:
            systems[name] = ranker(name)
        elif name in CONTROLS:
            if edges is not None:  # without edges, each control would be the model itself
                kind = name.split("-")[1]
                own = None if kind == "no" else votes.control_edges(job, llm, edges.get(), kind)
                systems[name] = trained(name, graph_model("votegcl").settings, own)
        elif name != "none":
            systems[name] = graph_model(name)
    return systems


def lists(job: Job, scorer: Scorer, holdout: Holdout, part: int, depth: int = DEPTH) -> Ranked:
    history = job.window(part - 1).events
    return Ranked.join(
        spread(job.cluster, lambda rows: holdout[rows].lists(scorer, history, depth), len(holdout.users))
    )


def marks(job: Job, system: System, part: int) -> Evaluation:
    """On the validation or test events, by the fit before them."""
    holdout, fit = job.holdout(part), max(job.fit_for(part - 1), TRAIN)

    def make() -> Evaluation:
        items = lists(job, system.scorer(fit), holdout.get(), part).items
        return Evaluation(holdout.get().measure(items), items[:, :10])

    with job.clock("evaluate"):
        return job.store.stage("marks", [system.key(fit), fit, holdout, job.events(part - 1)], make).get()
