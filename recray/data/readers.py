"""Reads the files of a log into one set of rows. Nothing is judged yet."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc

from recray.base.errors import InputError
from recray.data import dates, ids, values
from recray.data.columns import UNUSED, those_present
from recray.data.dates import NO_TIME
from recray.data.formats import sheets
from recray.data.headers import Table, locate
from recray.data.kinds import MAX_TYPES
from recray.data.log import Log as Log
from recray.data.log_columns import DATE_PARTS, ROLES, LogColumns, read_columns
from recray.data.rules import USUAL_GUESTS, Rules
from recray.data.sequences import REST
from recray.data.settings import DataSettings
from recray.data.sheet import Column, check_size


@dataclass(frozen=True)
class Rows:
    """The rows of a log that have an item, and a user or a basket.

    Attributes:
        log: The rows. A guest's user is -1.
        shown: Every column's label, with its role.
        encoding: How the first file was decoded, if it is text.
        day_first: The order of day and month, if the dates have one.
        integer_ids: The roles whose ids came in as numbers.
        guest_ids: The spellings of nobody that were met.
        returned: Flags the rows that a negative quantity or price marks as returns.
        flagged: Flags the rows that the `returned` column marks.
        disliked: Flags the rows that the `disliked` column marks.
        prices: Each row's price for one unit, or NaN.
        texts: For `title` and `categories`, each row's place among the distinct texts, and those texts.
    """

    log: Log
    shown: dict[str, str] = field(default_factory=dict)
    encoding: str | None = None
    day_first: bool | None = None
    integer_ids: list[str] = field(default_factory=list)
    guest_ids: list[str] = field(default_factory=list)
    returned: np.ndarray | None = None
    flagged: np.ndarray | None = None
    disliked: np.ndarray | None = None
    prices: np.ndarray | None = None
    texts: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)


@dataclass(frozen=True)
class _Part:
    """One file's columns, and which of its rows are kept."""

    columns: dict[str, Column]
    shown: dict[str, str]
    encoding: str | None
    users: ids.Coded
    items: ids.Coded
    keep: np.ndarray
    guest_ids: list[str]
    without_id: int  # the rows that have no user or no item, and are not simply blank

    def kept(self, array: np.ndarray) -> np.ndarray:
        return array if self.keep.all() else array[self.keep]

    def judged(self, role: str) -> Column:
        return self.columns[role].only(self.keep)


def _has_values(columns: dict[str, Column], rows: np.ndarray) -> int:
    """How many of the `rows` have anything in them."""
    filled = np.zeros(len(rows), bool)
    for column in columns.values() if len(rows) else ():
        filled |= pc.not_equal(values.texts(replace(column, values=column.values.take(rows))), "").to_numpy(False)
    return int(filled.sum())


def _part(table: Table, found: LogColumns, rules: Rules) -> _Part:
    columns = found.by_role
    users, items = ids.coded(columns["user"]), ids.coded(columns["item"])
    spellings = USUAL_GUESTS if rules.guests is None else rules.guests
    guest_ids = users.ids.filter(pc.is_in(users.ids, pa.array(spellings, users.ids.type))).to_pylist()
    if guest_ids:
        users = replace(users, codes=np.where(users.where(guest_ids), -1, users.codes))
    complete = (users.codes >= 0) & (items.codes >= 0)
    keep = complete
    if "basket" in columns and not complete.all():
        in_basket = values.filled_texts(columns["basket"]).is_valid().to_numpy(False)
        if "time" in columns:
            in_basket &= values.filled_texts(columns["time"]).is_valid().to_numpy(False)
        keep = complete | (in_basket & (items.codes >= 0))
    if table.header:  # the header again, where files were pasted together
        keep = keep & ~(users.where([columns["user"].label]) & items.where([columns["item"].label]))
    without_id = _has_values(columns, np.flatnonzero(~complete))
    return _Part(columns, found.shown, table.sheet.encoding, users, items, keep, guest_ids, without_id)


def _parts(source: Any, key: str, rules: Rules, *, side_file: bool) -> Iterator[_Part]:
    """Each file is read by the columns of the one before, where it has them."""
    given = {role: name for role, name in rules.columns.items() if name is not None}
    earlier, fixed = (given, {}) if side_file else ({}, given)
    last, total = None, 0
    for sheet in sheets(source, key):
        table = locate(sheet, given.values())
        if table.header is None and last is not None and last.width == table.width:  # one file, cut into several
            table = replace(table, header=last.header)
        settled = those_present(table, earlier) | fixed
        found = read_columns(table, settled, side_file=side_file, adjacency=earlier.get("item") == REST)
        part = _part(table, found, rules)
        check_size(key, total := total + len(part.keep))
        if part.keep.any():
            last = table
            earlier = {role: column.label for role, column in part.columns.items() if role in ROLES} | earlier
        yield part


def _times_in_parts(part: _Part) -> np.ndarray:
    numbers = {name: values.numbers(part.judged(name), dtype=np.float64) for name in DATE_PARTS if name in part.columns}
    stamps = pd.to_datetime(pd.DataFrame(numbers), errors="coerce")
    stamps = stamps.where(stamps.dt.year.between(*dates.YEARS))
    part.columns["day"].refuse(stamps.isna().to_numpy() & part.keep, "is no day of its month and four-digit year.")
    return pd.DatetimeIndex(stamps).as_unit("ns").asi8


def _part_times(part: _Part, day_first: bool | None) -> np.ndarray:
    times = values.times(part.judged("time"), day_first) if "time" in part.columns else _times_in_parts(part)
    known = times != NO_TIME
    if "clock" in part.columns and not (times[known] % dates.DAY).any():
        clock = part.judged("clock")
        times = times + known * dates.from_clocks(clock, values.filled_texts(clock))
    return times


def _day_first(parts: list[_Part], rules: Rules) -> bool | None:
    """One file's 31/01 settles another's 01/02."""
    if rules.day_first is not None:
        return rules.day_first
    columns = [part.columns["time"] for part in parts if "time" in part.columns]
    dates.check_year_is_last(columns)
    return next((order for column in columns if (order := dates.day_order(column)) is not None), None)


def _times(parts: list[_Part], key: str, day_first: bool | None) -> np.ndarray | None:
    untimed = [part for part in parts if not {"time", "year"} & set(part.columns)]
    if len(untimed) == len(parts):
        return None
    if untimed:
        raise InputError(f"{key}: some files have a time column and some don't. See {untimed[0].columns['user'].file}.")
    parsed = [_part_times(part, day_first) for part in parts]
    if all((times == NO_TIME).all() for times in parsed):
        return None
    for times, part in zip(parsed, parts, strict=True):
        if "time" in part.columns:
            problem = "is no time. Fill it in, or set data.columns.time=none for file order."
            part.columns["time"].refuse((times == NO_TIME) & part.keep, problem)
    return np.concatenate([part.kept(times) for times, part in zip(parsed, parts, strict=True)])


def _numbers(parts: list[_Part], role: str, *, strict: bool = True) -> np.ndarray | None:
    """NaN for a blank, and in a file that lacks the column. None if all do."""
    if not any(role in part.columns for part in parts):
        return None

    def read(part: _Part) -> np.ndarray:
        if role not in part.columns:
            return np.full(part.keep.sum(), np.nan, np.float32)
        return part.kept(values.numbers(part.judged(role), strict=strict))

    return np.concatenate([read(part) for part in parts])


def _flags(parts: list[_Part], role: str) -> np.ndarray | None:
    numbers = _numbers(parts, role)
    return None if numbers is None else numbers > 0


def _texts(
    parts: list[_Part], role: str, tidy: Callable[[Column], pa.Array] = values.filled_texts
) -> tuple[np.ndarray, np.ndarray] | None:
    """Each row's place among the distinct texts, or -1; and those texts. None if no file has the column."""
    if not any(role in part.columns for part in parts):
        return None

    def read(part: _Part) -> ids.Coded:
        if role not in part.columns:
            return ids.Coded(np.full(part.keep.sum(), -1), pa.array([], pa.large_string()))
        found = ids.coded_texts(part.columns[role], tidy)
        return replace(found, codes=part.kept(found.codes))

    return ids.joined([read(part) for part in parts])


def _types(parts: list[_Part], key: str) -> tuple[np.ndarray | None, list[str]]:
    found = _texts(parts, "type", lambda column: pc.utf8_lower(values.filled_texts(column)))
    if found is None or not len(found[1]):
        return None, []
    codes, names = found
    if len(names) > MAX_TYPES:
        raise InputError(
            f"{key}: the type column has {len(names):,} values, such as {names[-1]!r}, over the limit of {MAX_TYPES}. "
            "Set data.columns.type to another column, or to none."
        )
    order = np.argsort(names)  # so that the order of the rows changes no number
    numbers = np.append(np.argsort(order), len(names)).astype(np.int8)
    return numbers[codes], [*names[order], *[""] * bool((codes < 0).any())]


def _joined_ids(parts: list[_Part], pick: Callable[[_Part], ids.Coded]) -> tuple[np.ndarray, np.ndarray]:
    return ids.joined([replace(pick(part), codes=part.kept(pick(part).codes)) for part in parts])


def read_rows(source: Any, key: str, rules: Rules, *, side_file: bool = False) -> Rows:
    """Reads a log.

    Args:
        source: A DataFrame, or the parts that `published.find` gives.
        key: The setting or argument that named it, for messages.
        rules: How to read it.
        side_file: Whether it comes beside or after the log of the `rules`, and may use the usual column names instead.
    """
    every = list(_parts(source, key, rules, side_file=side_file))
    parts = [part for part in every if part.keep.any()] or every[:1]
    users, user_ids = _joined_ids(parts, lambda part: part.users)
    items, item_ids = _joined_ids(parts, lambda part: part.items)
    day_first = _day_first([part for part in every if len(part.keep)], rules)
    ratings, quantities = _numbers(parts, "rating"), _numbers(parts, "weight")
    prices, amounts = (_numbers(parts, role, strict=False) for role in ("price", "amount"))
    marks = [numbers < 0 for numbers in (quantities, prices, amounts) if numbers is not None]
    if quantities is not None:
        quantities = np.nan_to_num(quantities, nan=1)
    if prices is None and amounts is not None:
        prices = amounts if quantities is None else amounts / np.where(quantities == 0, np.nan, quantities)
    types, type_names = _types(parts, key)
    baskets = _texts(parts, "basket")
    log = Log(
        users=users,
        items=items,
        user_ids=user_ids,
        item_ids=item_ids,
        ratings=np.full(len(users), np.nan, np.float32) if ratings is None else ratings,
        times=_times(parts, key, day_first),
        without_id=sum(part.without_id for part in every),
        columns={role: column.label for part in reversed(parts) for role, column in part.columns.items()},
        types=types,
        type_names=type_names,
        quantities=quantities,
        baskets=None if baskets is None else baskets[0],
    )
    as_numbers = {role: all(ids.are_numbers(part.columns[role]) for part in parts) for role in ("user", "item")}
    return Rows(
        log=log,
        shown={label: role for part in parts for label, role in part.shown.items()} | parts[0].shown,
        encoding=parts[0].encoding,
        day_first=day_first,
        integer_ids=[role for role, so in as_numbers.items() if so],
        guest_ids=sorted({spelling for part in every for spelling in part.guest_ids}),
        returned=np.any(marks, 0) if marks else None,
        flagged=_flags(parts, "returned"),
        disliked=_flags(parts, "disliked"),
        prices=prices,
        texts={role: found for role in ("title", "categories") if (found := _texts(parts, role))},
    )


def read_log(source: Any, key: str, settings: DataSettings, pairs_only: bool = False, lenient: bool = False) -> Log:
    """The rows of a log that have a user and an item, whether or not they are likes.

    Args:
        source: A DataFrame, or the parts that `published.find` gives.
        key: The setting that named it, for messages.
        settings: How to read it.
        pairs_only: Whether to leave all but the user and the item unread.
        lenient: Whether it is a side file, which may use the usual column names in place of the log's.
    """
    rules = Rules.of(settings)
    if pairs_only:
        unused = {role: UNUSED for role in ROLES if role not in ("user", "item")}
        rules = rules.model_copy(update={"columns": rules.columns | unused})
    log = read_rows(source, key, rules, side_file=lenient).log
    return log.take(log.users >= 0)
