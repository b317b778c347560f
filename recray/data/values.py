"""Cells to ids, numbers and times."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc

from recray.base.errors import InputError

NO_TIME = np.iinfo(np.int64).min
_BLANKS = pa.array(["", "na", "n/a", "nan", "nat", "null", "none", "-", "\\n", "#n/a"], pa.large_string())
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_DAY_MONTH = r"^(?P<first>\d{1,2})[./ -] ?(?P<second>\d{1,2})(?:[./-]|,? ) ?(?P<year>\d{4}|\d{2})\b,?(?P<rest>.*)$"
_DAY_1970, _DAY_1990 = 25_569, 32_874  # as spreadsheets count
_YEAR_1990, _YEAR_2100 = 631_152_000, 4_102_444_800


@dataclass(frozen=True)
class Column:
    values: pa.Array
    file: str
    label: str
    first_row: int = 1

    def fault(self, index: int, problem: str) -> InputError:
        value = str(self.values[int(index)].as_py() or "")[:80]
        return InputError(f"{self.file}, row {self.first_row + index}, column {self.label}: {value!r} {problem}")

    def refuse(self, bad: np.ndarray | pa.Array, problem: str) -> None:
        flags = bad if isinstance(bad, np.ndarray) else bad.fill_null(False).to_numpy(False)
        if flags.any():
            raise self.fault(int(flags.argmax()), problem)

    def only(self, keep: pa.Array) -> Column:
        """The other rows are blanked, so that nothing in them is judged and row numbers stay true."""
        if keep.false_count == 0:
            return self
        return Column(
            pc.if_else(keep, self.values, pa.scalar(None, self.values.type)), self.file, self.label, self.first_row
        )


def texts(column: Column) -> pa.Array:
    values = column.values
    try:
        if pa.types.is_floating(values.type):
            values = pc.if_else(pc.is_nan(values), pa.scalar(None, values.type), values)
            if pc.all(pc.equal(pc.floor(values), values)).as_py():
                values = values.cast(pa.int64())
        return pc.utf8_trim_whitespace(values.cast(pa.large_string())).fill_null("")
    except pa.ArrowException as error:
        raise InputError(f"{column.file}, column {column.label}: can't be read as text ({error}).") from None


def _numeric_text(text: pa.Array) -> pa.Array:
    """Blanks become null, thousands separators go, and a decimal comma becomes a point."""
    text = pc.if_else(pc.is_in(pc.utf8_lower(text), _BLANKS), pa.scalar(None, text.type), text)
    text = pc.replace_substring(text, "\u2212", "-")
    for mark, decimal in ((",", r"\."), (r"\.", ","), ("[ '\u2019\u00a0\u202f]", "[.,]")):
        grouped = pc.match_substring_regex(
            text, rf"^-?\d{{1,3}}({mark}\d{{3}})(({mark}\d{{3}})+|{decimal}\d+)({decimal}\d+)?$"
        )
        if grouped.true_count:
            text = pc.if_else(grouped, pc.replace_substring_regex(text, mark, ""), text)
    return pc.replace_substring(text, ",", ".")


def _cast(values: pa.Array, kind: pa.DataType) -> pa.Array | None:
    try:
        values[:100].cast(kind)  # failing on the whole column would take as long as succeeding
        return values.cast(kind)
    except pa.ArrowException:
        return None


def numbers(column: Column) -> np.ndarray:
    """NaN for a blank."""
    values = _cast(column.values, pa.float64())
    if values is None:
        text = _numeric_text(texts(column))
        for word, digit in (("true|yes", "1"), ("false|no", "0")):
            text = pc.replace_substring_regex(text, f"(?i)^({word})$", digit)
        column.refuse(pc.invert(pc.match_substring_regex(text, _NUMBER)), "is not a number.")
        values = text.cast(pa.float64())
    result = values.to_numpy(False)
    column.refuse(np.abs(result) > 1e30, "is not a usable number.")
    return result.astype(np.float32)


def _from_epoch(whole: np.ndarray, fraction: np.ndarray | None, blank: np.ndarray) -> np.ndarray:
    """Seconds, milli-, micro- or nanoseconds, told by their size; or YYYYMMDD; or a spreadsheet's day numbers."""
    given = whole[~blank]
    if len(given) and given.min() >= _DAY_1990 and given.max() < 2 * _DAY_1990:
        seconds = (whole - _DAY_1970 + (0 if fraction is None else fraction)) * 86400
        return np.where(blank, NO_TIME, np.round(seconds * 1000).astype(np.int64) * 10**6)
    if len(given) and fraction is None and given.min() >= 19000101 and given.max() <= 21001231:
        dates = pd.to_datetime(np.where(blank, given[0], whole), format="%Y%m%d", errors="coerce")
        if not dates.hasnans:
            return np.where(blank, NO_TIME, dates.as_unit("ns").asi8)
    sizes = np.searchsorted([9 * 10**9, 9 * 10**12, 9 * 10**15], np.abs(whole), side="right").astype(np.int8)
    if sizes.min(initial=3) < sizes.max(initial=0):
        seconds = (whole // 1000 ** sizes.astype(np.int64))[~blank]
        if not ((seconds >= _YEAR_1990) & (seconds <= _YEAR_2100)).all():  # one counter, not a mix of units
            sizes[:] = sizes.max()
    units = np.array([10**9, 10**6, 10**3, 1])[sizes]
    result = whole * units if fraction is None else whole * units + np.round(fraction * units).astype(np.int64)
    return np.where(blank, NO_TIME, result)


def _from_number(column: Column, values: pa.Array) -> np.ndarray:
    blank = pc.is_null(values, nan_is_null=True).to_numpy(False)
    if pa.types.is_integer(values.type):
        return _from_epoch(values.fill_null(0).to_numpy().astype(np.int64), None, blank)
    real = np.where(blank, 0, values.cast(pa.float64()).to_numpy(False))
    column.refuse(np.abs(real) > 9e18, "is not a usable time.")
    whole = np.floor(real)
    return _from_epoch(whole.astype(np.int64), real - whole if (real != whole).any() else None, blank)


def day_order(column: Column) -> bool | None:
    """Whether the day comes first, if some value in the column tells."""
    if pa.types.is_large_string(column.values.type):
        for day_first, pattern in ((True, r"^\s*{day}[./ -] ?\d\d?\D"), (False, r"^\s*\d\d?[./ -] ?{day}[./, -]")):
            if pc.match_substring_regex(column.values, pattern.format(day=r"(1[3-9]|[23]\d)")).true_count:
                return day_first
    return None


def _year_first(column: Column, text: pa.Array, day_first: bool | None) -> pa.Array:
    """Rewrites 31/01/2024 and 1/31/24 as 2024-01-31."""
    parts = pc.extract_regex(text, _DAY_MONTH)
    if parts.null_count == len(parts):
        return text
    first, second, year, rest = parts.flatten()
    a, b = (part.cast(pa.int8()).fill_null(0).to_numpy() for part in (first, second))
    if day_first is None:
        day_first = day_order(column)
        if day_first is None:
            column.refuse(a != b, "may be day-month or month-day. Set data.day_first to true or false.")
    column.refuse(
        (b if day_first else a) > 12, f"has no such month when the {'day' if day_first else 'month'} is first."
    )
    month, day = (pc.utf8_lpad(part, 2, "0") for part in ((second, first) if day_first else (first, second)))
    for pattern, century in ((r"^([0-6]\d)$", "20"), (r"^(\d\d)$", "19")):
        year = pc.replace_substring_regex(year, pattern, century + r"\1")
    dash, nothing = pa.scalar("-", text.type), pa.scalar("", text.type)
    date = pc.binary_join_element_wise(year, month, day, dash)
    return pc.coalesce(pc.binary_join_element_wise(date, rest, nothing), text)


def _from_dates(column: Column, text: pa.Array, day_first: bool | None) -> np.ndarray:
    for kind in (pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        if (stamps := _cast(text, kind)) is not None:
            return stamps.cast(pa.int64()).fill_null(NO_TIME).to_numpy()
    column.refuse(pc.invert(pc.match_substring_regex(text, r"\d{4}|\d\D+\d+\D+\d|\d\W+\pL{3,}\W+\d")), "is not a time.")
    coded = _year_first(column, text, day_first).dictionary_encode()
    spelt = pd.Series(coded.dictionary.to_numpy(False), dtype=object)
    parsed = np.full(len(spelt) + 1, NO_TIME)
    with warnings.catch_warnings(action="ignore"):
        for form in ("ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "mixed"):  # the last is the slow one
            left = np.flatnonzero(parsed[:-1] == NO_TIME)
            stamps = pd.to_datetime(spelt.iloc[left], format=form, utc=True, errors="coerce")
            stamps = stamps.where(stamps.dt.year.between(1678, 2261))
            parsed[left] = pd.DatetimeIndex(stamps).as_unit("ns").asi8
    result = parsed[coded.indices.fill_null(len(spelt)).to_numpy()]
    column.refuse((result == NO_TIME) & text.is_valid().to_numpy(False), "is not a time.")
    return result


def times(column: Column, day_first: bool | None = None) -> np.ndarray:
    """Nanoseconds since 1970, or NO_TIME for a blank. A time with no zone counts as UTC."""
    values = column.values
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp(values.type.unit))
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        return _from_number(column, values)
    if pa.types.is_temporal(values.type) and (stamps := _cast(values, pa.timestamp("ns"))) is not None:
        return stamps.cast(pa.int64()).fill_null(NO_TIME).to_numpy()
    if (whole := _cast(values, pa.int64())) is not None:
        return _from_number(column, whole)
    text = texts(column)
    if _cast(_numeric_text(text[:100]), pa.float64()) is not None:
        numeric = _numeric_text(text)
        if (whole := _cast(numeric, pa.int64())) is not None:
            return _from_number(column, whole)
        parts = pc.extract_regex(numeric, r"^(?P<whole>\d{1,18})(?P<fraction>\.\d*)?$")
        if parts.null_count == numeric.null_count:  # split, since a float would round the last digits away
            units, decimals = parts.flatten()
            fraction = pc.utf8_replace_slice(decimals, 0, 0, "0").cast(pa.float64()).fill_null(0).to_numpy()
            whole, blank = units.cast(pa.int64()).fill_null(0).to_numpy(), numeric.is_null().to_numpy(False)
            return _from_epoch(whole, fraction if fraction.any() else None, blank)
        column.refuse(pc.invert(pc.match_substring_regex(numeric, _NUMBER)), "is not a time like the others.")
        return _from_number(column, numeric.cast(pa.float64()))
    text = pc.if_else(pc.is_in(pc.utf8_lower(text), _BLANKS), pa.scalar(None, text.type), text)
    return _from_dates(column, text, day_first)


def is_number(cell: str) -> bool:
    return bool(re.match(_NUMBER, cell.strip().replace(",", ".")))


def looks_like_time(cell: str) -> bool:
    if is_number(cell):
        return float(cell.replace(",", ".")) >= 19000101
    return bool(
        re.search(r"^\s*\d{1,4}[./-]\d{1,2}[./-]\d{1,4}\b|^\s*\d{4}-\d\d-\d\dT|\b[A-Za-z]{3}.*\b(19|20)\d\d\b", cell)
    )
