"""Which column plays which role: as the settings say, or else by its name and its values together."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from recray.base.errors import InputError
from recray.data import names, values
from recray.data.dates import is_clock, is_date
from recray.data.headers import Table
from recray.data.sheet import plain_name, words_of

UNUSED = "none"  # as a column's setting
Test = Callable[[Table, int], bool]


@dataclass(frozen=True)
class Clue:
    """One way to tell a role's column.

    Attributes:
        names: Usual names, of which the first that is there counts.
        words: Or a pattern to search for in the words of a name.
        fits: What the values must show.
        first: Whether the leftmost of several that fit will do. If not, they are refused as doubtful.
    """

    names: Sequence[str] = ()
    words: str | None = None
    fits: Test = lambda table, at: True
    first: bool = False

    def find(self, table: Table, free: Sequence[int]) -> list[int]:
        """Those of the `free` columns of `table` that it points to."""
        labels = {at: (table.header or [])[at] for at in free}
        if self.words is not None:
            return [at for at in free if re.search(self.words, words_of(labels[at])) and self.fits(table, at)]
        plain = {at: plain_name(label) for at, label in labels.items()}
        for name in self.names:
            if found := [at for at in free if plain[at] == name and self.fits(table, at)]:
                return found
        return []


def cells_are(test: Callable[[str], object]) -> Test:
    """A test of a column: that most of its cells pass `test`."""
    return lambda table, at: table.mostly(at, test)


def _is_of_the_event(table: Table, at: int) -> bool:
    other = r"birth|\bdob\b|sign ?up|regist|join|releas|publish|upload|launch|expir|\bdue\b|first|last"
    return not re.search(other, words_of(table.label(at)))


def _holds_times(table: Table, at: int) -> bool:
    return table.mostly(at, values.is_time_or_day_number) and _is_of_the_event(table, at)


def _holds_moments(table: Table, at: int) -> bool:
    """A day number is evidence only under a name that says date, since `play_time` may be just as large."""
    dated = re.search("date|datum", words_of(table.label(at)))
    return _holds_times(table, at) and bool(dated or table.mostly(at, values.is_time))


def _may_be_times(table: Table, at: int) -> bool:
    return table.mostly(at, re.compile(r"\d").search) and _is_of_the_event(table, at)


TIME_CLUES = (
    Clue(names.TIME, fits=_holds_times),
    Clue(words=r"(time|date|datum|stamp|when|\bts\b)(?!.*\bid$)|\b(at|on)$", fits=_holds_moments),
    Clue(words="", fits=lambda table, at: table.mostly(at, is_date) and _is_of_the_event(table, at)),
    # What is left is a counter, or is refused once it is read. Neither may pass for a log with no times.
    Clue(names.TIME, fits=lambda table, at: not table.mostly(at, is_clock)),
    Clue(words=r"\b(date|datum|datetime|timestamp)\b", fits=_may_be_times, first=True),
    Clue(names.TIME),
)


def named_column(table: Table, name: str) -> int | None:
    """The position in `table` of the column that `name` gives by its label or its position, if there is one."""
    labels = [label.strip() for label in table.header or []]
    plain = [plain_name(label) for label in labels]
    if name in labels:
        return labels.index(name)
    if plain_name(name) and plain_name(name) in plain:
        return plain.index(plain_name(name))
    return int(name) if name.isdecimal() and int(name) < table.width else None


def required_column(table: Table, name: str, key: str) -> int:
    """As `named_column`, but refuses a `name` that `table` lacks. `key` is the setting that gave it."""
    at = named_column(table, name)
    if at is None:
        has = f"Its columns are {', '.join(table.header)}." if table.header else None
        has = has or f"It has no header: give 0 to {table.width - 1}."
        raise InputError(f"{key}: {table.sheet.name} has no column {name!r}. {has}")
    return at


def given_columns(table: Table, key: str, given: Mapping[str, str | None]) -> dict[str, int]:
    """The positions in `table` of the roles that are `given` by the settings under `key`."""
    found: dict[str, int] = {}
    for role, name in given.items():
        if name is not None and name != UNUSED:
            found[role] = required_column(table, name, f"{key}.{role}")
    for first, second in (("user", "item"), ("item", "tag")):
        if first in found and found[first] == found.get(second):
            raise InputError(f"{key}: {first} and {second} name the same column of {table.sheet.name}.")
    return found


def those_present(table: Table, saved: Mapping[str, str | None]) -> dict[str, str]:
    """Those of another file's columns, `saved`, that apply to `table`, which may use the usual names instead."""
    positions = [int(name) for name in saved.values() if name and name.isdecimal()]
    by_position = not any(plain_name(label) in names.USER + names.ITEM for label in table.header or [])
    same_shape = table.width > max(positions, default=0)
    present = {}
    for role, name in saved.items():
        if name is None or (name != UNUSED and named_column(table, name) is None):
            continue
        if not name.isdecimal() or (by_position and (same_shape or role in ("user", "item"))):
            present[role] = name
    return present


def find_by_name(
    table: Table, key: str, clues: Mapping[str, Sequence[Clue]], given: Mapping[str, str | None]
) -> dict[str, int]:
    """The position of each role in a table with a header.

    Args:
        table: The table.
        key: The group of settings that names its columns.
        clues: For each role, the ways to tell its column, best first.
        given: The settings, by role.
    """
    found = given_columns(table, key, given)
    for role, ways in clues.items():
        if given.get(role) is not None:
            continue
        free = [at for at in range(table.width) if at not in found.values()]
        for clue in ways:
            matches = clue.find(table, free)
            if len(matches) > 1 and not clue.first:
                raise doubt(table, matches, role, f"Set {key}.{role}.")
            if matches:
                found[role] = matches[0]
                break
    return found


def doubt(table: Table, columns: Sequence[int], role: str, remedy: str) -> InputError:
    """The refusal for when several `columns` of `table` could play one `role`. It ends with the `remedy`."""
    options = " and ".join(f"{table.label(at)} (column {at}: {table.examples(at)})" for at in columns)
    return InputError(f"{table.sheet.name}: {options} could each be the {role}. {remedy}")


def require_roles(table: Table, key: str, found: Mapping[str, int], roles: Sequence[str]) -> None:
    """Refuses `table` unless all `roles` were `found`. `key` is the group of settings that names its columns."""
    for role in roles:
        if role not in found:
            has = f"among {', '.join(table.header)}" if table.header else f"in rows of {table.width} cell(s)"
            raise InputError(f"{table.sheet.name}: found no {role} column {has}. Set {key}.{role}.")


def described(table: Table, roles: Mapping[str, int]) -> dict[str, str]:
    """Every column of `table` by its label, with its role among `roles` or `unused`."""
    played = {at: role for role, at in reversed(list(roles.items()))}
    shown: dict[str, str] = {}
    for at in range(table.width):
        label = table.label(at)
        shown[f"{label} ({at})" if label in shown else label] = played.get(at, "unused")
    return shown
