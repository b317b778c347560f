"""A log with no header is user, item, rating, time, if its values bear that out. In doubt it is refused."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping

from pyarrow import compute as pc

from recray.base.errors import InputError
from recray.data import values
from recray.data.columns import given_columns
from recray.data.dates import is_clock, is_date
from recray.data.headers import Table
from recray.data.kinds import is_event_type
from recray.data.sheet import Column

KEY = "data.columns"
_RATING_AT, _TIME_AT = 2, 3
_TOP_RATING = 10
_COUNTED_FROM = 200  # rows, for the numbers of users and items to be evidence
_FEW_ITEMS = 10
_NEARLY_ALL = 0.9
_SHOWN_COLUMNS = 12


def _refusal(table: Table, roles: Mapping[str, int], problem: str, remedy: str = "") -> InputError:
    played = {at: role for role, at in roles.items()}
    shown = range(min(table.width, _SHOWN_COLUMNS))
    columns = "".join(f"\n  column {at} ({played.get(at, 'unused')}): {table.examples(at)}" for at in shown)
    return InputError(
        f"{table.sheet.name} has no header, and this reading is implausible, as {problem}:{columns}\n"
        f"Add a header, or give the positions, as in {KEY}.user=1 {KEY}.item=0. "
        f"If each row is a user and then their items, set {KEY}.item=rest.\n{remedy}".rstrip()
    )


def _holds_ratings(table: Table, at: int) -> bool:
    return table.mostly(at, lambda cell: (number := values.number_in(cell)) is not None and abs(number) <= _TOP_RATING)


def _holds_types(table: Table, at: int) -> bool:
    return table.mostly(at, lambda cell: is_event_type(cell) and not re.search(r"\d", cell))


def _counts_on(table: Table, user: int, at: int) -> bool:
    """Whether a column could be a clock with no dates: whole numbers that all differ, or that rise for each user."""
    rows = [row for row in table.sheet.head[table.skip :] if len(row) > at and row[at].strip()]
    if not rows or not all(row[at].strip().isdecimal() for row in rows):
        return False
    by_user = defaultdict(list)
    for row in rows:
        by_user[row[user]].append(int(row[at]))
    return len(set(table.cells(at))) > _NEARLY_ALL * len(rows) or all(own == sorted(own) for own in by_user.values())


def _not_ids(table: Table, at: int) -> str | None:
    """What a column holds, if that can't be ids."""
    if table.mostly(at, is_date):
        return "dates"
    if _holds_types(table, at):
        return "types of event"
    cells = table.cells(at)
    fractions = sum(bool(re.fullmatch(r"-?\d{1,3}[.,]\d?[1-9]", cell)) for cell in cells)
    return "fractions" if fractions > len(cells) / 4 else None


def _by_values(table: Table, roles: dict[str, int], given: Mapping[str, str | None]) -> set[int]:
    """Adds to `roles` what the values show, and gives the columns that were recognised, even if to be left unused."""
    known = set(roles.values())

    def is_the_rating(at: int) -> bool:
        """It is the third column, or the fourth if the third is explained. A constant fourth says nothing."""
        fourth = at == _TIME_AT and _RATING_AT in known and len(set(table.cells(at))) > 1
        return (at == _RATING_AT or fourth) and _holds_ratings(table, at)

    tests = {
        "time": lambda at: table.mostly(at, values.is_time),
        "clock": lambda at: table.mostly(at, is_clock),
        "type": lambda at: _holds_types(table, at),
        "rating": is_the_rating,
    }
    for role, test in tests.items():
        found = [at for at in range(table.width) if at not in known and test(at)]
        if found and given.get(role) is None:
            if len(found) > 1:
                raise _refusal(table, roles, f"columns {found[0]} and {found[1]} could each be the {role}")
            roles[role] = found[0]
        known.update(found)
    return known


def find_by_position(table: Table, given: Mapping[str, str | None]) -> dict[str, int]:
    """The position of each role in a `table` with no header. `given` are the settings, by role."""
    roles = given_columns(table, KEY, given)
    guessed = [role for role in ("user", "item") if role not in roles]
    for role in guessed:
        spare = [at for at in (0, 1) if at < table.width and at not in roles.values()]
        if spare:
            roles[role] = spare[0 if role == "user" else -1]
    known = _by_values(table, roles, given)
    for role in guessed:
        if role in roles and (held := _not_ids(table, roles[role])):
            raise _refusal(table, roles, f"the {role}s would be {held}")
    unknown = [at for at in range(table.width) if at not in known and len(set(table.cells(at))) > 1]
    time_is_open = "time" not in roles and given.get("time") is None
    if time_is_open and unknown == [_TIME_AT] and "rating" in roles and _counts_on(table, roles["user"], _TIME_AT):
        return roles | {"time": _TIME_AT}
    may_be_time = time_is_open and _TIME_AT in unknown and table.is_numeric(_TIME_AT)
    settled = not guessed or (given.get("time") and given.get("rating"))
    if may_be_time or (unknown and not settled):
        at = _TIME_AT if may_be_time else unknown[0]
        options = f"{KEY}.rating={at}, {KEY}.weight={at} or {KEY}.time={at}"
        remedy = f"Name its role, as in {options}. With user, item and time (or none) given, it stays unused."
        raise _refusal(table, roles, f"nothing tells what column {at} holds", remedy)
    return roles


def check_counts(table: Table, roles: Mapping[str, int], columns: Mapping[str, Column]) -> None:
    """Refuses a `table` whose `columns`, guessed to play those `roles`, give implausible numbers of users and items."""
    rows = len(columns["user"].values)
    if rows < _COUNTED_FROM:
        return
    n_users, n_items = (pc.count_distinct(columns[role].values).as_py() for role in ("user", "item"))
    if n_items > _NEARLY_ALL * rows and n_users < 0.2 * rows:
        raise _refusal(table, roles, f"nearly every item would occur once, among only {n_users:,} users")
    if n_users == rows:
        raise _refusal(table, roles, "every user would occur once")
    if n_items <= _FEW_ITEMS and "rating" in roles and len(set(table.cells(roles["rating"]))) > 5 * _FEW_ITEMS:
        raise _refusal(table, roles, f"there would be only {n_items} items")
