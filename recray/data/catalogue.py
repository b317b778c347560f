"""Tables with a row for each id: the catalogue and the user table."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from recray.base.errors import InputError
from recray.data import facts, ids, names, values
from recray.data.columns import Clue, cells_are, described, find_by_name, given_columns, require_roles, those_present
from recray.data.formats import sheets
from recray.data.headers import MOSTLY, Table, locate
from recray.data.rules import Rules
from recray.data.settings import DataSettings
from recray.data.sheet import Column, plain_name
from recray.data.typed import LIST_MARK
from recray.data.window import CATEGORY_SEPARATOR

MAX_TEXT = 2000  # characters kept of a title or a list of categories
_ATTRIBUTE, _FLAG = "attribute ", "flag "  # before a label, so that it can't be taken for a role
_NOT_THE_TITLE = (
    r"(?!.*\b(brand|categ|author|artist|vendor|suppl|manufa|publish|depart|group|type|colou?r|file|seller))"
)
_PHRASE = re.compile(r"(?=.*[^\W\d]{3}).{1,99} .{1,99}")
_worded = cells_are(re.compile(r"[^\W\d]").search)


def _reads_as_titles(table: Table, at: int) -> bool:
    """Short phrases that nearly all differ."""
    cells = table.cells(at)
    phrases = table.mostly(at, _PHRASE.fullmatch) and not table.mostly(at, values.is_time)
    return phrases and len(set(cells)) > MOSTLY * len(cells)


_ITEM_CLUES = {
    "title": [
        Clue(names.TITLE),
        Clue(words=rf"^{_NOT_THE_TITLE}.*(title|titel|name)$", fits=_worded, first=True),
        Clue(names.TEXT),
        Clue([name for name in names.ITEM if not name.endswith("id")], fits=cells_are(re.compile(" ").search)),
        Clue(words=r"\bdesc(ription)?$", fits=_worded, first=True),
        Clue(words=rf"^{_NOT_THE_TITLE}", fits=_reads_as_titles, first=True),
    ],
    "categories": [Clue(names.CATEGORIES), Clue(words=r"\b(categor(y|ies)|genres?)( name)?$", first=True)],
}


@dataclass(frozen=True)
class ById:
    """A table with a row for each id.

    Attributes:
        frame: By id: the text of each role, and then the attributes, each of floats or of text.
        columns: The column that played each role.
        attributes: The kind of each attribute, by its column's label.
        shown: Every column's label, with its role.
        encoding: How the first file was decoded, if it is text.
        repeated: How many rows had an id that an earlier row has. The first counts.
    """

    frame: pd.DataFrame
    columns: dict[str, str]
    attributes: dict[str, str]
    shown: dict[str, str]
    encoding: str | None
    repeated: int


@dataclass(frozen=True)
class _Request:
    """How to read a table by id."""

    key: str  # the setting that names the table
    columns_key: str  # the one that names its columns
    id_names: Sequence[str]
    clues: Mapping[str, Sequence[Clue]]
    by_position: Callable[[Table], dict[str, int]]
    given: Mapping[str, str | None]
    wanted: Sequence[str] | None  # the attributes
    day_first: bool | None
    flags: Sequence[str] = ()
    kinds: Mapping[str, str] | None = None  # of the attributes, in a later file


def _id_column(table: Table, id_names: Sequence[str], known: pd.Index) -> int | None:
    """The first column with a usual name that holds `known` ids. Failing that, any one that holds little else."""

    def share_known(at: int) -> float:
        cells = list(set(table.cells(at)))
        return float(np.sum(ids.match_ids(cells, known) >= 0)) / max(len(table.cells(at)), 1)

    plain = [plain_name(label) for label in table.header or []]
    named = [plain.index(name) for name in id_names if name in plain]
    if named:
        best = max(map(share_known, named))
        return next(at for at in named if share_known(at) >= best / 2)
    fitting = [at for at, name in enumerate(plain) if share_known(at) >= 0.5]
    labelled = [at for at in fitting if plain[at] and not plain[at].startswith("unnamed")] or fitting
    return labelled[0] if len(labelled) == 1 else None


def _catalogue_positions(table: Table) -> dict[str, int]:
    """Id, title, categories, as far as the values bear that out."""
    if table.width > 1 and table.mostly(1, lambda cell: cell.endswith(LIST_MARK)):
        return {"id": 0, "categories": 1}
    roles = {"id": 0}
    if table.width > 1 and not table.is_numeric(1):
        roles["title"] = 1
    if table.width == 3 and not table.is_numeric(2):
        roles["categories"] = 2
    return roles


def _roles(table: Table, request: _Request, known: pd.Index) -> dict[str, int]:
    given = dict(request.given if request.kinds is None else those_present(table, request.given))
    if table.header is None:
        found = given_columns(table, request.columns_key, given)
        guessed = request.by_position(table).items()
        found |= {role: at for role, at in guessed if given.get(role) is None and at not in found.values()}
    else:
        at = None if given.get("id") else _id_column(table, request.id_names, known)
        given |= {} if at is None else {"id": table.label(at)}
        found = find_by_name(table, request.columns_key, request.clues, given)
    require_roles(table, request.columns_key, found, ["id"])
    return found


def category_lists(cells: pd.Series, label: str) -> pd.Series:
    """The `cells` of the column `label`, with bars between categories.

    They are split at bars if any cell has one, else at semicolons or commas. RecBole's sequences are split at spaces.
    """
    distinct = cells.unique()
    marks = [mark for mark in (CATEGORY_SEPARATOR, ";", ",") if any(mark in cell for cell in distinct)]
    mark = marks[0] if marks else " " if label.endswith("_seq") else CATEGORY_SEPARATOR

    def tidy(cell: str) -> str:
        pieces = unicodedata.normalize("NFC", cell[:MAX_TEXT]).split(mark)
        found = (re.sub(r"""^[\s\['"]+|[\s\]'"]+$""", "", piece) for piece in pieces)
        return CATEGORY_SEPARATOR.join(dict.fromkeys(name for name in found if name not in ("", "(no genres listed)")))

    return cells.map({cell: tidy(cell) for cell in distinct}).astype(object)


def _text(role: str, column: Column) -> pd.Series:
    if role == "id":
        return pd.Series(ids.texts(column), dtype=object)
    text = values.texts(column) if role == "title" else values.filled_texts(column).fill_null("")
    cells = pd.Series(text.to_numpy(False), dtype=object)
    return category_lists(cells, column.label) if role == "categories" else cells


def _read_part(table: Table, request: _Request, known: pd.Index) -> tuple[pd.DataFrame, dict[str, int]]:
    """One file's rows as text, and the position of each of their columns."""
    roles = _roles(table, request, known)
    if len(request.flags) >= table.width:
        raise InputError(f"data.category_flags names more columns than {table.sheet.name} has.")
    flags = {_FLAG + name: at for at, name in enumerate(request.flags, table.width - len(request.flags))}
    wanted = request.wanted
    if request.kinds is not None:
        wanted = list(those_present(table, {label: label for label in request.kinds}))
    further = facts.candidates(table, [*roles.values(), *flags.values()], wanted, f"{request.columns_key}.attributes")
    roles |= flags | {_ATTRIBUTE + label: at for label, at in further.items()}
    frame = pd.DataFrame({role: _text(role, column) for role, column in table.read(roles).items()})
    if flags:
        categories, flagged = np.array(request.flags), (frame[list(flags)] == "1").to_numpy()
        frame = frame.drop(columns=list(flags))
        frame["categories"] = [CATEGORY_SEPARATOR.join(categories[row]) for row in flagged]
    id_label = table.header[roles["id"]].strip() if table.header else ""  # met again where files were pasted together
    return frame[~frame["id"].isin(["", id_label])], roles


def _attribute_kinds(cells: Mapping[str, pd.Series], request: _Request) -> dict[str, str]:
    if request.kinds is not None:
        return dict(request.kinds)
    wanted = request.wanted is not None
    found = {label: facts.kind_of_attribute(label, column, wanted=wanted) for label, column in cells.items()}
    return {label: kind for label, kind in found.items() if kind}


def _role_shown(label: str, role: str, kinds: Mapping[str, str]) -> str:
    if role.startswith(_ATTRIBUTE):
        return f"attribute ({kinds[label]})" if label in kinds else "unused"
    return "categories" if role.startswith(_FLAG) else role


def _read(source: Any, request: _Request, known: pd.Index) -> ById:
    parts, encoding, decimal_commas = [], None, False
    shown: dict[str, str] = {}
    columns: dict[str, str] = {}
    for sheet in sheets(source, request.key):
        table = locate(sheet, [name for name in request.given.values() if name])
        part, roles = _read_part(table, request, known)
        parts.append(part)
        encoding, decimal_commas = encoding or sheet.encoding, decimal_commas or table.decimal_commas
        shown |= described(table, roles)
        columns |= {role: table.label(at) for role, at in roles.items() if role in request.given}
    rows = pd.concat(parts).astype(object).fillna("")
    rows.index = pd.Index(ids.respelt(rows["id"].to_numpy(object), known), dtype=object, name="id")
    text = rows[~rows.index.duplicated()]
    frame = text.reindex(columns=list(request.clues), fill_value="").astype(object)
    if "title" in frame:
        frame["title"] = pd.Series([title[:MAX_TEXT] for title in frame["title"]], frame.index, dtype=object)

    cells = {role.removeprefix(_ATTRIBUTE): text[role] for role in text if role.startswith(_ATTRIBUTE)}
    kinds = _attribute_kinds(cells, request)
    by_plain_name = {plain_name(label): column for label, column in cells.items()}
    blank = pd.Series("", text.index, dtype=object)
    for label, kind in kinds.items():
        column = cells.get(label, by_plain_name.get(plain_name(label), blank))
        name = f"{label} column" if label in request.clues else label
        frame[name] = facts.typed(column, kind, day_first=request.day_first, decimal_commas=decimal_commas)
    shown = {label: _role_shown(label, role, kinds) for label, role in shown.items()}
    return ById(frame, columns, kinds, shown, encoding, repeated=len(rows) - len(text))


def read_catalogue(
    source: Any, key: str, rules: Rules, known: pd.Index, *, wanted: Sequence[str] | None = None, later: bool = False
) -> ById:
    """Reads a catalogue.

    Args:
        source: A DataFrame, or the parts that `published.find` gives.
        key: The setting or argument that named it, for messages.
        rules: How to read it.
        known: The log's item ids. They tell the id column, and how to spell its ids.
        wanted: The columns to take as attributes, if the settings list them.
        later: Whether it comes after the catalogue of the `rules`, and must give the same attributes.
    """
    request = _Request(
        key=key,
        columns_key="data.item_columns",
        id_names=[plain_name(rules.columns.get("item") or "") or "id", *names.ITEM, "id", *names.ITEM_BY_TITLE],
        clues=_ITEM_CLUES,
        by_position=_catalogue_positions,
        given=dict.fromkeys(["id", *_ITEM_CLUES]) | rules.item_columns,
        wanted=wanted,
        day_first=rules.day_first,
        flags=rules.category_flags,
        kinds=rules.item_attributes if later else None,
    )
    return _read(source, request, known)


def read_users(source: Any, settings: DataSettings, rules: Rules, known: pd.Index) -> ById:
    """Reads the user table at `source`, by the `settings` and the log's `rules`. `known` are the log's user ids."""
    request = _Request(
        key="data.users",
        columns_key="data.user_columns",
        id_names=[plain_name(rules.columns.get("user") or "") or "id", *names.USER, "id"],
        clues={},
        by_position=lambda table: {"id": 0},
        given={"id": settings.user_columns.id},
        wanted=settings.user_columns.attributes,
        day_first=rules.day_first,
    )
    return _read(source, request, known)
