"""The parts of `metrics.json` that the verdict, the page and the console all read, as typed records."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from recray.models.baselines import BASELINES
from recray.report.numbers import dates

Metrics = dict[str, Any]


@dataclass(frozen=True)
class Rival:
    """The system that the selected one is held against.

    Args:
        name: The system's.
        is_rule: Whether it is a simple rule.
        hit_rate: Its share of users with a hit in their top 10.
        ndcg: Its NDCG@10.
        hit_rate_lead: The selected system's lead in the first, from `recray.evaluation.significance.paired`.
        ndcg_lead: Its lead in the second.
    """

    name: str
    is_rule: bool
    hit_rate: float
    ndcg: float
    hit_rate_lead: dict[str, Any]
    ndcg_lead: dict[str, Any]


@dataclass(frozen=True)
class Headline:
    """The selected system's `hit_rate` and `ndcg` at 10 among so many `users`, and its `rival`, if it has one."""

    users: int
    hit_rate: float
    ndcg: float
    rival: Rival | None


def headline(metrics: Metrics, part: str) -> Headline | None:
    """A run's `metrics` on one `part`, such as `test_new`. None if nobody was evaluated on it."""
    if part not in metrics["headlines"]:
        return None
    found, results = metrics["headlines"][part], metrics["results"]
    rival = None
    if name := found["rival"]:
        rival = Rival(
            name=name,
            is_rule=name in BASELINES,
            hit_rate=results[name][part]["hr@10"],
            ndcg=results[name][part]["ndcg@10"],
            hit_rate_lead=found["lead"]["hr@10"],
            ndcg_lead=found["lead"]["ndcg@10"],
        )
    own = results[metrics["selected"]][part]
    return Headline(found["users"], hit_rate=own["hr@10"], ndcg=own["ndcg@10"], rival=rival)


@dataclass(frozen=True)
class Calendar:
    """The periods of a split by time, in words.

    Args:
        validation: Its dates.
        test: Its dates; None if the test events came from a file of their own.
        test_seconds: The test's length.
    """

    validation: str
    test: str | None
    test_seconds: float

    @staticmethod
    def of(cuts: list[str], test_file: bool) -> Calendar:
        """From the `cuts` of a data set's summary, and whether its test events are a `test_file`'s."""
        valid_from, test_from, end = map(datetime.fromisoformat, cuts)
        return Calendar(
            validation=dates(valid_from, test_from),
            test=None if test_file else dates(test_from, end),
            test_seconds=(end - test_from).total_seconds(),
        )


def calendar(metrics: Metrics) -> Calendar | None:
    """The dates in a run's `metrics`. None unless the log was split by time."""
    cuts = metrics["data"]["cuts"]
    return Calendar.of(cuts, metrics["test_file"]) if cuts else None


def best_first(metrics: Metrics) -> list[str]:
    """The systems in a run's `metrics`, by validation NDCG@10. Of equals the later comes first, as it is selected."""
    results = metrics["results"]
    worst_first = sorted(results, key=lambda name: results[name]["valid"]["ndcg@10"])
    return worst_first[::-1]
