"""From a job's tables to its `Dataset`: thin the log, split it, and number its users and items."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from recray.base.errors import InputError
from recray.data.attributes import to_attributes
from recray.data.dataset import Dataset, Tags
from recray.data.interactions import Interactions, incidence, offsets, spans
from recray.data.loading import NEVER, Tables, load_tables
from recray.data.published import Inputs
from recray.data.readers import Log
from recray.data.settings import DataSettings
from recray.data.splits import TEST, TRAIN, VALID, Split, choose_split
from recray.data.thinning import k_core, new_or_stronger, users_repeat
from recray.data.vocabulary import Vocabulary

MAX_ITEMS = 10_000_000


@dataclass(frozen=True)
class _SplitLog:
    """The events that are kept. Users and items still have the numbers that reading gave them."""

    rows: np.ndarray  # of the log
    events: Interactions
    withdrawn: np.ndarray | None
    split: Split
    parts: np.ndarray
    repeats: bool
    counts: dict[str, int]


def as_interactions(log: Log, rows: np.ndarray) -> Interactions:
    """The given rows of a log, which are in order of user and time. Items keep the log's numbers."""
    times = np.zeros(len(log.users), np.int64) if log.times is None else log.times
    optional = log.types, log.weights, log.quantities, log.baskets
    unarranged = Interactions(offsets(np.zeros(0)), log.items, log.ratings, times, len(log.item_ids), *optional)
    return unarranged.take(rows, offsets(np.bincount(log.users[rows], minlength=len(log.user_ids))))


def _thin_and_split(tables: Tables, settings: DataSettings, repeats: bool, keep_withdrawn: bool) -> _SplitLog:
    rows, withdrawn = tables.liked, tables.withdrawn
    if withdrawn is not None and not keep_withdrawn:
        rows, withdrawn = rows[withdrawn == NEVER], None
    liked = as_interactions(tables.log, rows)
    distinct = new_or_stronger(liked, withdrawn)
    merged = np.ones(len(rows), bool) if repeats else distinct
    keep = k_core(liked, merged, settings.min_user_events, settings.min_item_events)
    counts = {"repeats": int((~distinct).sum()), "outside_core": int(merged.sum() - keep.sum())}
    if not keep.any():
        raise InputError(
            "data.interactions: no events are left, after returns, data.min_user_events and data.min_item_events."
        )
    events = liked.where(keep)
    split, parts = choose_split(events, settings, given_test=tables.test is not None)
    return _SplitLog(rows[keep], events, None if withdrawn is None else withdrawn[keep], split, parts, repeats, counts)


def _split_log(tables: Tables, settings: DataSettings) -> _SplitLog:
    """A split by time keeps an event until it is taken back. The others have no common clock, and drop it at once."""
    may_repeat = settings.repeats == "keep" or (settings.repeats == "auto" and settings.split != "last")
    found = _thin_and_split(tables, settings, may_repeat, keep_withdrawn=True)
    repeats = may_repeat
    if may_repeat and settings.repeats == "auto":
        repeats = users_repeat(found.events.where(found.parts <= TRAIN))
    if repeats != may_repeat and found.counts["repeats"]:
        found = _thin_and_split(tables, settings, repeats, keep_withdrawn=True)
    if found.withdrawn is not None and not found.split.by_time:
        found = _thin_and_split(tables, settings, repeats, keep_withdrawn=False)
    return replace(found, repeats=repeats)


def _used(ids: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return ids[np.flatnonzero(np.bincount(numbers))]


def _guest_parts(guests: Log, split: Split) -> np.ndarray:
    """A basket is in the part of its last event."""
    assert guests.times is not None
    closing_times = np.zeros(len(guests.user_ids), np.int64)
    np.maximum.at(closing_times, guests.users, guests.times)
    return split.parts_at(closing_times)[guests.users]


def _vocabularies(
    tables: Tables, found: _SplitLog, guests: Log | None, listed: np.ndarray
) -> tuple[Vocabulary, Vocabulary, list[list[int]]]:
    """The users, the items, and how many of each are known after each part. `listed` items are known from the start."""
    log, users, items = tables.log, Vocabulary(), Vocabulary()
    sizes: list[list[int]] = []
    guest_parts = _guest_parts(guests, found.split) if guests else None
    for part in found.split.parts:
        rows = found.rows[found.parts == part]
        new_items = [_used(log.item_ids, log.items[rows])]
        if guests:
            new_items.append(_used(guests.item_ids, guests.items[guest_parts == part]))
        if not sizes:
            new_items.append(listed)
        users = users.extended(_used(log.user_ids, log.users[rows]))
        items = items.extended(np.concatenate(new_items))
        sizes.append([len(users), len(items)])
    if tables.test:
        items = items.extended(tables.test.item_ids)
    if len(items) > MAX_ITEMS:
        raise InputError(f"The log and catalogue hold {len(items):,} items, over the limit of {MAX_ITEMS:,}.")
    return users, items, sizes


def _renumbered(
    events: Interactions, old_rows: np.ndarray, item_numbers: np.ndarray, n_items: int
) -> tuple[Interactions, np.ndarray]:
    """The rows `old_rows` in that order, with their items' new numbers; and the place that each event came from."""
    places = spans(events.indptr[old_rows], events.indptr[old_rows + 1])
    moved = events.take(places, offsets(events.lengths[old_rows]), n_items)
    baskets = None
    if moved.baskets is not None:  # each is named by the place of its first event in its user's history
        step = np.arange(len(moved)) - moved.indptr[moved.users]
        keys = moved.users.astype(np.int64) << 32 | moved.baskets.clip(min=0)
        _, first_places, basket_of = np.unique(keys, return_index=True, return_inverse=True)
        baskets = np.where(moved.baskets >= 0, step[first_places][basket_of], step).astype(np.int32)
    return replace(moved, items=item_numbers[moved.items], baskets=baskets), places


def _guest_baskets(guests: Log, split: Split, items: Vocabulary, n_items: int) -> tuple[Interactions, np.ndarray]:
    """A row for each basket, in order of time; and each event's part."""
    rows = np.argsort(guests.users, kind="stable")
    baskets = as_interactions(guests, rows)
    filled = np.flatnonzero(baskets.lengths)
    by_time = filled[np.argsort(baskets.times[baskets.indptr[filled]], kind="stable")]
    baskets, places = _renumbered(baskets, by_time, items.numbers(guests.item_ids), n_items)
    return baskets, _guest_parts(guests, split)[rows][places]


def _given_test(test: Log, users: Vocabulary, items: Vocabulary) -> Interactions:
    test_users, test_items = users.numbers(test.user_ids)[test.users], items.numbers(test.item_ids)[test.items]
    known = test_users >= 0
    return Interactions.of_pairs(test_users[known], test_items[known], len(users), len(items))


def _tags(table: pd.DataFrame | None, users: Vocabulary, items: Vocabulary) -> Tags:
    if table is None:
        return Tags(np.zeros(0, int), np.zeros(0, object), np.zeros(0, int), np.zeros(0, np.int64))
    known = table[items.numbers(table["item"]) >= 0].sort_values(["item", "tag", "user", "time"])
    if len(table) and not len(known):
        raise InputError(
            f"data.tags: none of its items, such as {table['item'].iloc[0]!r}, is in the log or catalogue."
        )
    return Tags(
        items=items.numbers(known["item"]),
        words=known["tag"].to_numpy(object),
        users=users.numbers(known["user"]),
        times=known["time"].to_numpy(np.int64),
    )


def _summary(data: Dataset, tables: Tables, found: _SplitLog) -> dict[str, Any]:
    events, parts, split = data.events, data.parts, data.split
    logged = data.item_ids[: events.n_items][events.popularity > 0]
    in_catalogue = int((tables.catalogue.index.get_indexer(logged) >= 0).sum())
    tied = (np.diff(events.times) == 0) & (np.diff(events.users) == 0)
    judged = np.bincount(events.users[parts > TRAIN], minlength=events.n_users)
    test, known_users = data.targets(TEST), data.size(VALID)[0]
    return {
        "users": events.n_users,
        "items": len(logged),
        "interactions": len(events),
        **tables.summary,
        **found.counts,
        "tied_times": 0 if tables.log.times is None else int(tied.sum()),
        "users_too_short_to_split": 0 if split.by_time else int((judged == 0).sum()),
        "items_missing_from_catalogue": len(logged) - in_catalogue if len(tables.catalogue) else 0,
        "items_only_in_catalogue": len(tables.catalogue) - in_catalogue,
        "items_with_text": int(((data.titles != "") | (data.categories != "")).sum()),
        "tags": len(data.tags.items),
        "train": int((parts <= TRAIN).sum()),
        "valid": int((parts == VALID).sum()),
        "test": len(test),
        "test_events_of_new_users": int(test.lengths[known_users:].sum()),
        "new_test_users": int(np.count_nonzero(test.lengths[known_users:])),
        "split": split.description,
        "split_kind": split.kind,
        "horizon_seconds": split.horizon and split.horizon / 1e9,
        "cuts": split.ends and [pd.Timestamp(end).isoformat(timespec="seconds") for end in split.ends[-3:]],
        "repeats_kept": data.repeats,
        "order": "file order" if tables.log.times is None else "time",
    }


def load_dataset(inputs: Inputs, seed: int) -> Dataset:
    """Reads, splits and numbers a job's data.

    Args:
        inputs: The files or DataFrames, and the settings to read them by.
        seed: Orders events of one time.
    """
    tables = load_tables(inputs, seed)
    log, catalogue = tables.log, tables.catalogue
    found = _split_log(tables, inputs.settings)
    guests = tables.guests if found.split.by_time else None
    listed = tables.listed.to_numpy(object)
    users, items, sizes = _vocabularies(tables, found, guests, listed)
    n_users, n_items = sizes[-1]

    item_numbers = items.numbers(log.item_ids)
    events, places = _renumbered(found.events, Vocabulary(log.user_ids).numbers(users.ids), item_numbers, n_items)
    withdrawn = None if found.withdrawn is None else found.withdrawn[places]
    guest_baskets, guest_parts = _guest_baskets(guests, found.split, items, n_items) if guests else (None, None)

    row_users, row_items = users.numbers(log.user_ids)[log.users], item_numbers[log.items]
    left_out = (row_users >= 0) & (row_items >= 0) & (row_items < n_items)
    left_out[found.rows if found.withdrawn is None else found.rows[found.withdrawn == NEVER]] = False
    texts = catalogue[["title", "categories"]].reindex(items.ids, fill_value="")
    data = Dataset(
        events=events,
        split=found.split,
        parts=found.parts[places],
        withdrawn=withdrawn,
        repeats=found.repeats,
        given_test=_given_test(tables.test, users, items) if tables.test else None,
        guests=guest_baskets,
        guest_parts=guest_parts,
        user_ids=users.ids,
        item_ids=items.ids,
        sizes=sizes,
        titles=texts["title"].to_numpy(object),
        categories=texts["categories"].to_numpy(object),
        item_attributes=to_attributes(catalogue.drop(columns=["title", "categories"]), items.ids),
        user_attributes=to_attributes(tables.users, users.ids),
        tags=_tags(tables.tags, users, Vocabulary(items.ids[:n_items])),
        dropped=incidence(row_users[left_out], row_items[left_out], (n_users, n_items)),
        reading=tables.reading | {"repeats": "keep" if found.repeats else "merge"},
        summary={},
    )
    return replace(data, summary=_summary(data, tables, found) | {"synthetic": inputs.settings.synthetic})
