"""Judges a system on held-out events."""

from __future__ import annotations

import numpy as np

from recray.base.codec import record
from recray.base.console import progress
from recray.data.interactions import Interactions
from recray.evaluation.protocol import DEPTH, Evaluation, Holdout, new_users_holdout
from recray.models.scorer import Ranked, Scorer
from recray.pipeline.folds import Period
from recray.pipeline.systems import System
from recray.pipeline.workspace import Workspace


@record
class Result:
    """One system's result in one period.

    Args:
        overall: On all that returning users took.
        new_items: Where repeats are kept: lists without the users' own items, on what was new to them.
        repeat_items: Where repeats are kept: the overall lists, on what the users took again.
        new_users: On the users who had no history, if there are any.
    """

    overall: Evaluation
    new_items: Evaluation | None
    repeat_items: Evaluation | None
    new_users: Evaluation | None

    @property
    def ndcg(self) -> np.ndarray:
        """Each returning user's NDCG@10: what systems are chosen and compared by."""
        return self.overall.values["ndcg@10"]


def top_lists(space: Workspace, model: Scorer, holdout: Holdout, history: Interactions, depth: int = DEPTH) -> Ranked:
    """The `model`'s list of `depth` items for each user of the `holdout`, given the events in `history`."""
    return Ranked.join(
        space.compute.spread(lambda rows: holdout[rows].lists(model, history, depth), len(holdout.users))
    )


def _judge(space: Workspace, model: Scorer, period: Period) -> Result:
    holdout, history = period.holdout.get(), period.history.window.events

    def on(part: Holdout) -> Evaluation | None:
        return part.evaluate(top_lists(space, model, part, history).items) if len(part.users) else None

    lists = top_lists(space, model, holdout, history).items
    new_items = repeat_items = new_users = None
    if holdout.negatives is None:
        data = period.history.data
        new_users = on(new_users_holdout(history, data.targets(period.history.part + 1), holdout.tail))
    if holdout.negatives is None and holdout.repeats:
        new_items, again = on(holdout.only_new(history)), holdout.only_repeats(history)
        if len(again.users):
            repeat_items = again.evaluate(lists[np.isin(holdout.users, again.users)])
    return Result(holdout.evaluate(lists), new_items, repeat_items, new_users)


def evaluate(space: Workspace, system: System, period: Period) -> Result:
    """The result of a `system` whose trained models are stored, fitted on the events before the `period`."""
    later = period.history.data.targets(period.history.part + 1)
    key = system.key(period.fitted_on), period.holdout, period.history.events, space.store.digest(later)
    with space.clock("evaluate"):
        return space.store.stage("result", key, lambda: _judge(space, system.build(period.fitted_on), period)).get()


def evaluate_all(space: Workspace, systems: dict[str, System], period: Period, label: str) -> dict[str, Result]:
    """Each system's result, with progress shown under `label`."""
    results: dict[str, Result] = {}
    with progress(label, len(systems)) as update:
        for name, system in systems.items():
            update(len(results), f"{label} {name}")
            results[name] = evaluate(space, system, period)
    return results
