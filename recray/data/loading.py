"""Reads all of a job's tables, and says which rows of the log are likes. Nothing is split or numbered yet."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from recray.base.errors import InputError
from recray.data.cleaning import in_time_order, threshold
from recray.data.published import Inputs
from recray.data.readers import Log, read_catalogue, read_log, read_tags

NEVER = np.iinfo(np.int64).max
MIN_MATCH = 0.05  # of the log's items, for a catalogue to be believed


@dataclass(frozen=True)
class Tables:
    """A job's tables, as they were understood.

    Attributes:
        log: Every row that has a user and an item. Rows that are no likes still count as seen.
        liked: The rows of `log` that were likes when they happened, by user and then by time. Repeats are kept.
        withdrawn: For each of `liked`, the time at which a return or a lower rating took it back, or `NEVER`.
            It is 0 in a log with no times. None if nothing was taken back.
        guests: Liked rows with no user, in time order within each basket. Its "users" are the baskets.
        catalogue: By item id: `title`, `categories`, and then the attributes, each of floats or of text.
        users: By user id: the attributes, each of floats or of text.
        tags: `item`, `tag`, `user` and `time`.
        test: The likes of `data.test`.
        reading: The rules by which the log was read, as JSON. Later histories and lists are read by the same.
        summary: What was found and what each rule touched, as JSON, for `metrics.json` and `recray check`.
    """

    log: Log
    liked: np.ndarray
    withdrawn: np.ndarray | None
    guests: Log | None
    catalogue: pd.DataFrame
    users: pd.DataFrame | None
    tags: pd.DataFrame | None
    test: Log | None
    reading: dict[str, Any]
    summary: dict[str, Any]


def _catalogue(inputs: Inputs, logged: np.ndarray) -> pd.DataFrame:
    if "items" not in inputs.sources:
        return pd.DataFrame({"title": [], "categories": []}, dtype=object)
    catalogue = read_catalogue(inputs.sources["items"], inputs.settings)
    matched = (catalogue.index.get_indexer(logged) >= 0).sum()
    if matched <= MIN_MATCH * len(logged):
        raise InputError(
            f"data.items: only {matched:,} of the log's {len(logged):,} items are in the catalogue. "
            f"The log has ids like {list(logged[:3])}, the catalogue {list(catalogue.index[:3])}. "
            "Check data.item_columns.id and data.columns.item."
        )
    return catalogue


def _test(inputs: Inputs) -> Log | None:
    if "test" not in inputs.sources:
        return None
    log = read_log(inputs.sources["test"], "data.test", inputs.settings, lenient=True)
    keep = ~(log.ratings < np.float32(threshold(log, inputs.settings)))
    times = None if log.times is None else log.times[keep]
    return Log(log.users[keep], log.items[keep], log.user_ids, log.item_ids, log.ratings[keep], times)


def load_tables(inputs: Inputs, seed: int) -> Tables:
    """Reads the tables that `inputs` names. The seed orders events of one time."""
    settings = inputs.settings
    log = read_log(inputs.sources["interactions"], "data.interactions", settings)
    if settings.min_rating is not None and "rating" not in log.columns:
        raise InputError("data.min_rating is set, but the log has no rating column. Set data.columns.rating.")
    liked = in_time_order(log, np.flatnonzero(~(log.ratings < np.float32(threshold(log, settings)))), seed)
    summary: dict[str, Any] = {
        "rows": len(log.users) + log.without_id,
        "without_user_or_item": log.without_id,
        "below_min_rating": len(log.users) - len(liked),
    }
    if not len(liked):
        raise InputError(f"data.interactions: no events are left. Counts by rule: {summary}")
    return Tables(
        log=log,
        liked=liked,
        withdrawn=None,
        guests=None,
        catalogue=_catalogue(inputs, log.item_ids[np.flatnonzero(np.bincount(log.items[liked]))]),
        users=None,
        tags=read_tags(inputs.sources["tags"], settings) if "tags" in inputs.sources else None,
        test=_test(inputs),
        reading=settings.model_dump(include={"columns", "day_first", "min_rating"}),
        summary=summary | {"columns": log.columns},
    )
