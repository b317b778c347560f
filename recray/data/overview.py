"""What a person needs to see of a table to catch a misreading, as JSON."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from recray.data.likes import Events
from recray.data.values import time_text

SAMPLE_ROWS = 3
BUSIEST = 3
_SHOWN_CHARACTERS = 60


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return value[:_SHOWN_CHARACTERS]
    return "" if np.isnan(value) else f"{value:.7g}"


def _spread_out(count: int) -> np.ndarray:
    """The first row, the last and some between."""
    return np.unique(np.linspace(0, count - 1, min(count, SAMPLE_ROWS)).astype(int))


def log_rows(events: Events) -> list[dict[str, str]]:
    """A few rows of the log of `events`, as they were understood."""
    log, rows = events.log, []
    for at in _spread_out(len(log.users)):
        row = {"user": _cell(log.user_ids[log.users[at]]), "item": _cell(log.item_ids[log.items[at]])}
        if log.times is not None:
            row["time"] = time_text(log.times[at])
        if "rating" in log.columns:
            row["rating"] = _cell(log.ratings[at])
        if log.types is not None:
            row["type"] = _cell(log.type_names[log.types[at]])
        if log.quantities is not None:
            row["quantity"] = _cell(log.quantities[at])
        rows.append(row | {"like": "yes" if at in events.liked else "no"})
    return rows


def frame_rows(frame: pd.DataFrame) -> list[dict[str, str]]:
    """A few rows of `frame`, as text."""
    rows = frame.iloc[_spread_out(len(frame))].to_dict("records")
    return [{str(label): _cell(value) for label, value in row.items()} for row in rows]


def table(shown: dict[str, str], rows: list[dict[str, str]], encoding: str | None = None) -> dict[str, Any]:
    """A table's columns with their roles, which are `shown`; some `rows`; and its `encoding` if that was a guess.

    Columns are listed in pairs, since stored JSON need not keep the order of an object's keys.
    """
    names = list(rows[0]) if rows else []
    return {
        "columns": [[label, role] for label, role in shown.items()],
        "sample": [names, *([row[name] for name in names] for row in rows)],
        "encoding": None if encoding is None or encoding.startswith("utf") else encoding,
    }


def busiest(numbers: np.ndarray, ids: np.ndarray) -> list[dict[str, Any]]:
    """The most frequent of `numbers`, which index `ids`, with their events and their shares of all."""
    counts = np.bincount(numbers)
    least = np.sort(counts)[-BUSIEST:][0]
    top = sorted(np.flatnonzero(counts >= max(least, 1)), key=lambda at: (-counts[at], ids[at]))[:BUSIEST]
    return [{"id": _cell(ids[at]), "events": int(counts[at]), "share": float(counts[at] / len(numbers))} for at in top]


def of_likes(events: Events, titles: pd.Series, weights: dict[str, float]) -> dict[str, Any]:
    """The time range of `events`, their busiest users and items (with `titles`), and their types (with `weights`)."""
    log, liked = events.log, events.liked
    found: dict[str, Any] = {
        "time_range": None if log.times is None else [time_text(log.times.min()), time_text(log.times.max())],
        "busiest_users": busiest(log.users[liked], log.user_ids),
        "busiest_items": [
            item | {"title": _cell(titles.get(item["id"], ""))} for item in busiest(log.items[liked], log.item_ids)
        ],
        "types": {},
    }
    if log.types is not None:
        counts = np.bincount(log.types, minlength=len(log.type_names))
        for name, count in zip(log.type_names, counts, strict=True):
            found["types"][name] = {"rows": int(count), "weight": weights[name]}
    return found
