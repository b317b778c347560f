"""Trains on the events before a cut, and scores the lists by what users then did.

The scoring and the plain rules here use none of recray's code, so that they also check its report.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd

import recray
from benchmarks.common import NO_LLM, measure, metrics, show

K = 10
GAINS = 1 / np.log2(np.arange(2, K + 2))
BUY_AGAIN_HALF_LIFE = pd.Timedelta(days=90)
Lists = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class Cut:
    """A `log` with the columns user, item and time, divided at `date`. The `horizon` after it is scored."""

    log: pd.DataFrame
    date: pd.Timestamp
    horizon: pd.Timedelta

    @cached_property
    def past(self) -> pd.DataFrame:
        """The events before the cut."""
        return self.log[self.log.time < self.date]

    @cached_property
    def seen(self) -> dict[str, set[str]]:
        """Each user's items before the cut."""
        return self.past.groupby("user").item.agg(set).to_dict()

    @cached_property
    def taken(self) -> dict[str, set[str]]:
        """Each returning user's items in the horizon."""
        later = self.log[self.log.time.between(self.date, self.date + self.horizon, inclusive="left")]
        return later[later.user.isin(self.seen)].groupby("user").item.agg(set).to_dict()

    def ndcg(self, lists: Lists, only_new: bool) -> float:
        """The mean NDCG@10 of the `lists`: on all that users took, or with `only_new` on what they had not had."""
        scores = []
        for user, items in self.taken.items():
            if wanted := items - self.seen[user] if only_new else items:
                hits = [item in wanted for item in lists.get(user, ())[:K]]
                scores.append(GAINS[: len(hits)] @ hits / GAINS[: len(wanted)].sum())
        return float(np.mean(scores))

    def plain_lists(self, own_first: bool, only_new: bool) -> Lists:
        """The items with most users in the last horizon, after the user's own by faded count if `own_first`."""
        events = self.past.drop_duplicates()
        lately = events[events.time >= self.date - self.horizon]
        chart = lately.groupby("item").user.nunique().sort_values(ascending=False, kind="stable").index.tolist()
        own: Lists = {}
        if own_first and not only_new:
            weights = 0.5 ** ((self.date - events.time) / BUY_AGAIN_HALF_LIFE)
            counts = weights.groupby([events.user, events.item]).sum().sort_values(ascending=False, kind="stable")
            own = counts.groupby("user").head(K).index.to_frame(index=False).groupby("user").item.agg(list).to_dict()

        def best(user: str) -> list[str]:
            first = own.get(user, ())
            skipped = self.seen[user] if only_new else set(first)
            return list(islice(chain(first, (item for item in chart if item not in skipped)), K))

        return {user: best(user) for user in self.taken}


def _served_lists(run: Path, users: list[str], only_new: bool) -> Lists:
    rows = recray.load(run).recommend(users, k=K, filter_seen=True if only_new else None)
    return rows.astype({"user": str, "item": str}).groupby("user", sort=False).item.agg(list).to_dict()


def main(log: Path, cuts: list[str], days: int, columns: list[str], settings: list[str], scratch: Path) -> None:
    """Prints each cut's figures, and their means.

    Args:
        log: A CSV or Parquet file whose times are dates.
        cuts: Dates. A run is trained on the rows before each.
        days: The horizon.
        columns: The log's names for the user, the item and the time.
        settings: Further `key=value` words for the runs.
        scratch: Holds the runs.
    """
    table = pd.read_parquet(log) if log.suffix == ".parquet" else pd.read_csv(log, dtype=str, keep_default_na=False)
    user, item, time = (table[name] for name in columns)
    events = pd.DataFrame({"user": user.astype(str), "item": item.astype(str), "time": pd.to_datetime(time)})
    rows = []
    for date in cuts:
        cut, run = Cut(events, pd.Timestamp(date), pd.Timedelta(days=days)), scratch / date
        known = scratch / f"before-{date}.parquet"
        table.loc[cut.past.index].to_parquet(known, index=False)
        cost = measure("run", f"data.interactions={known}", f"data.horizon={days}d", f"out={run}", NO_LLM, *settings)
        report = metrics(run)
        promised = report["results"][report["selected"]]
        figures = {}
        for task, only_new in (("all", False), ("new", True)):
            figures[f"recray, {task}"] = cut.ndcg(_served_lists(run, list(cut.taken), only_new), only_new)
            period = "test_new" if only_new and "test_new" in promised else "test"
            figures[f"its report, {task}"] = promised[period]["ndcg@10"]
            figures[f"recently popular, {task}"] = cut.ndcg(cut.plain_lists(False, only_new), only_new)
        figures["buy again, all"] = cut.ndcg(cut.plain_lists(own_first=True, only_new=False), only_new=False)
        show(date, served=report["selected"], users=len(cut.taken), **figures, **cost)
        rows.append(figures)
    if len(rows) > 1:
        show("mean", **pd.DataFrame(rows).mean().to_dict())
