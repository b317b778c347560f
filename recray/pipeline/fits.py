"""Training as a stage: each fit has an entry in the store, and is trained only if that is empty."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from recray.base.console import say
from recray.data.interactions import Interactions
from recray.graph.models import model_class
from recray.graph.settings import ModelSettings
from recray.models.scorer import Scorer
from recray.pipeline.folds import Fold
from recray.pipeline.workspace import Workspace
from recray.store import Ref
from recray.training.fit import Fit, missing

PLAIN_MODEL = "lightgcn"  # teaches the models that need a teacher, and stands in for those that need an LLM


@dataclass(frozen=True)
class ModelPlan:
    """All that decides a trained model, but for its window.

    Args:
        name: What the run calls it.
        settings: Its own.
        seed: The run's.
        edges: Added edges. It takes them only if it is a model that uses any.
        llm_inputs: Profiles and picks by the LLM, by name. It takes those that it needs.
    """

    name: str
    settings: ModelSettings
    seed: int
    edges: Ref[Interactions] | None = None
    llm_inputs: Mapping[str, Ref[Any]] = field(default_factory=dict)

    @property
    def _needed_llm_inputs(self) -> dict[str, Ref[Any]]:
        return {need: self.llm_inputs[need] for need in model_class(self.settings).needs if need in self.llm_inputs}

    def without_llm(self) -> ModelPlan:
        """For a window that ends before the events that the LLM was shown."""
        settings = self.settings.rival(PLAIN_MODEL) if self._needed_llm_inputs else self.settings
        return replace(self, settings=settings, edges=None, llm_inputs={})

    def fit_on(self, fold: Fold) -> Fit:
        """Describes its fit on a `fold`. Nothing is trained."""
        model = model_class(self.settings)
        earlier = self.fit_on(fold.earlier) if fold.earlier else None
        teacher = None
        if "teacher" in model.needs:
            teacher = ModelPlan(f"{self.name}'s teacher", self.settings.rival(PLAIN_MODEL), self.seed).fit_on(fold)
        inputs: dict[str, Any] = {
            "seed": self.seed,
            "repeats": fold.data.repeats,
            "events": fold.events,
            "edges": self.edges if model.uses_added_edges else None,
            "targets": None if earlier else fold.next_events,
            "extras": self._needed_llm_inputs,
        }
        entry = fold.store.entry("fit", self.settings.key, inputs, [fit and fit.entry for fit in (earlier, teacher)])
        label = f"{self.name}, {fold.name} fit"
        return Fit(label=label, entry=entry, settings=self.settings, earlier=earlier, teacher=teacher, **inputs)


def trained_model(fit: Fit) -> Scorer:
    """The result of a `fit` that `train_missing` has stored."""
    scorer: Scorer = fit.entry.require().get().scorer
    return scorer


def train_missing(space: Workspace, wanted: Iterable[Fit], stage: str = "train") -> None:
    """Trains those of the `wanted` fits that are not stored, and charges the time to `stage`."""
    if not (fits := missing(wanted)):
        return
    with space.clock(stage):
        space.compute.train(fits)
    for fit in fits:
        record = fit.record.require().get()
        where = f"{record['kernel']} kernel on {record['device']}"
        say(f"  {fit.label}: {len(record['curve'])} epochs in {record['seconds']:.0f} s, {where}")
