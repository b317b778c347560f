"""The log, split by time, and the windows that the fits see.

Users and items are numbered by the part in which they first occur, so every window is a prefix of
both ranges, and nothing about a later part (not even how many ids it adds) shows in an earlier one.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from recray.base.codec import record
from recray.base.errors import InputError
from recray.data import values
from recray.data.cleaning import clean, threshold
from recray.data.interactions import Interactions, incidence, offsets
from recray.data.published import Inputs
from recray.data.readers import Log, read_catalogue, read_log, read_tags
from recray.data.settings import DataSettings
from recray.data.window import Window

TRAIN, VALID, TEST = range(3)
MAX_ITEMS = 10_000_000
MIN_MATCH = 0.05  # of the log's items, for a catalogue to be believed
VALID_SHARE = 0.1  # of the events before `test_from`, when `valid_from` is not set


@record
class Tags:
    items: np.ndarray
    words: np.ndarray
    users: np.ndarray  # -1 for an author who is not in the log
    times: np.ndarray


@record
class Dataset:
    events: Interactions
    parts: np.ndarray  # TRAIN, VALID or TEST for each event
    given_test: Interactions | None
    user_ids: np.ndarray
    item_ids: np.ndarray
    sizes: list[list[int]]  # users and items known up to each part
    titles: np.ndarray
    categories: np.ndarray
    tags: Tags
    dropped: sparse.csr_array  # pairs that the rules left out, but that the user has still seen
    summary: dict[str, Any]

    def window(self, part: int, without: np.ndarray | None = None) -> Window:
        """The events up to `part`, less those flagged in `without`, which is aligned with them."""
        keep = self.parts <= part
        if without is not None:
            keep[keep] = ~without
        n_users, n_items = self.sizes[part]
        events = self.events.where(keep, n_users, n_items)
        tagged = self._known_tags(events, keep)
        texts = self.user_ids[:n_users], self.item_ids[:n_items], self.titles[:n_items], self.categories[:n_items]
        return Window(events, *texts, self.tags.items[tagged], self.tags.words[tagged])

    def _known_tags(self, events: Interactions, keep: np.ndarray) -> np.ndarray:
        """Tags written after their author's last event in the window, or on an item of a later event, are not known."""
        tags = self.tags
        known = tags.items < events.n_items
        if keep.all() or not len(tags.items):
            return known
        authored = (tags.users >= 0) & (tags.users < events.n_users)
        known &= authored | (tags.users < 0)
        later = self.events.where(~keep).matrix
        known &= ~(authored & (later[np.maximum(tags.users, 0), tags.items] > 0))
        if events.times.any():
            ends = events.times[events.indptr[1:] - 1]
            known &= tags.times <= np.where(authored, ends[np.where(authored, tags.users, 0)], ends.max())
        return known

    def new_edges(self, pairs: Log) -> Interactions:
        """The pairs that the training events lack, among their users and items.

        A file that repeats most of the training events is the log with edges added. The held-out events
        in it are then no edges either, and taking them for such would leak them.
        """
        train = self.window(TRAIN).events
        users = pd.Index(self.user_ids[: train.n_users]).get_indexer(pairs.user_ids)[pairs.users]
        items = pd.Index(self.item_ids[: train.n_items]).get_indexer(pairs.item_ids)[pairs.items]
        known = (users >= 0) & (items >= 0)
        if len(known) and not known.any():
            raise InputError("augment.edges: none of its pairs has a user and an item of the training events.")
        given = incidence(users[known], items[known], train.matrix.shape)
        seen = train.matrix
        if given.multiply(seen).nnz > seen.nnz / 2:
            seen = (self.events.matrix + self.dropped)[: train.n_users, : train.n_items]
        edges = (given > seen).tocoo()
        trained = train.popularity[edges.col] > 0
        return Interactions.of_pairs(edges.row[trained], edges.col[trained], train.n_users, train.n_items)

    def targets(self, part: int) -> Interactions:
        if part == TEST and self.given_test is not None:
            return self.given_test
        return self.events.where(self.parts == part, *self.sizes[part])


def _moment(text: str, key: str, settings: DataSettings) -> int:
    return int(values.times(values.Column(pa.array([text], pa.large_string()), "settings", key), settings.day_first)[0])


def _split(log: Log, rows: np.ndarray, settings: DataSettings, given_test: bool) -> np.ndarray:
    if settings.test_from or settings.valid_from:
        if log.times is None:
            raise InputError("data.test_from and data.valid_from need a time column, and the log has none.")
        if given_test == bool(settings.test_from):
            raise InputError("A split at a date needs either data.test_from or data.test, and not both.")
        times = log.times[rows]
        test = (
            times >= _moment(settings.test_from, "data.test_from", settings) if settings.test_from else times != times
        )
        if test.all() or (settings.test_from and not test.any()):
            first, last = (pd.Timestamp(int(time)) for time in (times.min(), times.max()))
            raise InputError(
                f"data.test_from={settings.test_from} is outside the log, which runs from {first} to {last}."
            )
        if settings.valid_from:
            start = _moment(settings.valid_from, "data.valid_from", settings)
        else:
            start = int(np.quantile(times[~test], 1 - VALID_SHARE, method="higher"))
        return np.where(test, TEST, np.where(times >= start, VALID, TRAIN)).astype(np.int8)
    lengths = np.bincount(log.users[rows])
    held = 1 if given_test else 2
    steps_back = np.repeat(offsets(lengths)[1:], lengths) - 1 - np.arange(len(rows))
    return (np.maximum(held - steps_back, TRAIN) * np.repeat(lengths > held, lengths)).astype(np.int8)


def _numbered(blocks: list[np.ndarray]) -> tuple[pd.Index, list[int]]:
    """Each block's new ids in sorted order, and the running totals."""
    ids, sizes = pd.Index([], dtype=object), []
    for block in blocks:
        ids = ids.append(pd.Index(np.sort(pd.Index(block, dtype=object).difference(ids, sort=False)), dtype=object))
        sizes.append(len(ids))
    return ids, sizes


def _used(ids: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return ids[np.flatnonzero(np.bincount(codes))]


def _tags(inputs: Inputs, users: pd.Index, items: pd.Index) -> Tags:
    if "tags" not in inputs.sources:
        return Tags(np.zeros(0, int), np.zeros(0, object), np.zeros(0, int), np.zeros(0, np.int64))
    frame = read_tags(inputs.sources["tags"], inputs.settings).sort_values(["item", "tag", "user", "time"])
    known = items.get_indexer(frame["item"]) >= 0
    if len(frame) and not known.any():
        raise InputError(
            f"data.tags: none of its items, such as {frame['item'].iloc[0]!r}, is in the log or catalogue."
        )
    frame = frame[known]
    words, times = frame["tag"].to_numpy(object), frame["time"].to_numpy(np.int64)
    return Tags(items.get_indexer(frame["item"]), words, users.get_indexer(frame["user"]), times)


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


def load_dataset(inputs: Inputs, seed: int) -> Dataset:
    settings = inputs.settings
    log = read_log(inputs.sources["interactions"], "data.interactions", settings)
    if settings.min_rating is not None and "rating" not in log.columns:
        raise InputError("data.min_rating is set, but the log has no rating column. Set data.columns.rating.")
    rows, counts = clean(log, settings, seed)
    if not len(rows):
        raise InputError(f"data.interactions: no events are left. Counts by rule: {counts}")
    test = read_log(inputs.sources["test"], "data.test", settings, lenient=True) if "test" in inputs.sources else None
    parts, logged = _split(log, rows, settings, test is not None), _used(log.item_ids, log.items[rows])
    catalogue = _catalogue(inputs, logged)

    user_blocks = [_used(log.user_ids, log.users[rows[parts == part]]) for part in (TRAIN, VALID, TEST)]
    item_blocks = [_used(log.item_ids, log.items[rows[parts == part]]) for part in (TRAIN, VALID, TEST)]
    item_blocks[TRAIN] = np.concatenate([item_blocks[TRAIN], catalogue.index.to_numpy(object)])
    user_ids, n_users = _numbered(user_blocks)
    item_ids, n_items = _numbered([*item_blocks, test.item_ids if test else logged[:0]])
    if len(item_ids) > MAX_ITEMS:
        raise InputError(f"The log and catalogue hold {len(item_ids):,} items, over the limit of {MAX_ITEMS:,}.")
    users = user_ids.get_indexer(log.user_ids).astype(np.int32)[log.users]
    items = item_ids.get_indexer(log.item_ids).astype(np.int32)[log.items]
    order = np.argsort(users[rows], kind="stable")
    rows, parts = rows[order], parts[order]
    times = np.zeros(len(rows), np.int64) if log.times is None else log.times[rows]
    events = Interactions(offsets(np.bincount(users[rows])), items[rows], log.ratings[rows], times, n_items[TEST])
    left_out = (users >= 0) & (items >= 0) & (items < events.n_items)
    left_out[rows] = False

    given_test = None
    if test:
        test_users = user_ids.get_indexer(test.user_ids)[test.users]
        keep = (test_users >= 0) & ~(test.ratings < np.float32(threshold(test, settings)))
        test_items = item_ids.get_indexer(test.item_ids)[test.items]
        given_test = Interactions.of_pairs(test_users[keep], test_items[keep], len(user_ids), len(item_ids))
    text = catalogue.reindex(item_ids, fill_value="")
    tags = _tags(inputs, user_ids, item_ids[: events.n_items])
    missing = int((catalogue.index.get_indexer(logged) < 0).sum())
    summary = (
        {"users": events.n_users, "items": len(logged), "interactions": len(events)}
        | counts
        | {
            "users_too_short_to_split": int((events.lengths <= (1 if test else 2)).sum()),
            "items_missing_from_catalogue": missing if len(catalogue) else 0,
            "items_only_in_catalogue": len(catalogue) - len(logged) + missing,
            "items_with_text": int(((text["title"] != "") | (text["categories"] != "")).sum()),
            "tags": len(tags.items),
            "train": int((parts == TRAIN).sum()),
            "valid": int((parts == VALID).sum()),
            "test": int((parts == TEST).sum()) if given_test is None else len(given_test),
            "split": "given test file" if test else "at a date" if settings.test_from else "last event",
            "order": "file order" if log.times is None else "time",
            "columns": log.columns,
            "synthetic": settings.synthetic,
        }
    )
    dropped = incidence(users[left_out], items[left_out], (events.n_users, events.n_items))
    sizes = [[n_users[part], n_items[part]] for part in (TRAIN, VALID, TEST)]
    texts = text["title"].to_numpy(object), text["categories"].to_numpy(object)
    ids = user_ids.to_numpy(object), item_ids.to_numpy(object)
    return Dataset(events, parts, given_test, *ids, sizes, *texts, tags, dropped, summary)
