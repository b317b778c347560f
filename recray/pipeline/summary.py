"""The figures of `metrics.json`. docs/report.md lists the keys."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np

from recray.base.seeds import sample
from recray.config import CONTROLS
from recray.data.interactions import Interactions
from recray.evaluation.protocol import Evaluation
from recray.evaluation.settings import EvaluationSettings
from recray.evaluation.significance import interval, paired
from recray.models.baselines import BASELINES
from recray.pipeline.comparing import Comparison
from recray.pipeline.evaluating import Result
from recray.pipeline.folds import Fold, Period, Splits
from recray.pipeline.systems import System, TrainedSystem
from recray.store import Ref

SAMPLE_USERS, SAMPLE_HISTORY, TITLE_WIDTH = 6, 8, 120
QUARTILES = (0.25, 0.5, 0.75)

Evaluations = dict[str, dict[str, Evaluation]]  # by part, such as "test_new", and then by system


@runtime_checkable
class WeighsFeatures(Protocol):
    """A system that can say which of its features matter."""

    def importances(self, fold: Fold) -> Mapping[str, Mapping[str, float]]:
        """For each kind of item that its fit on `fold` scores ("all", "own" or "new"), each feature's importance."""


def _evaluations(comparison: Comparison) -> Evaluations:
    """Every part that has users."""
    found: Evaluations = {}
    for period, by_system in (("valid", comparison.valid), ("test", comparison.test)):
        for name, result in by_system.items():
            parts = {
                period: result.overall,
                f"{period}_new": result.new_items,
                f"{period}_repeat": result.repeat_items,
                f"{period}_new_users": result.new_users,
            }
            for part, evaluation in parts.items():
                if evaluation:
                    found.setdefault(part, {})[name] = evaluation
    return found


def _possible_rivals(names: list[str], selected: str) -> list[str]:
    """The simple rules; or the trained systems, if a rule was `selected`. Failing those, all the others."""
    others = [name for name in names if name != selected]
    of_the_other_kind = [name for name in others if (name in BASELINES) != (selected in BASELINES)]
    return of_the_other_kind or others


def _headlines(evaluations: Evaluations, selected: str) -> dict[str, Any]:
    """For each part, the `selected` system beside the rival that did best on the same part of the validation."""
    headlines = {}
    for part, by_system in evaluations.items():
        validation = evaluations.get(part.replace("test", "valid"), evaluations["valid"])
        scores = {name: evaluation.values["ndcg@10"].mean() for name, evaluation in validation.items()}
        rival = max(_possible_rivals(list(scores), selected), key=scores.__getitem__, default=None)
        own = by_system[selected].values
        leads = None
        if rival is not None:
            leads = {metric: paired(own[metric], by_system[rival].values[metric]) for metric in ("hr@10", "ndcg@10")}
        headlines[part] = {"users": len(own["hr@10"]), "rival": rival, "lead": leads}
    return headlines


def _by_activity(lengths: np.ndarray, test: dict[str, Result]) -> list[dict[str, Any]]:
    """Accuracy in each quartile of the histories' `lengths`. Users of one length stay together."""
    limits = np.unique(np.quantile(lengths, QUARTILES, method="lower"))
    group_of_user = np.searchsorted(limits, lengths)

    def describe(inside: np.ndarray) -> dict[str, Any]:
        return {
            "events": [int(lengths[inside].min()), int(lengths[inside].max())],
            "users": int(inside.sum()),
            "ndcg@10": {name: float(result.ndcg[inside].mean()) for name, result in test.items()},
        }

    return [describe(group_of_user == group) for group in np.unique(group_of_user)]


def _samples(period: Period, evaluation: Evaluation) -> list[dict[str, Any]]:
    """A few of the `period`'s users, drawn at random, with their lists and what they then took."""
    data, holdout, events = period.history.data, period.holdout.get(), period.history.window.events

    def titles(items: np.ndarray) -> list[str]:
        return [(data.titles[item] or data.item_ids[item])[:TITLE_WIDTH] for item in items]

    def describe(row: int) -> dict[str, Any]:
        user = holdout.users[row]
        history = events.items[events.indptr[user] : events.indptr[user + 1]]
        listed = evaluation.items[row]
        listed = listed[listed >= 0]
        taken = holdout.wanted[[row]].indices
        return {
            "user": data.user_ids[user],
            "history_length": len(history),
            "history": titles(history[-SAMPLE_HISTORY:]),
            "recommended": titles(listed),
            "recommended_ids": data.item_ids[listed].tolist(),
            "hits": np.isin(listed, taken).tolist(),
            "had_before": np.isin(listed, history).tolist(),
            "held_out": titles(taken),
            "missed": titles(taken[~np.isin(taken, listed)]),
        }

    return [describe(row) for row in sample(np.arange(len(holdout.users)), SAMPLE_USERS, "samples")]


def _shares(importances: Mapping[str, float]) -> dict[str, float]:
    """The `importances` above zero as shares of their sum, largest first."""
    names = sorted((name for name in importances if importances[name] > 0), key=importances.__getitem__, reverse=True)
    total = sum(float(importances[name]) for name in names)
    return {name: float(importances[name]) / total for name in names}


def _features(systems: dict[str, System], fold: Fold) -> dict[str, Any]:
    """By ranker, and by the kind of item that it scores, each feature's share of the importance."""
    features = {}
    for name, system in systems.items():
        if isinstance(system, WeighsFeatures):
            by_kind = {kind: _shares(importances) for kind, importances in system.importances(fold).items()}
            if any(by_kind.values()):
                features[name] = {kind: shares for kind, shares in by_kind.items() if shares}
    return features


def results(splits: Splits, settings: EvaluationSettings, comparison: Comparison) -> dict[str, Any]:
    """The data, the protocol, and the accuracy of every system.

    Args:
        splits: The folds, and their held-out events.
        settings: The protocol.
        comparison: The systems, and their results.
    """
    systems, test, selected = comparison.systems, comparison.test, comparison.selected
    history, holdout, data = splits.test.history.window.events, splits.test.holdout.get(), splits.training.data
    evaluations = _evaluations(comparison)
    means = {name: {part: evaluations[part][name].means() for part in evaluations} for name in test}
    for name, result in test.items():
        shown = np.unique(result.overall.items[result.overall.items >= 0])
        means[name]["test"]["coverage@10"] = len(shown) / np.count_nonzero(history.popularity)
    ndcg = {name: result.ndcg for name, result in test.items()}
    controls = {name: CONTROLS[name].model for name in test if name in CONTROLS and CONTROLS[name].model in test}
    return {
        "data": data.summary,
        "protocol": settings.resolved(data.split.by_time).describe(),
        "sampled_negatives": settings.negatives if settings.protocol == "sampled" else None,
        "test_file": data.given_test is not None,
        "evaluated_users": {"valid": len(splits.validation.holdout.get().users), "test": len(holdout.users)},
        "systems": {name: system.description for name, system in systems.items()},
        "results": means,
        "selected": selected,
        "headlines": _headlines(evaluations, selected),
        "intervals": {name: interval(values) for name, values in ndcg.items()},
        "selected_against": {name: paired(ndcg[selected], values) for name, values in ndcg.items() if name != selected},
        "edges_against": {name: paired(ndcg[model], ndcg[name]) for name, model in controls.items()},
        "by_activity": _by_activity(history.lengths[holdout.users], test),
        "features": _features(systems, splits.test.fitted_on),
        "samples": _samples(splits.test, test[selected].overall),
    }


def edges(added: Ref[Interactions] | None, voted: bool) -> dict[str, Any]:
    """How many edges were `added`, and whether they were `voted` or came from a file."""
    source = "none"
    if voted:
        source = "votes"
    elif added:
        source = "file"
    return {"count": len(added.get()) if added else 0, "source": source}


def training(systems: dict[str, System], fold: Fold) -> dict[str, Any]:
    """The curve and the times of the fit on `fold`, for each trained model among the `systems`."""
    trained = {name: system for name, system in systems.items() if isinstance(system, TrainedSystem)}
    return {name: system.plan.fit_on(fold).record.require().get() for name, system in trained.items()}
