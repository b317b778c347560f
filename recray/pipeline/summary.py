"""The figures of `metrics.json`."""

from __future__ import annotations

from typing import Any

import numpy as np

from recray.base.seeds import sample
from recray.config import CONTROLS
from recray.data.interactions import Interactions
from recray.evaluation.protocol import Evaluation
from recray.evaluation.settings import EvaluationSettings
from recray.evaluation.significance import interval, paired
from recray.pipeline.comparing import Comparison
from recray.pipeline.evaluating import Result
from recray.pipeline.folds import Fold, Period, Splits
from recray.pipeline.systems import System, TrainedSystem
from recray.store import Ref

SAMPLE_USERS, SAMPLE_HISTORY, TITLE_WIDTH = 3, 8, 120


def _by_activity(lengths: np.ndarray, test: dict[str, Result]) -> list[dict[str, Any]]:
    groups = np.searchsorted(np.unique(np.quantile(lengths, [0.25, 0.5, 0.75], method="lower")), lengths)
    return [
        {
            "events": [int(lengths[inside].min()), int(lengths[inside].max())],
            "users": int(inside.sum()),
            "ndcg@10": {name: float(result.ndcg[inside].mean()) for name, result in test.items()},
        }
        for inside in (groups == group for group in np.unique(groups))
    ]


def _samples(period: Period, evaluation: Evaluation) -> list[dict[str, Any]]:
    data, holdout, events = period.history.data, period.holdout.get(), period.history.window.events

    def titles(items: np.ndarray) -> list[str]:
        return [(data.titles[item] or data.item_ids[item])[:TITLE_WIDTH] for item in items if item >= 0]

    def describe(row: int) -> dict[str, Any]:
        user = holdout.users[row]
        return {
            "user": data.user_ids[user],
            "history": titles(events.items[events.indptr[user] : events.indptr[user + 1]][-SAMPLE_HISTORY:]),
            "recommended": titles(evaluation.items[row]),
            "held_out": titles(holdout.wanted[[row]].indices),
        }

    return [describe(row) for row in sample(np.arange(len(holdout.users)), SAMPLE_USERS, "samples")]


def _means(period: str, result: Result) -> dict[str, dict[str, float]]:
    parts = {
        "": result.overall,
        "_new": result.new_items,
        "_repeat": result.repeat_items,
        "_new_users": result.new_users,
    }
    return {period + suffix: evaluation.means() for suffix, evaluation in parts.items() if evaluation}


def results(splits: Splits, settings: EvaluationSettings, comparison: Comparison) -> dict[str, Any]:
    """The data, the protocol that `settings` describe, and the accuracy of every system in the `comparison`."""
    systems, valid, test, selected = comparison.systems, comparison.valid, comparison.test, comparison.selected
    history, holdout, data = splits.test.history.window.events, splits.test.holdout.get(), splits.training.data
    ndcg = {name: result.ndcg for name, result in test.items()}
    by_system = {name: _means("valid", valid[name]) | _means("test", test[name]) for name in test}
    for name, result in test.items():
        shown = np.unique(result.overall.items[result.overall.items >= 0])
        by_system[name]["test"]["coverage@10"] = len(shown) / np.count_nonzero(history.popularity)
    controls = {name: CONTROLS[name].model for name in test if name in CONTROLS and CONTROLS[name].model in test}
    return {
        "data": data.summary,
        "protocol": settings.resolved(data.split.by_time).describe(),
        "evaluated_users": {"valid": len(splits.validation.holdout.get().users), "test": len(holdout.users)},
        "systems": {name: system.description for name, system in systems.items()},
        "results": by_system,
        "selected": selected,
        "intervals": {name: interval(values) for name, values in ndcg.items()},
        "selected_against": {name: paired(ndcg[selected], values) for name, values in ndcg.items() if name != selected},
        "edges_against": {name: paired(ndcg[model], ndcg[name]) for name, model in controls.items()},
        "by_activity": _by_activity(history.lengths[holdout.users], test),
        "samples": _samples(splits.test, test[selected].overall),
    }


def edges(added: Ref[Interactions] | None, voted: bool) -> dict[str, Any]:
    """How many edges were `added`, and whether they were `voted` or came from a file."""
    return {"count": len(added.get()) if added else 0, "source": "votes" if voted else "file" if added else "none"}


def training(systems: dict[str, System], fold: Fold) -> dict[str, Any]:
    """The curve and the times of each trained model's fit on `fold`."""
    trained = {name: system for name, system in systems.items() if isinstance(system, TrainedSystem)}
    return {name: system.plan.fit_on(fold).record.require().get() for name, system in trained.items()}
