"""What was read, in lines for a person: a few for a run's log and report, and all of them for `recray check`."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from recray.base.console import plain

RULES = {
    "without_user_or_item": "Rows with no user or item",
    "guest_events": "Of those, likes in guests' baskets",
    "of_types_left_out": "Rows of a type with weight 0, left out",
    "returns": "Returns and cancellations, not likes",
    "dislikes_and_removals": "Dislikes and removals, not likes",
    "zero_quantity": "Rows with a quantity of 0, not likes",
    "below_min_rating": "Rows below the rating threshold, not likes",
    "blank_ratings": "Rows with a blank rating, not likes",
    "withdrawn": "Likes that a later row took back",
    "repeats": "Repeats of a pair",
    "outside_core": "Events outside the k-core, dropped",
    "tied_times": "Events tied in time with the one before, ordered by a seeded hash",
    "users_too_short_to_split": "Users too short to split, kept for training",
    "items_missing_from_catalogue": "Items missing from the catalogue, kept without text",
    "items_only_in_catalogue": "Items only in the catalogue",
    "users_with_attributes": "Users in the user table",
    "tags": "Tags",
}
TABLES = "interactions", "items", "users", "tags", "test"
_ROLE_ORDER = "user", "item", "rating", "time"
_ROLE_NAMES = {"weight": "weight (quantity)", "clock": "time of day"}
_WIDEST_CELL = 40


def _harmless(text: str) -> str:
    return plain(unicodedata.normalize("NFC", text)).replace("\n", "\\n").replace("\t", "\\t")


def _opening(summary: Mapping[str, Any]) -> str:
    kind = "Synthetic data" if summary.get("synthetic") else "Data"
    return f"{kind}: {summary['users']:,} users, {summary['items']:,} items, {summary['interactions']:,} interactions."


def _time_line(summary: Mapping[str, Any]) -> list[str]:
    if summary.get("time_range"):
        return ["  Times: from {} to {}".format(*summary["time_range"])]
    return ["  The log has no time column, so file order is taken as time order."] * (summary["order"] != "time")


def _type_line(summary: Mapping[str, Any]) -> list[str]:
    def described(name: str, found: Mapping[str, Any]) -> str:
        if found["weight"] == 0:
            return f"{name} (left out)"
        meaning = "no like" if found["weight"] < 0 else f"weight {found['weight']:g}"
        return f"{name or 'blank'} {found['rows']:,} ({meaning})"

    types = sorted(summary.get("types", {}).items(), key=lambda pair: -pair[1]["weight"])
    return ["  Event types: " + ", ".join(described(*pair) for pair in types)] if types else []


def _rule_lines(summary: Mapping[str, Any]) -> list[str]:
    lines = [f"  {label}: {summary[rule]:,}" for rule, label in RULES.items() if summary.get(rule)]
    if spellings := summary.get("guest_ids"):
        lines.append(f"  User ids taken for guests: {', '.join(spellings)} (data.guests changes this)")
    return lines


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [[_harmless(cell) for cell in row] for row in rows]
    cells = [[cell if len(cell) <= _WIDEST_CELL else cell[: _WIDEST_CELL - 3] + "..." for cell in row] for row in cells]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["    " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _table_lines(name: str, table: Mapping[str, Any]) -> list[str]:
    lines = [f"data.{name}" + (f": {table['rows']:,} ids" if "rows" in table else "")]
    if table["encoding"]:
        lines.append(f"  It is not UTF-8, and was read as {table['encoding']}.")
    if table.get("repeated"):
        lines.append(f"  Rows for an id that came before, ignored: {table['repeated']:,}")
    lines += ["  Columns:", *_aligned([[label, _ROLE_NAMES.get(role, role)] for label, role in table["columns"]])]
    if len(table["sample"]) > 1:
        lines += ["  Some rows, as they were understood:", *_aligned(table["sample"])]
    return [*lines, ""]


def _busiest_line(label: str, busiest: Sequence[Mapping[str, Any]]) -> str:
    def described(found: Mapping[str, Any]) -> str:
        title = f' "{found["title"]}"' if found.get("title") else ""
        return f"{found['id']}{title} ({found['share']:.1%})"

    return f"  Busiest {label}: " + ", ".join(map(described, busiest))


def data_lines(summary: Mapping[str, Any]) -> list[str]:
    """The size of the data, its columns, and each rule that touched something. `summary` is a data set's."""
    columns = summary["columns"]
    roles = [role for role in _ROLE_ORDER if role in columns] + sorted(set(columns) - set(_ROLE_ORDER))
    chosen = "  Columns: " + ", ".join(f"{role} = {columns[role]}" for role in roles)
    lines = [_opening(summary), chosen, *_time_line(summary), *_type_line(summary), *_rule_lines(summary)]
    return [_harmless(line) for line in lines]


def check_lines(summary: Mapping[str, Any]) -> list[str]:
    """Every table's columns and a few of its rows; then `data_lines` of the `summary`, and the busiest ids."""
    tables = summary["tables"]
    lines = [line for name in TABLES if name in tables for line in _table_lines(name, tables[name])]
    busiest = [_busiest_line(label, summary[f"busiest_{label}"]) for label in ("users", "items")]
    return lines + data_lines(summary) + [_harmless(line) for line in busiest]
