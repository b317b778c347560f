"""Reads all of a job's tables, and says which rows of the log are likes. Nothing is split or numbered yet."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from recray.base.errors import InputError
from recray.data import overview
from recray.data.catalogue import ById, read_catalogue, read_users
from recray.data.columns import UNUSED
from recray.data.ids import respelt
from recray.data.in_log import filled_from, items_in_log, no_catalogue
from recray.data.likes import NEVER as NEVER
from recray.data.likes import Events, check_types, decided, judge
from recray.data.log import Log
from recray.data.log_columns import ROLES
from recray.data.published import Inputs
from recray.data.readers import Rows, read_rows
from recray.data.rules import Rules
from recray.data.tags import read_tags
from recray.data.values import time_text

MIN_MATCH = 0.05  # of the log's items, for a catalogue to be believed
_TEXT_ROLES = "title", "categories"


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
        listed: The ids in `data.items`. The other items of `catalogue` are known only from their first event on.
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
    listed: pd.Index
    users: pd.DataFrame | None
    tags: pd.DataFrame | None
    test: Log | None
    reading: dict[str, Any]
    summary: dict[str, Any]


def _check_zero_user(log: Log) -> None:
    """User 0 is the first user in some logs, and all the guests in others."""
    counts = np.bincount(log.users + 1)[1:]
    if len(counts) < 3 or not re.fullmatch(r"0+(\.0)?", spelling := log.user_ids[counts.argmax()]):
        return
    second, most = np.sort(counts)[-2:]
    counted_from_zero = np.isin(["1", "1.0"], log.user_ids).any()
    if most > (10 if counted_from_zero else 3) * second:
        raise InputError(
            f"data.interactions: user {spelling!r} has {most:,} rows, and the next busiest {second:,}. "
            f"If it stands for guests, set data.guests=[{spelling}]. If it is one user, set data.guests=[]."
        )


def _check_log(rows: Rows, rules: Rules) -> None:
    log = rows.log
    if rules.min_rating is not None and "rating" not in log.columns:
        raise InputError("data.min_rating is set, but the log has no rating column. Set data.columns.rating.")
    check_types(log, rules.types)
    if rules.guests is None:
        _check_zero_user(log)


def _no_events(events: Events) -> InputError:
    counts = ", ".join(f"{rule.replace('_', ' ')} {count:,}" for rule, count in events.counts.items() if count)
    columns = ", ".join(f"{role} = {label}" for role, label in events.log.columns.items())
    return InputError(
        f"data.interactions: no events are left. Counts by rule: {counts or 'no rows'}. The columns were: {columns}. "
        "A setting such as data.columns.rating=none leaves one unused."
    )


def _require_match(table: ById, logged: pd.Index, role: str, least: float) -> None:
    ids = table.frame.index
    matched = np.count_nonzero(ids.get_indexer(logged) >= 0)
    if matched <= least * len(logged):
        name = "catalogue" if role == "item" else "user table"
        raise InputError(
            f"data.{role}s: only {matched:,} of the log's {len(logged):,} {role}s are in the {name}. "
            f"The log has ids like {list(logged[:3])}, the {name} {list(ids[:3])}. "
            f"Check data.{role}_columns.id and data.columns.{role}."
        )


def _by_id_overview(table: ById) -> dict[str, Any]:
    rows = overview.frame_rows(table.frame.rename_axis("id").reset_index(allow_duplicates=True))
    return overview.table(table.shown, rows, table.encoding) | {"rows": len(table.frame), "repeated": table.repeated}


def _test(inputs: Inputs, rules: Rules, users: pd.Index, items: pd.Index, seed: int) -> tuple[Log, dict[str, Any]]:
    rows = read_rows(inputs.sources["test"], "data.test", rules, side_file=True)
    events = judge(rows, decided(rules, rows), seed)
    test = events.log.take(np.sort(events.standing))
    test = replace(test, user_ids=respelt(test.user_ids, users), item_ids=respelt(test.item_ids, items))
    if not (users.get_indexer(test.user_ids) >= 0).any():
        raise InputError(
            f"data.test: none of its users, such as {list(test.user_ids[:3])}, is in the log, "
            f"whose ids are like {list(users[:3])}."
        )
    return test, overview.table(rows.shown, overview.log_rows(events), rows.encoding)


def _tags(inputs: Inputs, rules: Rules, users: pd.Index, items: pd.Index) -> tuple[pd.DataFrame, dict[str, Any]]:
    tags, shown = read_tags(inputs.sources["tags"], inputs.settings.tag_columns, rules.day_first)
    tags = tags.assign(item=respelt(tags["item"].to_numpy(), items), user=respelt(tags["user"].to_numpy(), users))
    first = tags.head(overview.SAMPLE_ROWS)
    return tags, overview.table(shown, overview.frame_rows(first.assign(time=list(map(time_text, first["time"])))))


def _read_log(inputs: Inputs, seed: int) -> tuple[Events, pd.DataFrame, Rules, dict[str, Any]]:
    """The log's events; what it says of its items; the rules that it was read by; and what to show of it."""
    rules = Rules.of(inputs.settings)
    rows = read_rows(inputs.sources["interactions"], "data.interactions", rules)
    _check_log(rows, rules)
    given = {role: name for role, name in rules.columns.items() if name is not None}
    rules = decided(rules, rows)
    events = judge(rows, rules, seed)
    if not len(events.liked):
        raise _no_events(events)
    in_log = items_in_log(rows, events.is_like, given)
    rejected = [role for role in _TEXT_ROLES if role in rows.texts and role not in in_log]
    columns = {role: label for role, label in rows.log.columns.items() if role not in rejected}
    saved = dict.fromkeys(ROLES) | given | dict.fromkeys(rejected, UNUSED)
    saved |= {role: label for role, label in columns.items() if role in ROLES}
    shown = {label: "unused" if role in rejected else role for label, role in rows.shown.items()}
    summary = events.counts | {
        "columns": columns,
        "guest_ids": rows.guest_ids,
        "tables": {"interactions": overview.table(shown, overview.log_rows(events), rows.encoding)},
    }
    return events, in_log, rules.model_copy(update={"columns": saved, "integer_ids": rows.integer_ids}), summary


def load_tables(inputs: Inputs, seed: int) -> Tables:
    """Reads the tables that `inputs` names. The `seed` orders events of one time."""
    settings, sources = inputs.settings, inputs.sources
    events, in_log, rules, summary = _read_log(inputs, seed)
    log, tables = events.log, summary["tables"]
    user_ids, item_ids = pd.Index(log.user_ids, dtype=object), pd.Index(log.item_ids, dtype=object)
    if events.guests:
        item_ids = item_ids.append(pd.Index(events.guests.item_ids, dtype=object)).unique()

    catalogue = no_catalogue()
    if "items" in sources:
        items = read_catalogue(sources["items"], "data.items", rules, item_ids, wanted=settings.item_columns.attributes)
        _require_match(items, item_ids[np.flatnonzero(np.bincount(log.items[events.liked]))], "item", MIN_MATCH)
        catalogue, tables["items"] = items.frame, _by_id_overview(items)
        item_columns = rules.item_columns | items.columns
        rules = rules.model_copy(update={"item_columns": item_columns, "item_attributes": items.attributes})
    listed = catalogue.index
    catalogue = filled_from(catalogue, in_log)
    if "price" in catalogue and "price" not in rules.item_attributes:
        rules = rules.model_copy(update={"item_attributes": rules.item_attributes | {"price": "number"}})

    users = tags = test = None
    if "users" in sources:
        table = read_users(sources["users"], settings, rules, user_ids)
        _require_match(table, user_ids, "user", least=0)
        users, tables["users"] = table.frame, _by_id_overview(table)
        summary["users_with_attributes"] = int(np.count_nonzero(users.index.get_indexer(user_ids) >= 0))
    if "tags" in sources or "test" in sources:
        item_ids = item_ids.append(listed).unique()
    if "tags" in sources:
        tags, tables["tags"] = _tags(inputs, rules, user_ids, item_ids)
    if "test" in sources:
        test, tables["test"] = _test(inputs, rules, user_ids, item_ids, seed)
    return Tables(
        log=log,
        liked=events.liked,
        withdrawn=events.withdrawn,
        guests=events.guests,
        catalogue=catalogue,
        listed=listed,
        users=users,
        tags=tags,
        test=test,
        reading=rules.model_dump(),
        summary=summary | overview.of_likes(events, catalogue["title"], rules.types),
    )
