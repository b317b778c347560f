"""Finds a table's header, and which column plays which role."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from recray.base.errors import InputError
from recray.data.sheet import Sheet, plain_name
from recray.data.values import Column, looks_like_time


def _with_ids(names: str) -> list[str]:
    return [name + ending for ending in ("id", "", "no", "number", "key", "idx") for name in names.split()]


_ITEM = ["parentasin", "asin", *_with_ids("item movie product business video article book track song"), "sku", "iid"]
_ITEM += [*_with_ids("film content game anime recipe course news"), "stockcode", "isbn"]
USUAL_NAMES = {
    "user": [*_with_ids("user reviewer customer household member visitor client account"), "uid", "username"],
    "item": _ITEM,
    "id": [*_ITEM, "id"],
    "time": ["timestamp", "timems", "unixreviewtime", "datetime", "eventtime", "time", "ts", "createdat", "date"],
    "rating": ["rating", "overall", "stars", "isclick", "score", "ratings", "clicked", "click", "label"],
    "title": ["title", "movietitle", "name", "itemname", "productname", "text", "description", "producttype"],
    "categories": [
        "categories",
        "genres",
        "category",
        "genre",
        "class",
        "productcategory",
        "maincategory",
        "tag",
        "tags",
    ],
    "tag": ["tag", "tags", "keyword", "concept"],
}
MAX_PREAMBLE = 30
_TIME_HINT = re.compile(r"(?i:time|date|stamp|when|[_ ](at|on)$)|[a-z]At$")
_DATE = re.compile(r"\d{4}([./-]\d\d?){2}(\D|$)|(\d\d?[./-]){2}\d{4}(\D|$)")


@dataclass(frozen=True)
class Schema:
    key: str  # the setting that names the columns
    roles: tuple[str, ...]
    required: tuple[str, ...]
    guess: Callable[[Table], dict[str, int]]  # the roles in a file with no header


@dataclass(frozen=True)
class Table:
    sheet: Sheet
    header: list[str] | None
    skip: int
    width: int

    def cells(self, column: int) -> list[str]:
        """The filled cells among the first rows."""
        return [row[column].strip() for row in self.sheet.head[self.skip :] if row[column:] and row[column].strip()]

    def mostly(self, column: int, test: Callable[[str], bool]) -> bool:
        cells = self.cells(column)[:100]
        return sum(map(test, cells)) > 0.8 * len(cells)

    def read(self, roles: Mapping[str, int]) -> dict[str, Column]:
        arrays = self.sheet.read(self.skip, self.width, list(roles.values()))
        first_row = 1 if self.sheet.named else self.skip + 1
        return {
            role: Column(values, self.sheet.name, self.header[at] if self.header else str(at), first_row)
            for (role, at), values in zip(roles.items(), arrays, strict=True)
        }


def _locate(sheet: Sheet, schema: Schema, given: Mapping[str, str]) -> Table:
    head = sheet.head
    filled = [at for at, row in enumerate(head) if any(cell.strip() for cell in row)]
    if sheet.named or not filled:
        return Table(sheet, head[0] if head else [], 1, len(head[0]) if head else 0)
    width = max(Counter(len(head[at]) for at in filled).most_common(), key=lambda pair: pair[::-1])[0]
    names = {name for role in schema.roles for name in USUAL_NAMES[role]}
    names |= {plain_name(name) for name in given.values() if not name.isdigit() and name != "none"}
    scores = {at: len(names & set(map(plain_name, head[at]))) for at in filled[:MAX_PREAMBLE]}
    usual = Counter(sum(bool(cell.strip()) for cell in head[at]) for at in filled).most_common(1)[0][0]
    full = [at for at in filled if sum(bool(cell.strip()) for cell in head[at]) >= min(usual, 2)]
    best = max(scores, key=lambda at: (scores[at], at in full))
    first = next((at for at in full if not head[at][0].startswith("# ")), full[0])
    if scores[best] > 1 or (scores[best] and (best == first or best - 1 not in filled)):
        return Table(sheet, head[best] + [""] * (width - len(head[best])), best + 1, max(width, len(head[best])))
    first = next((at for at in full if len(head[at]) == width and not head[at][0].startswith("# ")), first)
    below = Table(sheet, head[first], first + 1, width)
    numeric = [at for at in range(len(head[first])) if below.mostly(at, lambda c: bool(re.search(r"\d", c)))]
    worded = [at for at in numeric if head[first][at].strip() and not re.search(r"\d", head[first][at])]
    if len(schema.roles) > 1 and len(worded) > len(numeric) / 2:  # words above numbers: a header of unusual names
        return below
    return Table(sheet, None, first, width)


def _chosen(table: Table, key: str, name: str) -> int:
    labels = table.header or []
    if name in labels:
        return labels.index(name)
    if plain_name(name) and plain_name(name) in (plain := [plain_name(label) for label in labels]):
        return plain.index(plain_name(name))
    if name.isdecimal() and int(name) < table.width:
        return int(name)
    has = f"Its columns are {', '.join(labels)}." if labels else f"It has no header: give 0 to {table.width - 1}."
    raise InputError(f"{key}: {table.sheet.name} has no column {name!r}. {has}")


def _by_name(table: Table, schema: Schema, found: dict[str, int], roles: list[str]) -> None:
    labels = table.header or []
    names = [plain_name(label) for label in labels]
    for role in roles:
        free = [at for at in range(len(names)) if at not in found.values()]
        matches = next((m for name in USUAL_NAMES[role] if (m := [at for at in free if names[at] == name])), [])
        if role == "time" and not matches:
            hinted = [at for at in free if _TIME_HINT.search(labels[at]) and table.mostly(at, looks_like_time)]
            matches = hinted or [at for at in free if table.mostly(at, lambda cell: bool(_DATE.match(cell)))]
        if len(matches) > 1:
            options = " and ".join(f"{labels[at]} (column {at})" for at in matches)
            raise InputError(f"{table.sheet.name}: {options} could each be the {role}. Set {schema.key}.{role}.")
        if matches:
            found[role] = matches[0]


def find_columns(sheet: Sheet, schema: Schema, settings: Mapping[str, str | None]) -> tuple[Table, dict[str, int]]:
    given = {role: name for role, name in settings.items() if name is not None}
    table = _locate(sheet, schema, given)
    if not table.width:
        raise InputError(f"{sheet.name} is empty.")
    found = {role: _chosen(table, f"{schema.key}.{role}", name) for role, name in given.items() if name != "none"}
    if len({found[role] for role in schema.required if role in found}) < sum(role in found for role in schema.required):
        raise InputError(f"{schema.key}: {' and '.join(schema.required)} name the same column of {sheet.name}.")
    open_roles = [role for role in schema.roles if role not in given]
    if table.header is not None:
        _by_name(table, schema, found, open_roles)
    else:
        guessed = schema.guess(table)
        spare = [at for at in range(min(len(schema.required), table.width)) if at not in found.values()]
        for role in open_roles:
            at = guessed.get(role)
            if role in schema.required and at in found.values():
                at = next((other for other in spare if other not in found.values()), None)
            if at is not None and at < table.width and at not in found.values():
                found[role] = at
    for role in schema.required:
        if role not in found:
            has = f"among {', '.join(table.header)}" if table.header else f"in rows of {table.width} cell(s)"
            raise InputError(f"{sheet.name}: found no {role} column {has}. Set {schema.key}.{role}.")
    return table, found
