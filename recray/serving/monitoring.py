"""Scores a saved model on what users did afterwards, and says whether it is time to train again."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from recray.base.errors import InputError
from recray.data.durations import spell_duration
from recray.data.interactions import Interactions
from recray.evaluation.protocol import make_holdout
from recray.evaluation.settings import EvaluationSettings
from recray.evaluation.significance import interval, paired
from recray.models.baselines import BASELINES
from recray.models.scorer import Rules, Scorer
from recray.serving.asking import Reader
from recray.serving.events import Usual, held_already, pair_keys, read_later
from recray.serving.growing import numbered
from recray.serving.refitting import baseline_inputs
from recray.serving.saved import SavedModel

K, METRIC = 10, "ndcg@10"
PLAIN = ("popularity", "trending", "buy-again", "ease")
FEWEST_USERS = 30  # with fewer, there is no verdict
KEPT_SHARE = 0.5  # of the promise: one period can be that much harder than another, even for a fresh model
STRANGE_SHARE = 0.1  # of the events: with so many on unknown users or items, an update is worth it
EVERYTHING = EvaluationSettings(unknown_items="count")


@dataclass(frozen=True)
class Evaluation:
    """How a model did on later events.

    Attributes:
        system: The model's name among the `results`.
        users: How many users were scored: those with events both before and after.
        events: How many later events there are.
        results: For the model and each baseline, `ndcg@10` with its 95% `interval`, and `recall@10`.
        unknown_users: The share of the events whose user the model has no history for. They are not scored.
        unknown_items: The share whose item it has no event of. They are scored.
        promised: The NDCG@10 on test in the model's report. None for a model from before this was saved.
        as_promised: The NDCG@10 on these events when it is measured as that was: over one horizon or next event.
        train_again: Whether it is time to. None if too few users can be scored to tell.
        verdict: The reason, in words.
    """

    system: str
    users: int
    events: int
    results: dict[str, dict[str, Any]]
    unknown_users: float
    unknown_items: float
    promised: float | None
    as_promised: float | None
    train_again: bool | None
    verdict: str

    def __str__(self) -> str:
        width = max(map(len, self.results)) + len(" (served)  ")
        lines = [f"{self.events:,} later events; {self.users:,} users scored.", ""]
        lines.append(f"{'':{width}}NDCG@10      95% interval  Recall@10")
        for name, row in self.results.items():
            label, (low, high) = f"{name} (served)" if name == self.system else name, row["interval"]
            lines.append(f"{label:{width}}{row[METRIC]:7.4f}  {low:.4f} to {high:.4f}{row['recall@10']:11.4f}")
        if self.promised is not None and self.as_promised is not None:
            lines += ["", f"The report promised {self.promised:.4f}. Measured that way, it is {self.as_promised:.4f}."]
        return "\n".join([*lines, "", self.verdict])


def evaluate(saved: SavedModel, events: Any) -> Evaluation:
    """The `saved` model's own order, before any rerank, on `events`. See `recray.evaluate`."""
    history, repeats = saved.window.events, saved.recommender.repeats
    targets = _later_targets(saved, events)
    has_history = np.append(history.lengths > 0, False)[np.minimum(targets.users, history.n_users)]
    has_events = np.append(history.popularity > 0, False)[np.minimum(targets.items, history.n_items)]
    scored = targets.where(has_history)
    holdout = make_holdout(history, scored, EVERYTHING, repeats)
    if not len(holdout.users):
        raise InputError("events: none of them is by a user whom the model knows, so there is nothing to score.")

    systems = {saved.system: saved.recommender} | _baselines(saved)
    reader = Reader(saved)
    asked = reader.stored(holdout.users)
    rules = Rules(reader.banned(asked, filter_seen=not repeats))  # as in `recommend`
    values = {name: holdout.measure(model.top(asked.queries, K, rules).items) for name, model in systems.items()}
    promised, like_for_like = (saved.promise or {}).get(METRIC), None
    if promised is not None:
        like_for_like = _as_promised(saved, scored)

    unknown_users, unknown_items = float(1 - has_history.mean()), float(1 - has_events.mean())
    train_again, verdict = _verdict(saved, scored, {name: row[METRIC] for name, row in values.items()}, like_for_like)
    if max(unknown_users, unknown_items) > STRANGE_SHARE:
        verdict += (
            f" {unknown_users:.0%} of the events are by new users and {unknown_items:.0%} on new items:"
            " `recray update` takes them in."
        )
    return Evaluation(
        system=saved.system,
        users=len(holdout.users),
        events=len(targets),
        results={name: _summary(row) for name, row in values.items()},
        unknown_users=unknown_users,
        unknown_items=unknown_items,
        promised=promised,
        as_promised=None if like_for_like is None else float(like_for_like.mean()),
        train_again=train_again,
        verdict=verdict,
    )


def _later_targets(saved: SavedModel, events: Any) -> Interactions:
    """The likes among `events` that came after the model's own. Unknown users and items are numbered after its own."""
    window, usual = saved.window, Usual.of(saved.window)
    later = numbered(read_later(events, saved.reading, key="events", seed=saved.seed), window)
    targets = later.likes
    by_time = later.timed and usual.timed
    if by_time and window.end is not None:
        targets = targets.where(targets.times >= window.end)
    elif by_time:  # each user has a cut of their own
        last_times = pd.Series(window.events.times).groupby(window.events.users).max()
        targets = targets.where(targets.times >= last_times.reindex(targets.users, fill_value=0).to_numpy())
        targets = targets.where(~held_already(targets, window.events, by_time=True))
    if not saved.recommender.repeats:
        targets = targets.where(~np.isin(pair_keys(targets), pair_keys(window.events)))
    if not len(targets):
        until = f", which reach {pd.Timestamp(usual.now):%Y-%m-%d %H:%M}" if usual.timed else ""
        raise InputError(f"events: none is later than the model's own{until}. Evaluate before you update.")
    return replace(targets, times=targets.times if by_time else np.zeros(len(targets), np.int64))


def _promised_part(saved: SavedModel, targets: Interactions) -> Interactions:
    """As many of the `targets` as the report's test had: their first horizon, or each user's next event or basket."""
    if saved.horizon is not None:
        return targets.where(targets.times < targets.times.min() + saved.horizon)
    users = targets.users
    run_of = targets.basket_starts().cumsum() if saved.split == "basket" else np.arange(len(targets))
    return targets.where(run_of == run_of[targets.indptr[users]])


def _baselines(saved: SavedModel) -> dict[str, Scorer]:
    """The plain rules that suit the log, fitted on the events that the model knows."""
    inputs, timed = baseline_inputs(saved, saved.window), Usual.of(saved.window).timed
    rules = {name: BASELINES[name] for name in PLAIN if name in BASELINES and name != saved.system}
    return {
        name: rule.fit(inputs)
        for name, rule in rules.items()
        if (timed or not rule.needs_times) and (saved.recommender.repeats or not rule.needs_repeats)
    }


def _as_promised(saved: SavedModel, targets: Interactions) -> np.ndarray:
    """Each user's NDCG@10 by the protocol of the report."""
    history, repeats, targets = saved.window.events, saved.recommender.repeats, _promised_part(saved, targets)
    settings = EvaluationSettings(**saved.evaluation or {}).resolved(by_time=saved.horizon is not None)
    holdout = make_holdout(history, targets, settings, repeats)
    if not len(holdout.users):  # that protocol drops unknown items, and there are no others
        holdout = make_holdout(history, targets, EVERYTHING, repeats)
    return holdout.measure(holdout.lists(saved.recommender, history).items)[METRIC]


def _summary(values: dict[str, np.ndarray]) -> dict[str, Any]:
    ndcg = values[METRIC]
    bounds = np.clip(interval(ndcg), 0, 1).tolist()
    return {METRIC: float(ndcg.mean()), "interval": bounds, "recall@10": float(values["recall@10"].mean())}


def _verdict(
    saved: SavedModel, targets: Interactions, ndcg: dict[str, np.ndarray], like_for_like: np.ndarray | None
) -> tuple[bool | None, str]:
    """Whether to train again, and why. `ndcg` has each system's for each user, and `like_for_like` is as promised."""
    own = ndcg[saved.system]
    if len(own) < FEWEST_USERS:
        return None, f"It is too early to tell: only {len(own)} known users have later events."
    better = [name for name, theirs in ndcg.items() if paired(theirs, own)["finding"] == "better"]
    if better:
        best = max(better, key=lambda name: ndcg[name].mean())
        return True, f"It is time to train again: the plain rule {best} now does better, by more than chance."
    if like_for_like is None or saved.promise is None:
        return False, "No need to train again yet: no plain rule does better. There is no promise to compare with."
    at_best = interval(like_for_like)[1]
    if at_best >= saved.promise[METRIC]:
        return False, "No need to train again: the model keeps its promise, and no plain rule does better."
    share, span = like_for_like.mean() / saved.promise[METRIC], int(np.ptp(targets.times))
    if at_best >= KEPT_SHARE * saved.promise[METRIC]:
        return False, (
            f"No need to train again yet: the model scores {share:.0%} of its promise, but no plain rule does better, "
            "and periods differ by that much."
        )
    if saved.horizon is not None and span < saved.horizon / 2:  # fewer events give each list fewer chances
        return None, (
            f"It is too early to tell: it scores {share:.0%} of its promise, but that was for "
            f"{spell_duration(saved.horizon)}, and these events cover {spell_duration(span)}."
        )
    return True, f"It is time to train again: the model scores only {share:.0%} of what its report promised."
