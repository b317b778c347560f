"""What a study may search, and the values that it tries."""

from __future__ import annotations

import itertools
import json
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
from optuna import distributions

from recray.base.errors import InputError
from recray.config import Config
from recray.ranking.fusion import ALPHAS
from recray.studies.settings import Range, StudySettings

ALPHA = "rerank.alpha"
MAX_GRID = 10_000
_PROMPTS = (
    "retriever.",
    "llm.",
    *(
        f"augment.{key}"
        for key in ("candidates", "ballot", "few_shot", "candidate_categories", "history", "temperature", "template")
    ),
)
_REFUSED = (
    (_PROMPTS, "it would change the vote prompts, and trials share one set of votes"),
    (
        ("seed", "data.", "evaluation."),
        "it would change the vote prompts and the validation events, so trials could not be compared",
    ),
    (("rerank.", "profiles."), "it would change the LLM's prompts, and trials never call the LLM"),
    (("out", "store", "train.", "baselines", "refit", "augment.edges"), "a trial does not use it"),
)


def value_of(config: Config, key: str) -> Any:
    """The setting with a dotted `key`."""
    return reduce(getattr, key.split("."), config)


@dataclass(frozen=True)
class Space:
    """The jobs that a `study` can make of a `config`."""

    config: Config
    study: StudySettings

    def _typed(self, key: str, value: Any) -> Any:
        typed = value_of(self.config.changed({key: value}), key)
        if not isinstance(typed, str | int | float | list | None):
            raise InputError(f"study.search: {key} is a group of settings. Name one of them.")
        return json.dumps(typed) if isinstance(typed, list) else typed

    def _distribution(self, key: str, spec: list[Any] | Range) -> Any:
        for prefixes, reason in _REFUSED:
            if key != ALPHA and key.startswith(prefixes):
                raise InputError(f"study.search: {key} can't be searched: {reason}. Compare it with `recray compare`.")
        if isinstance(spec, list):
            if not spec:
                raise InputError(f"study.search: {key} has no values.")
            return distributions.CategoricalDistribution(list(dict.fromkeys(self._typed(key, value) for value in spec)))
        low, high = self._typed(key, spec.low), self._typed(key, spec.high)
        if isinstance(low, int):
            return distributions.IntDistribution(low, high, spec.log, max(int(spec.step or 1), 1))
        return distributions.FloatDistribution(spec.low, spec.high, spec.log, spec.step)

    @cached_property
    def _all(self) -> dict[str, Any]:
        return {key: self._distribution(key, spec) for key, spec in self.study.search.items()}

    @property
    def trained(self) -> dict[str, Any]:
        """Everything but alpha, which needs no training."""
        return {key: distribution for key, distribution in self._all.items() if key != ALPHA}

    @property
    def judges_model_alone(self) -> bool:
        """Whether no trial has a ranker, so that a model's figure after some epochs is a trial's figure so far."""
        return self.config.ranker.name == "none" and "ranker.name" not in self.trained

    def values(self, key: str) -> list[Any]:
        """All that a listed or stepped `key` can be."""
        spec = self._all[key]
        if isinstance(spec, distributions.CategoricalDistribution):
            return list(spec.choices)
        if not spec.step or (spec.high - spec.low) / spec.step > MAX_GRID:
            raise InputError(
                f"study.search: a grid needs a list or a step for {key}, with at most {MAX_GRID:,} values."
            )
        steps = spec.low + spec.step * np.arange(round((spec.high - spec.low) / spec.step) + 1)  # integers stay so
        return [round(value, 10) for value in steps.tolist()]

    def greatest(self, key: str) -> Any:
        """The highest value that any trial can give `key`."""
        spec = self._all.get(key)
        return (
            value_of(self.config, key) if spec is None else max(spec.choices) if hasattr(spec, "choices") else spec.high
        )

    @property
    def alphas(self) -> list[float]:
        """The weights to try for the rerank."""
        if ALPHA not in self._all:
            return ALPHAS if self.config.rerank.alpha is None else [self.config.rerank.alpha]
        spec = self._all[ALPHA]
        if getattr(spec, "step", 1) is None:
            return [alpha for alpha in ALPHAS if spec.low <= alpha <= spec.high] or [spec.low]
        return sorted(alpha or 0.0 for alpha in self.values(ALPHA))

    def grid(self) -> list[dict[str, Any]] | None:
        """Every combination; or None where Optuna draws them."""
        if self.study.sampler != "grid" and self.trained:
            return None
        values = [self.values(key) for key in self.trained]
        if np.prod([float(len(options)) for options in values]) > MAX_GRID:
            raise InputError(f"study.search: the grid has over {MAX_GRID:,} points.")
        return [dict(zip(self.trained, point, strict=True)) for point in itertools.product(*values)]

    def at(self, point: dict[str, Any]) -> Config:
        """The job with the settings at `point`."""
        lists = {key: json.loads(value) for key, value in point.items() if isinstance(value_of(self.config, key), list)}
        return self.config.changed(point | lists)
