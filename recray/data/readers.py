"""The tables that users give: logs, catalogues, tags and lists of ids."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc

from recray.base.errors import InputError
from recray.data import values
from recray.data.columns import MAX_PREAMBLE, USUAL_NAMES, Schema, Table, find_columns
from recray.data.formats import sheets
from recray.data.settings import DataSettings
from recray.data.sheet import Sheet, check_size, plain_name
from recray.data.values import NO_TIME, Column
from recray.data.window import CATEGORY_SEPARATOR

MAX_TEXT = 2000  # characters kept of a title or a list of categories


def _log_order(table: Table) -> dict[str, int]:
    """User, item, rating, time; but a column of times is taken for the time wherever it stands."""
    rest = range(2, min(table.width, 4))
    time = next((at for at in reversed(rest) if table.mostly(at, values.looks_like_time)), 3)
    rating = next((at for at in rest if at != time), 4)
    numeric = rating < table.width and table.mostly(rating, values.is_number)
    return {"user": 0, "item": 1, "time": time} | ({"rating": rating} if numeric else {})


def _catalogue_order(table: Table) -> dict[str, int]:
    return {"id": 0, "title": 1} | ({"categories": 2} if table.width == 3 else {})


def _tag_order(table: Table) -> dict[str, int]:
    return {"item": 0, "tag": 1} if table.width == 2 else {"user": 0, "item": 1, "tag": 2, "time": 3}


LOG = Schema("data.columns", ("user", "item", "time", "rating"), ("user", "item"), _log_order)
CATALOGUE = Schema("data.item_columns", ("id", "title", "categories"), ("id",), _catalogue_order)
TAGS = Schema("data.tag_columns", ("item", "tag", "user", "time"), ("item", "tag"), _tag_order)


@dataclass
class Log:
    """Rows in file order. `users` and `items` index `user_ids` and `item_ids`."""

    users: np.ndarray
    items: np.ndarray
    user_ids: np.ndarray
    item_ids: np.ndarray
    ratings: np.ndarray  # NaN where there is none
    times: np.ndarray | None
    without_id: int = 0
    columns: dict[str, str] = field(default_factory=dict)
    types: np.ndarray | None = None  # int8, indexing `type_names`
    type_names: list[str] = field(default_factory=list)
    weights: np.ndarray | None = None  # float32: the weight of each row's type, at most 1
    quantities: np.ndarray | None = None  # float32
    baskets: np.ndarray | None = None  # int32


def _check_order(table: Table, roles: Mapping[str, int], columns: Mapping[str, Column]) -> None:
    """Refuses a file with no header if reading it as user, item, ... is implausible."""
    n_users, n_items = (pc.count_distinct(columns[role].values).as_py() for role in LOG.required)
    rows, problem = len(columns["user"].values), None
    if rows >= 200 and n_items > 0.9 * rows and n_users < 0.2 * rows:
        problem = f"nearly every item would occur once, among only {n_users:,} users"
    elif table.width > 2 and any(table.mostly(roles[role], _is_date) for role in LOG.required):
        problem = "an id column holds dates"
    elif table.width > 2 and rows >= 200 and n_items <= 10 and len(set(table.cells(2))) > 50 and "time" not in roles:
        problem = f"there would be only {n_items} items"
    if problem:
        raise InputError(
            f"{table.sheet.name} has no header, and user, item, rating, time is an implausible order: {problem}. "
            "Give the positions, as in data.columns.item=0 data.columns.user=1."
        )


def _is_date(cell: str) -> bool:
    return values.looks_like_time(cell) and not values.is_number(cell) and cell[0].isdigit()


def _rows_with(columns: Mapping[str, Column], roles: tuple[str, ...]) -> tuple[dict[str, pa.Array], pa.Array, int]:
    """The roles' texts; which rows have them all; and how many others are not simply blank."""
    text = {role: values.texts(columns[role]) for role in roles}
    filled = np.array([pc.not_equal(part, "").to_numpy(False) for part in text.values()])
    keep = filled.all(0)
    if len(roles) > 1:  # the header again, where files were pasted together
        keep &= ~np.all([pc.equal(text[role], columns[role].label).to_numpy(False) for role in roles], 0) | all(
            columns[role].label.isdecimal() for role in roles
        )
    used, odd = np.asarray(filled.any(0) & ~filled.all(0)), np.flatnonzero(~filled.any(0))
    for column in columns.values() if len(odd) else ():
        used[odd] |= pc.not_equal(values.texts(Column(column.values.take(odd), "", "")), "").to_numpy(False)
    return text, pa.array(keep), int(used.sum())


def _coded(parts: list[pa.Array]) -> tuple[np.ndarray, np.ndarray]:
    coded = pa.concat_arrays(parts).dictionary_encode()
    return coded.indices.to_numpy(), coded.dictionary.to_numpy(False)


def _present(sheet: Sheet, given: Mapping[str, str | None]) -> dict[str, str | None]:
    names = {plain_name(cell) for row in sheet.head[:MAX_PREAMBLE] for cell in row}
    headed = bool(names & set(USUAL_NAMES["user"]))
    return {
        role: name
        for role, name in given.items()
        if name and (name == "none" or (not headed if name.isdecimal() else plain_name(name) in names))
    }


def read_log(source: Any, key: str, settings: DataSettings, pairs_only: bool = False, lenient: bool = False) -> Log:
    """`lenient` is for a side file, which may use the usual column names in place of the log's."""
    given = settings.columns.model_dump() | ({"time": "none", "rating": "none"} if pairs_only else {})
    users, items, ratings, stamps, without_id = [], [], [], [], 0
    labels: dict[str, str] = {}
    for sheet in sheets(source, key):
        table, roles = find_columns(sheet, LOG, _present(sheet, given) if lenient else given)
        columns = table.read(roles)
        if key == "data.interactions" and table.header is None and not (given["user"] or given["item"]):
            _check_order(table, roles, columns)
        ids, keep, dropped = _rows_with(columns, LOG.required)
        if labels and ("time" in roles) != ("time" in labels):
            raise InputError(f"{key}: some files have a time column and some don't. See {sheet.name}.")
        flags, labels = keep.to_numpy(False), {role: column.label for role, column in columns.items()}
        users.append(ids["user"].filter(keep))
        items.append(ids["item"].filter(keep))
        without_id += dropped
        check_size(key, sum(map(len, users)))
        rated = values.numbers(columns["rating"].only(keep)) if "rating" in roles else np.full(len(keep), np.nan, "f4")
        ratings.append(rated[flags])
        if "time" in roles:
            stamps.append((columns["time"].only(keep), flags))
    (user_codes, user_ids), (item_codes, item_ids) = _coded(users), _coded(items)
    times = _times(stamps, settings.day_first) if stamps else None
    return Log(user_codes, item_codes, user_ids, item_ids, np.concatenate(ratings), times, without_id, labels)


def _times(parts: list[tuple[Column, np.ndarray]], day_first: bool | None) -> np.ndarray | None:
    if day_first is None and len(parts) > 1:  # one file's 31/01 settles another's 01/02
        day_first = next((order for column, _ in parts if (order := values.day_order(column)) is not None), None)
    parsed = [values.times(column, day_first) for column, _ in parts]
    if all((part == NO_TIME).all() for part in parsed):
        return None
    for part, (column, keep) in zip(parsed, parts, strict=True):
        column.refuse((part == NO_TIME) & keep, "is no time. Fill it in, or set data.columns.time=none for file order.")
    return np.concatenate([part[keep] for part, (_, keep) in zip(parsed, parts, strict=True)])


def _category_lists(cells: pd.Series, column: Column) -> pd.Series:
    """Split at bars if any cell has one, else at semicolons or commas. RecBole's sequences are split at spaces."""
    marks = [mark for mark in (CATEGORY_SEPARATOR, ";", ",") if cells.str.contains(mark, regex=False).any()]
    mark = marks[0] if marks else " " if column.label.endswith("_seq") else CATEGORY_SEPARATOR

    def tidy(cell: str) -> str:
        names = (re.sub(r"""^[\s\['"]+|[\s\]'"]+$""", "", name) for name in cell[:MAX_TEXT].split(mark))
        return CATEGORY_SEPARATOR.join(dict.fromkeys(name for name in names if name and name != "(no genres listed)"))

    return cells.map({cell: tidy(cell) for cell in cells.unique()})


def _catalogue_parts(source: Any, settings: DataSettings) -> Iterator[pd.DataFrame]:
    for sheet in sheets(source, "data.items"):
        table, roles = find_columns(sheet, CATALOGUE, settings.item_columns.model_dump())
        if len(settings.category_flags) >= table.width:
            raise InputError(f"data.category_flags names more columns than {sheet.name} has.")
        flags = {f"flag {name}": at for at, name in enumerate(settings.category_flags, -len(settings.category_flags))}
        columns = table.read(roles | {role: table.width + at for role, at in flags.items()})
        frame = pd.DataFrame({role: values.texts(column).to_pandas() for role, column in columns.items()})
        if flags:
            names = np.array(settings.category_flags)
            frame["categories"] = [
                CATEGORY_SEPARATOR.join(names[row]) for row in (frame[list(flags)] == "1").to_numpy()
            ]
        elif "categories" in frame:
            frame["categories"] = _category_lists(frame["categories"], columns["categories"])
        yield frame.reindex(columns=list(CATALOGUE.roles), fill_value="")


def read_catalogue(source: Any, settings: DataSettings) -> pd.DataFrame:
    """Title and categories by id. Of two rows for one id, the first counts."""
    frame = pd.concat(_catalogue_parts(source, settings)).fillna("")
    frame["title"] = frame["title"].astype(str).str.slice(0, MAX_TEXT)
    for role in ("title", "categories"):
        frame[role] = frame[role].astype(str).str.normalize("NFC")
    return frame[frame["id"] != ""].drop_duplicates("id").set_index("id")


def read_tags(source: Any, settings: DataSettings) -> pd.DataFrame:
    parts = []
    for sheet in sheets(source, "data.tags"):
        table, roles = find_columns(sheet, TAGS, settings.tag_columns.model_dump())
        columns = table.read(roles)
        text, keep, _ = _rows_with(columns, TAGS.required)
        frame = pd.DataFrame({"item": text["item"].to_pandas(), "tag": pc.utf8_lower(text["tag"]).to_pandas()})
        frame["user"] = values.texts(columns["user"]).to_pandas() if "user" in roles else ""
        frame["time"] = values.times(columns["time"].only(keep), settings.day_first) if "time" in roles else NO_TIME
        parts.append(frame[keep.to_numpy(False)])
    return pd.concat(parts)


def read_ids(source: Any, key: str, role: str, own_name: str | None = None) -> list[str]:
    """One column of ids, with or without a header, in order and without repeats."""
    found: list[str] = []
    for sheet in sheets(source, key, single=True):
        names = {plain_name(own_name or "id"), "id"} - {""}
        labels = [cell for row in sheet.head[:1] for cell in row if plain_name(cell) in names and not cell.isdecimal()]
        if not any(cell.strip() for row in sheet.head for cell in row):
            continue
        schema = Schema(key, (role,), (role,), lambda table: {role: 0})
        lone = sheet.named and len(sheet.head[0]) == 1
        table, roles = find_columns(sheet, schema, {role: "0" if lone else next(iter(labels), None)})
        found += values.texts(table.read(roles)[role]).to_pylist()
    return [text for text in dict.fromkeys(found) if text]
