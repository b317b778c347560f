"""One trial: a subset of the stored votes, one training in this process, and validation alone."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from recray.base.errors import RecrayError
from recray.llm.budget import Limits
from recray.llm.choice import Choice
from recray.llm.messages import Answers
from recray.pipeline.augmenting import augment
from recray.pipeline.compute import LocalCompute
from recray.pipeline.evaluating import evaluate
from recray.pipeline.folds import Splits, make_splits
from recray.pipeline.llm import Llm
from recray.pipeline.reading import JobData
from recray.pipeline.statistics import Statistics
from recray.pipeline.systems import System, make_systems
from recray.pipeline.votes import Gathered
from recray.pipeline.workspace import Workspace
from recray.store import Store
from recray.studies.space import Space
from recray.training.fit import execute, missing

Point = dict[str, Any]  # a value for each searched key


class TrialCompute(LocalCompute):
    """Works in the trial's own process, and never asks an LLM."""

    def ask(self, *arguments: Any) -> Iterator[tuple[int, Answers]]:  # type: ignore[override]
        raise RecrayError("A trial needs LLM replies that the study did not get. Run the study again to ask for them.")


@dataclass(frozen=True)
class Prepared:
    """A trial before its training.

    Args:
        splits: The folds.
        statistics: What its system is built from.
        system: The one that is judged: the ranker, or with none the model.
        llm_requests: What a run with these settings would need.
    """

    splits: Splits
    statistics: Statistics
    system: System
    llm_requests: int


@dataclass(frozen=True)
class Trial:
    """What all of a study's trials share. It travels to Tune's workers, so it holds addresses and no data.

    Args:
        search_space: The job, and the keys that are searched.
        store: Holds the data and the replies.
        data: What was read.
        choice: The LLM whose replies are stored.
        gathered: What the study has voted for.
        limits: The caps on the LLM's work, so that a trial covers the profiles that the study did.
    """

    search_space: Space
    store: Store
    data: JobData
    choice: Choice | None
    gathered: Gathered
    limits: Limits | None = None

    def prepare(self, space: Workspace, point: Point) -> Prepared:
        """Tallies the stored votes for the settings at `point`, and plans the system."""
        dataset = self.data.dataset.get()
        config = self.search_space.at(point).changed({"baselines": []}).sized(dataset.summary["train"])
        splits = make_splits(self.store, dataset, config.evaluation, config.refit)
        llm = Llm(space, config.llm, self.data.templates, self.choice, self.limits)
        added, _ = augment(space, config, self.data, splits.training, llm, self.gathered)
        statistics = Statistics(space, config.ranker.signals, config.seed)
        *_, system = make_systems(space, splits, statistics, config, added).values()
        return Prepared(splits, statistics, system, llm.totals()["cost"]["replies"])

    def __call__(self, point: Point, report: Callable[[dict[str, Any]], None], device: Any) -> None:
        """Trains on `device` with the settings at `point`, and tells `report` how it does."""
        start, kernel = time.perf_counter(), self.search_space.config.train.kernel
        space = Workspace(self.store, TrialCompute(kernel, device))
        prepared = self.prepare(space, point)
        state = {"epoch": 0, "llm_requests": prepared.llm_requests, "finished": False}

        def on_epoch(epoch: dict[str, Any]) -> None:
            if "ndcg@10" in epoch:
                state["epoch"] = epoch["epoch"]
                with space.clock("report"):
                    report(state | {"ndcg@10": epoch["ndcg@10"], "loss": epoch["loss"]})

        # An epoch's figure is the trial's own only if the model alone is judged. A ranker's comes at the end.
        fits = prepared.system.fits(prepared.splits.training)
        watched = fits[0] if self.search_space.judges_model_alone else None
        for fit in missing(fits):
            with space.clock("train"):
                execute(fit, kernel, device, on_epoch=on_epoch if fit == watched else None)
        means = evaluate(space, prepared.system, prepared.splits.validation).overall.means()
        seconds = time.perf_counter() - start
        working = sum(spent for stage, spent in space.clock.seconds.items() if stage not in ("votes", "report"))
        report(state | means | {"finished": True, "seconds": seconds, "overhead_seconds": seconds - working})
