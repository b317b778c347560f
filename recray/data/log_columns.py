"""Finds a log's columns in one table, and reads them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from recray.base.errors import InputError
from recray.data import names, sequences, values
from recray.data.columns import TIME_CLUES, Clue, cells_are, described, doubt, find_by_name, require_roles
from recray.data.dates import is_clock
from recray.data.headerless import KEY, check_counts, find_by_position
from recray.data.headers import Table
from recray.data.kinds import MAX_TYPES, is_event_type, kind_of
from recray.data.sheet import Column, plain_name, words_of

DATE_PARTS = "year", "month", "day", "hour", "minute", "second"
_DISTINCT_FROM = 100  # rows, for "every value differs" to be evidence
_NARROW = 5  # columns: a log that says nothing of the item itself
_SIGNED_BY_NATURE = r"\b(id|code|lat|lon|lng|x|y)\b|itude|zone|offset|profit|margin|disc|temp|delta|diff|change|balance"
_FLAG = re.compile(r"(?i)[01](\.0)?|true|false|yes|no|[tfyn]")


def _numeric(table: Table, at: int) -> bool:
    """A column that starts blank may have numbers later."""
    return table.is_numeric(at) or not table.cells(at)


def _only_event_types(table: Table, at: int) -> bool:
    """The evidence that a column of any name needs: few values, all known, and not all of one family."""
    cells = set(table.cells(at))
    if len(cells) > MAX_TYPES or any(re.search(r"\d", cell) for cell in cells):
        return False
    kinds = {kind_of(cell) for cell in cells}
    return len(kinds) > 1 and None not in kinds


def _some_event_types(table: Table, at: int) -> bool:
    cells = table.cells(at)
    return len(set(cells)) <= MAX_TYPES and sum(map(is_event_type, cells)) * 2 >= len(cells)


def _holds_baskets(table: Table, at: int) -> bool:
    """A column called `cart` or `order` may be a yes or a no, and an id that most rows lack groups nothing."""
    if not plain_name(table.label(at)).endswith(("id", "no", "basket")) and table.mostly(at, _FLAG.fullmatch):
        return False
    return len(table.cells(at)) * 2 >= len(table.sheet.head) - table.skip


_holds_flags = cells_are(_FLAG.fullmatch)
_worded = cells_are(re.compile(r"[^\W\d]").search)
_CLUES = {
    "user": [Clue(names.USER)],
    "item": [Clue(names.ITEM), Clue(names.ITEM_BY_TITLE)],
    "time": TIME_CLUES,
    "type": [
        Clue(
            [*names.TYPE, *names.STATUS], fits=lambda table, at: bool(table.cells(at)) and _some_event_types(table, at)
        ),
        Clue(names.SURE_TYPE, fits=lambda table, at: len(set(table.cells(at))) <= MAX_TYPES),
        Clue(words="", fits=_only_event_types),
        Clue(names.STATUS, fits=_some_event_types),
    ],
    "rating": [
        Clue(names.RATING, fits=_numeric),
        Clue(words=r"^(?!.*\b(av|mean|total|num|count|age|imdb)).*\b(rating|stars|review score)$", fits=_numeric),
        Clue(names.LIKE_FLAGS, fits=_holds_flags),
        Clue(["rating", "stars"]),  # to be refused
    ],
    "weight": [
        Clue(names.QUANTITY, fits=_numeric),
        Clue(words=r"\b(quantity|qty)$", fits=_numeric, first=True),
        Clue(["weight"], fits=lambda table, at: table.width <= _NARROW and table.is_numeric(at)),  # else in kilograms
    ],
    "basket": [Clue(names.BASKET, fits=_holds_baskets, first=True)],
    "returned": [Clue(names.RETURNED, fits=_holds_flags, first=True)],
    "disliked": [Clue(names.DISLIKE_FLAGS, fits=_holds_flags, first=True)],
    "price": [Clue(names.PRICE, fits=Table.is_numeric, first=True)],
    "amount": [Clue(names.AMOUNT, fits=Table.is_numeric, first=True)],
    "title": [Clue([*names.ITEM_BY_TITLE, "movietitle", "title", "description", "name"], fits=_worded, first=True)],
    "categories": [Clue([*names.CATEGORIES[:-2], "categorycode", "categoryname"], fits=_worded, first=True)],
}
ROLES = tuple(_CLUES)


@dataclass(frozen=True)
class LogColumns:
    """One table's columns, `by_role`; and every one of its labels with its role, to be `shown`."""

    by_role: dict[str, Column]
    shown: dict[str, str]


def _date_parts(table: Table) -> dict[str, int]:
    """The columns of a date that has one for each of its parts."""
    every = range(table.width)
    found = {part: Clue(words=rf"\b{part}$", fits=Table.is_numeric).find(table, every) for part in DATE_PARTS}
    parts = {part: columns[0] for part, columns in found.items() if len(columns) == 1}
    return parts if {"year", "month", "day"} <= set(parts) else {}


def _with_whole_time(table: Table, roles: dict[str, int], *, time_given: bool) -> dict[str, int]:
    """Adds the parts of the date, if no column holds it whole; and a time of day that stands beside it."""
    settled = time_given or ("time" in roles and table.mostly(roles["time"], values.is_time_or_day_number))
    if not settled and (parts := _date_parts(table)):
        roles = {role: at for role, at in roles.items() if role != "time"} | parts
    free = [at for at in range(table.width) if at not in roles.values()]
    clocks = Clue(words=r"time|hour|clock|zeit", fits=cells_are(is_clock)).find(table, free)
    return roles | {"clock": clocks[0]} if clocks and {"time", "day"} & set(roles) else roles


def _check_item(table: Table, roles: Mapping[str, int]) -> None:
    """Some exports call a row's own number `item_id`, beside a column for the product."""

    def all_differ(at: int) -> bool:
        cells = table.cells(at)
        return len(cells) >= _DISTINCT_FROM and len(set(cells)) == len(cells)

    if all_differ(roles["item"]):
        for at in range(table.width):
            repeats = len(set(table.cells(at))) * 2 < len(table.cells(at))
            if plain_name(table.label(at)) in names.ITEM and at not in roles.values() and repeats:
                raise doubt(table, [roles["item"], at], "item", f"Set {KEY}.item.")


def _check_signs(table: Table, roles: Mapping[str, int]) -> None:
    """Where no column says which rows are no likes, one that is sometimes negative may be saying so."""
    for at in range(table.width):
        cells = [] if at in roles.values() else table.cells(at)
        negative = sum(bool(re.fullmatch(r"-[1-9]\d*([.,]\d\d?)?", cell)) for cell in cells)
        mixed = 0 < negative < len(cells) and not re.search(_SIGNED_BY_NATURE, words_of(table.label(at)))
        if mixed and table.mostly(at, re.compile(r"-?\d+([.,]\d\d?)?").fullmatch):
            label = table.label(at)
            raise InputError(
                f"{table.sheet.name}: column {label} has negative values, which may mark dislikes or returns. "
                f"If so, set {KEY}.rating, {KEY}.weight (a quantity) or {KEY}.amount to {label!r}. "
                f"If not, set {KEY}.rating=none."
            )


def _by_name(table: Table, given: Mapping[str, str | None], *, side_file: bool) -> dict[str, int]:
    roles = find_by_name(table, KEY, _CLUES, given)
    if "user" not in roles and "basket" in roles:
        raise InputError(
            f"{table.sheet.name}: found no user column among {', '.join(table.header or [])}. Set {KEY}.user. "
            f"With {KEY}.user={table.label(roles['basket'])}, each basket is a user."
        )
    require_roles(table, KEY, roles, ("user", "item"))
    if given.get("item") is None:
        _check_item(table, roles)
    judged = any(role in roles or given.get(role) for role in ("rating", "weight", "type", "amount"))
    if not judged and not side_file:
        _check_signs(table, roles)
    return _with_whole_time(table, roles, time_given=given.get("time") is not None)


def read_columns(table: Table, given: Mapping[str, str | None], *, side_file: bool, adjacency: bool) -> LogColumns:
    """Reads the columns of `table` that play a role in a log.

    Args:
        table: The table.
        given: The columns that are settled, by role.
        side_file: Whether it is a test file or a history, in which each user or item may well occur once.
        adjacency: Whether the log's other files had a user and all of their items on each row.
    """
    forced = given.get("item") == sequences.REST
    if forced or (given.get("item") is None and sequences.is_adjacency(table, expected=adjacency)):
        return LogColumns(sequences.read_adjacency(table), {table.label(0): "user", "the rest": "item"})
    roles = _by_name(table, given, side_file=side_file) if table.header else find_by_position(table, given)
    require_roles(table, KEY, roles, ("user", "item"))
    columns = table.read(roles)
    if sequences.holds_lists(table, roles["user"], roles["item"]):
        columns = sequences.spread(columns)
    elif not (table.header or side_file or given.get("user") or given.get("item")):
        check_counts(table, roles, columns)
    return LogColumns(columns, described(table, roles))
