"""Lists of users or items, in whatever form they are given, matched to the ids that a model knows."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from recray.base.errors import InputError
from recray.base.files import Location
from recray.data import ids, names
from recray.data.columns import doubt
from recray.data.formats import sheets
from recray.data.headers import Table, locate
from recray.data.published import find
from recray.data.settings import is_frame
from recray.data.sheet import Sheet, plain_name, words_of

_NAMES = {"user": names.USER, "item": names.ITEM}
_HEADING = re.compile(r"\b(ids?|skus?|codes?|items?|products?|users?|customers?)$")
_FILE_NAME = re.compile(r"(?i)\.(csv|tsv|txt|jsonl?|parquet|xlsx?|gz|zip)$")
_BETWEEN_IDS = re.compile(r"[\s,;|]+")
_EXAMPLES = 3


@dataclass(frozen=True)
class FoundIds:
    """A list of ids, matched to the known ones.

    Attributes:
        key: The argument that gave them, for messages.
        ids: As they were given, in order and without repeats.
        numbers: Each one's place among the known ids, or -1.
        known_examples: A few known ids, for messages.
    """

    key: str
    ids: list[str]
    numbers: np.ndarray
    known_examples: list[str]

    @property
    def matched(self) -> int:
        """How many are known."""
        return int(np.count_nonzero(self.numbers >= 0))

    def sentence(self) -> str:
        """Says how many matched, and names a few that didn't."""
        unknown = ", ".join(repr(self.ids[at][:40]) for at in np.flatnonzero(self.numbers < 0)[:_EXAMPLES])
        counts = f"{self.key}: {self.matched:,} of {len(self.ids):,} ids matched."
        return f"{counts} Among the unknown: {unknown}." if unknown else counts

    def require_match(self) -> FoundIds:
        """Refuses a list that has ids, but no known one."""
        if self.ids and not self.matched:
            examples = ", ".join(map(repr, self.known_examples))
            raise InputError(f"{self.sentence()} The model's ids are like {examples}.")
        return self


def _count_known(cells: Iterable[str], known: pd.Index) -> int:
    return int(np.count_nonzero(ids.match_ids(list(set(cells)), known) >= 0))


def _located(sheet: Sheet, known: pd.Index, own_name: str | None) -> Table:
    """Known ids are never a header, and unknown words that end as `blocked_sku` does always are."""
    table = locate(sheet, [own_name] if own_name else [])
    if sheet.named:
        return table
    first = next(at for at, row in enumerate(sheet.head) if "".join(row).strip())
    if table.header is None:
        row = sheet.head[table.skip]
        if any(_HEADING.search(words_of(cell)) for cell in row) and not _count_known(row, known):
            return replace(table, header=row + [""] * (table.width - len(row)), skip=table.skip + 1)
    if _count_known((cell.strip() for row in sheet.head[: table.skip] for cell in row), known):
        return replace(table, header=None, skip=first)
    return table


def _counts_rows(cells: list[str]) -> bool:
    return any(cells == [str(start + step) for step in range(len(cells))] for start in (0, 1))


def _id_column(table: Table, known: pd.Index, role: str, own_name: str | None) -> int:
    """The column that is named for the role and holds known ids, or else the only one that does."""
    plain = [plain_name(label) for label in table.header or [""] * table.width]
    own = [plain_name(own_name)] if own_name and not own_name.isdecimal() else []
    other_role = [name for other, usual in _NAMES.items() if other != role for name in usual if name not in own]
    free = [at for at in range(table.width) if plain[at] not in other_role]
    if not free:
        raise InputError(f"{table.sheet.name}: expected {role} ids, but it has only {', '.join(table.header or [])}.")
    counts = {at: _count_known(table.cells(at), known) for at in free}
    most = max(counts.values())
    named = [plain.index(name) for name in (*own, *_NAMES[role], "id") if name in plain]
    for at in named:
        if counts[at] or not most or plain[at] != "id":
            return next((other for other in named if counts[other]), at)
    fitting = [at for at in free if counts[at] * 2 > most] or [at for at in free if table.cells(at)][:1] or free[:1]
    fitting = [at for at in fitting if not _counts_rows(table.cells(at))] or fitting
    fitting = [at for at in fitting if _HEADING.search(words_of(table.label(at)))] or fitting
    if len(fitting) > 1:
        raise doubt(table, fitting, role, f"Keep one column, or name it {role} in a header.")
    return fitting[0]


def _in_sheet(sheet: Sheet, known: pd.Index, role: str, own_name: str | None) -> list[str]:
    if not any("".join(row).strip() for row in sheet.head):
        return []
    table = _located(sheet, known, own_name)
    rows = [row for row in sheet.head[table.skip :] if "".join(row).strip()]
    lengths = {len(row) for row in rows}
    run_on = table.header is None and (len(rows) == 1 or len(lengths) > 1)  # on one line, or wrapped over several
    if run_on and sheet.rows and _count_known((cell.strip() for row in rows for cell in row[1:]), known):
        return [cell.strip() for row in sheet.rows() for cell in row]
    column = table.read({role: _id_column(table, known, role, own_name)})[role]
    return list(ids.texts(column))


def _split_up(cells: list[str], known: pd.Index) -> list[str]:
    """A cell that is no id itself, but holds several known ones, stands for its pieces."""
    found: list[str] = []
    for cell in cells:
        pieces = _BETWEEN_IDS.split(cell) if cell not in known else [cell]
        several = len(pieces) > 1 and _count_known(pieces, known) * 2 > len(set(pieces))
        found += pieces if several else [cell]
    return found


def _in_tables(source: Any, known: pd.Index, *, key: str, role: str, own_name: str | None) -> list[str]:
    cells = [cell for sheet in sheets(source, key, single=True) for cell in _in_sheet(sheet, known, role, own_name)]
    return [cell for cell in _split_up(cells, known) if cell]


def _names_a_file(text: str, known: pd.Index) -> bool:
    if not text.strip() or ids.match_ids([text.strip()], known)[0] >= 0:
        return False
    return bool(_FILE_NAME.search(text)) or ("://" not in text and os.path.isfile(Location.of(text).path))


def members(given: Any) -> list[str]:
    """The ids in `given`, which is one id or any collection, array or tensor of them."""
    if hasattr(given, "detach"):
        given = given.detach().cpu().numpy()
    if isinstance(given, pd.Series | pd.Index):
        given = given.dropna().to_numpy()  # iterating would widen a float32, and hide that it has lost digits
    if isinstance(given, np.ndarray):
        given = given.ravel()
    elif hasattr(given, "to_pylist"):
        given = given.to_pylist()
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        return [ids.id_text(given)]
    return [ids.id_text(value.item() if hasattr(value, "detach") else value) for value in given]


def find_ids(given: Any, known: pd.Index, *, key: str, role: str, reading: Mapping[str, Any]) -> FoundIds:
    """Reads a list of users or items, and matches it.

    Args:
        given: One id; a collection, array or tensor of them; a DataFrame; or a file, as a path or as a lone string
            that is no known id. The strings in a collection are never opened.
        known: The model's ids.
        key: The argument that gave the list, for messages.
        role: `user` or `item`.
        reading: The rules that were saved with the model.
    """
    if isinstance(given, os.PathLike) or is_frame(given) or (isinstance(given, str) and _names_a_file(given, known)):
        source = find(given if is_frame(given) else os.fspath(given), key)
        found = _in_tables(source, known, key=key, role=role, own_name=reading.get("columns", {}).get(role))
    else:
        try:
            found = members(given)
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
    distinct = [text for text in dict.fromkeys(found) if text]
    numbers = ids.match_ids(distinct, known)
    return FoundIds(key, distinct, numbers, known_examples=[] if (numbers >= 0).any() else list(known[:_EXAMPLES]))
