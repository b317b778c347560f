"""Ids as text, and the spellings that other tools give to one id."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc

from recray.base.errors import InputError
from recray.data import values
from recray.data.sheet import Column

_ROUNDED = r"^\d[.,]\d{2,9}[eE]\+(1[1-9]|[2-9]\d)$|^\d\.\d+e\+(1[6-9]|[2-9]\d)$"  # by a spreadsheet, or by Python
_WHOLE_FLOAT = re.compile(r"(-?\d+)\.0+")
_EXPONENT = re.compile(r"\d(\.\d+)?[eE]\+\d\d?")
_LOST_DIGITS = "has lost digits, so different ids may have become one. Store the ids as text or as integers."
_WIDTH_SAMPLE = 100


@dataclass(frozen=True)
class Coded:
    """A column of ids: `codes` index the distinct `ids`, and are -1 for a blank."""

    codes: np.ndarray
    ids: pa.Array

    def where(self, spellings: Sequence[str]) -> np.ndarray:
        """Flags the rows whose id is one of `spellings`."""
        found = pc.is_in(self.ids, pa.array(spellings, self.ids.type))
        if not found.true_count:
            return np.zeros(len(self.codes), bool)
        return np.append(found.to_numpy(False), False)[self.codes]


def _exact_below(kind: Any) -> float:
    """From here on, a float of this kind stands for several integers."""
    return 2.0 ** (np.finfo(kind).nmant + 1)


def are_numbers(column: Column) -> bool:
    """Whether the table gave `column` a numeric type."""
    return bool(pa.types.is_integer(column.values.type) or pa.types.is_floating(column.values.type))


def coded_texts(column: Column, tidy: Callable[[Column], pa.Array]) -> Coded:
    """Numbers the distinct cells of `column`, once `tidy` has made them text. It only sees each cell once."""
    plain = are_numbers(column) or pa.types.is_large_string(column.values.type)
    raw = (column.values if plain else values.texts(column)).dictionary_encode(null_encoding="encode")
    spelt = tidy(replace(column, values=raw.dictionary))
    tidied = pc.if_else(pc.equal(spelt, ""), None, spelt).dictionary_encode()
    return Coded(tidied.indices.fill_null(-1).to_numpy()[raw.indices.to_numpy()], tidied.dictionary)


def coded(column: Column) -> Coded:
    """Numbers the ids in `column`, and refuses any that a float or a spreadsheet has rounded."""
    cells = column.values
    if pa.types.is_floating(cells.type):
        column.refuse(np.abs(cells.to_numpy(False)) >= _exact_below(cells.type.to_pandas_dtype()), _LOST_DIGITS)
    found = coded_texts(column, values.texts)
    rounded = found.ids.filter(pc.match_substring_regex(found.ids, _ROUNDED))
    column.refuse(found.where(rounded.to_pylist()), _LOST_DIGITS)
    return found


def texts(column: Column) -> np.ndarray:
    """The ids in `column` as text, row by row. A blank is empty."""
    found = coded(column)
    return np.append(found.ids.to_numpy(False), "")[found.codes]


def joined(parts: Sequence[Coded]) -> tuple[np.ndarray, np.ndarray]:
    """The codes of several files' columns, end to end, and the ids that they index, without the unused ones.

    A tool that meets a blank among integers writes them all as `301.0`. If only some `parts` are so, they are mended.
    """
    used = [np.bincount(part.codes + 1, minlength=len(part.ids) + 1)[1:] > 0 for part in parts]
    spelt = [part.ids.filter(pa.array(flags, pa.bool_())) for part, flags in zip(parts, used, strict=True)]
    if len(parts) > 1:
        floats = [pc.all(pc.match_substring_regex(ids, r"^-?\d+\.0$")).as_py() for ids in spelt]
        if False in floats:
            spelt = [pc.utf8_slice_codeunits(ids, 0, -2) if so else ids for ids, so in zip(spelt, floats, strict=True)]
    whole = pa.concat_arrays(spelt).dictionary_encode()
    numbers = np.split(whole.indices.to_numpy(), np.cumsum([len(ids) for ids in spelt])[:-1])
    codes = []
    for part, flags, own in zip(parts, used, numbers, strict=True):
        renumbered = np.full(len(flags) + 1, -1, np.int32)
        renumbered[:-1][flags] = own
        codes.append(renumbered[part.codes])
    return np.concatenate(codes), whole.dictionary.to_numpy(False)


def id_text(value: Any) -> str:
    """One Python or numpy `value` as an id. The number 7.0 is `7`, and a missing value is empty."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if pd.api.types.is_list_like(value):
        raise InputError(f"Expected an id, not {str(value)[:80]}.")
    if pd.isna(value):
        return ""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        if abs(float(value)) >= _exact_below(type(value)):
            raise InputError(f"The id {value!s} is a float that {_LOST_DIGITS}")
        return str(int(value))
    return str(value)


def _other_spellings(given: str, width: int) -> list[str]:
    """What `given` may have been before a tool took it for a number, or recomposed its accents."""
    if not given.isascii():
        return [unicodedata.normalize("NFC", given), unicodedata.normalize("NFD", given)]
    if _EXPONENT.fullmatch(given):  # R writes 100000 as 1e+05
        given = f"{Decimal(given):f}"
    digits = found[1] if (found := _WHOLE_FLOAT.fullmatch(given)) else given
    return [digits, f"{digits}.0", digits.zfill(width)] if digits.removeprefix("-").isdecimal() else []


def _exactly(given: Sequence[str] | np.ndarray, known: pd.Index) -> np.ndarray:
    if len(given) == 1:  # far quicker than making an index of one
        return np.array([known.get_loc(given[0]) if given[0] in known else -1])
    return known.get_indexer(pd.Index(given, dtype=known.dtype))


def match_ids(given: Sequence[str] | np.ndarray, known: pd.Index) -> np.ndarray:
    """The place in `known` of each id in `given`, or -1.

    An id that isn't known as it is spelt may be known by another spelling: `301.0` is `301`, and where all ids
    have one width, `104257` is `0104257`. Where both spellings are ids, on either side, they stay two.
    """
    if not len(given) or not len(known):
        return np.full(len(given), -1)
    places = _exactly(given, known)
    missing = np.flatnonzero(places < 0)
    if not len(missing):
        return places
    widths = {len(text) for text in known[:: max(len(known) // _WIDTH_SAMPLE, 1)]}
    width = widths.pop() if len(widths) == 1 else 0
    taken: dict[int, str] = {}
    exact = set(places.tolist())
    for at in missing.tolist():
        for other in _other_spellings(given[at], width):
            if other != given[at] and other in known and (place := known.get_loc(other)) not in exact:
                if taken.setdefault(place, given[at]) == given[at]:
                    places[at] = place
                break
    return places


def respelt(given: np.ndarray, known: pd.Index) -> np.ndarray:
    """The ids of another table, `given`, spelt as `known` has them. Either side may have lost its leading zeros."""
    codes, distinct = pd.factorize(np.asarray(given, object))
    result = distinct.copy()
    if len(distinct) and len(known):
        ours = known.to_numpy(object)
        places = match_ids(distinct, known)
        result[places >= 0] = ours[places[places >= 0]]
        if (places < 0).any():
            unmet = np.delete(ours, places[places >= 0])
            left = np.flatnonzero(places < 0)
            back = match_ids(unmet, pd.Index(distinct[left], dtype=object))
            result[left[back[back >= 0]]] = unmet[back >= 0]
    return result[codes]


def as_given(ids: np.ndarray, reading: Mapping[str, Any], role: str) -> np.ndarray:
    """`ids` in the type that went in.

    Args:
        ids: Ids as text.
        reading: The rules that were saved with the model.
        role: `user` or `item`.

    Returns:
        Integers if the log had that role's ids as numbers and these all are, or else `ids`.
    """
    if role not in reading.get("integer_ids", ()):
        return ids
    text = pa.array(ids, pa.large_string())
    for kind in (pa.int64(), pa.uint64()):
        numbers = values.cast(text, kind)
        if numbers is not None and numbers.cast(text.type).equals(text):
            return numbers.to_numpy(False, writable=True)
    return ids
