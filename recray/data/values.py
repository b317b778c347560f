"""A column's cells as text, numbers or times."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from recray.base.errors import InputError
from recray.data import dates
from recray.data.dates import NO_TIME, cast
from recray.data.sheet import Column

BLANKS = frozenset(["", "na", "n/a", "nan", "nat", "null", "none", "-", "\\n", "#n/a", "<na>", "(not set)"])
LARGEST = 1e30  # of a usable number
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_DECIMAL_COMMA = r",(\d\d?|\d{4,})([eE][-+]?\d+)?$|^-?(0|\d{4,}),|\.\d{3}[.,]"  # what no thousands comma looks like
_CURRENCY = "[$€£¥₹₩₽₺]"
_UNIT = rf"^([A-Z]{{0,3}}{_CURRENCY}|[A-Z]{{3}} ) ?| ?({_CURRENCY}|%)$| \pL+\.?$"
_ANSWERS = {
    "1": "true|yes|t|y|positive|liked?|(thumbs?.?)?up",
    "0": "false|no|f|n",
    "-1": "negative|disliked?|(thumbs?.?)?down",
}
_TRIAL_ROWS = 100


def texts(column: Column) -> pa.Array:
    """The cells of `column` as trimmed text. A blank is empty, and a whole number stored as a float has no `.0`."""
    values = column.values
    try:
        if pa.types.is_floating(values.type):
            real = values.cast(pa.float64()).to_numpy(False)
            whole = (np.floor(real) == real) & (np.abs(real) < 2.0**63)
            integers = pa.array(np.where(whole, real, 0).astype(np.int64)).cast(pa.large_string())
            others = pc.if_else(pa.array(np.isnan(real)), None, values.cast(pa.large_string()))
            values = pc.if_else(pa.array(whole), integers, others)
        return pc.utf8_trim_whitespace(values.cast(pa.large_string())).fill_null("")
    except pa.ArrowException as error:
        raise InputError(f"{column.file}, column {column.label}: can't be read as text ({error}).") from None


def filled_texts(column: Column) -> pa.Array:
    """As `texts`, but null wherever a cell of `column` says that it has no value."""
    text = texts(column)
    blank = pc.is_in(pc.utf8_lower(text), pa.array(sorted(BLANKS), text.type))
    return pc.if_else(blank, pa.scalar(None, text.type), text) if blank.true_count else text


def _plain_numbers(text: pa.Array, decimal_commas: bool) -> pa.Array:
    """Thousands separators go, and a decimal comma becomes a point. The whole column decides which a comma is."""
    if not decimal_commas and cast(text, pa.float64()) is not None:
        return text
    text = pc.replace_substring(text, "\u2212", "-")
    text = pc.replace_substring_regex(text, "(\\d)[ '\u2019\u00a0\u202f](\\d\\d)", r"\1\2")
    mark = r"\." if decimal_commas or pc.match_substring_regex(text, _DECIMAL_COMMA).true_count else ","
    grouped = pc.match_substring_regex(text, rf"^-?[1-9]\d{{0,2}}({mark}\d{{3}})+($|[^\d])")
    text = pc.if_else(grouped, pc.replace_substring_regex(text, mark, ""), text)
    return pc.replace_substring(text, ",", ".")


def _typed_numbers(text: pa.Array, decimal_commas: bool) -> pa.Array:
    """Numbers as people type them: with a unit or a currency, an accountant's minus, or as a yes or a no."""
    text = pc.utf8_normalize(text, "NFKC")
    for digit, words in _ANSWERS.items():
        text = pc.replace_substring_regex(text, f"(?i)^({words})$", digit)
    for negative in (r"^\((.+)\)$", r"^(.+)-$"):
        text = pc.replace_substring_regex(text, negative, r"-\1")
    text = pc.replace_substring_regex(text, f"^-{_CURRENCY} ?", "-")
    return _plain_numbers(pc.replace_substring_regex(text, _UNIT, ""), decimal_commas)


def numbers(column: Column, *, strict: bool = True, dtype: type = np.float32) -> np.ndarray:
    """The cells of `column` as floats of `dtype`, with NaN for a blank.

    A cell that is no number is refused, or is NaN too if `strict` is false.
    """
    points_may_group = column.decimal_commas and pa.types.is_large_string(column.values.type)
    if not points_may_group and (plain := cast(column.values, pa.float64())) is not None:
        result = plain.to_numpy(False)
    else:
        coded = filled_texts(column).dictionary_encode()
        spelt = _typed_numbers(coded.dictionary, points_may_group)
        valid = pc.match_substring_regex(spelt, _NUMBER)
        if strict:
            column.refuse(pc.invert(valid).take(coded.indices), "is not a number.")
        result = pc.if_else(valid, spelt, None).cast(pa.float64()).take(coded.indices).to_numpy(False)
    unusable = np.abs(result) > LARGEST
    if strict:
        column.refuse(unusable, "is not a usable number.")
        return result.astype(dtype)
    return np.where(unusable, np.nan, result).astype(dtype)


def _numeric_times(column: Column, values: pa.Array) -> np.ndarray:
    blank = pc.is_null(values, nan_is_null=True).to_numpy(False)
    if pa.types.is_integer(values.type):
        whole = values.fill_null(0).to_numpy().astype(np.int64)
        if dates.end_in_years(whole[:_TRIAL_ROWS]):
            column.refuse(~blank, "looks like a date with no separators. Write it with its year first.")
        return dates.from_numbers(whole, None, blank)
    real = np.where(blank, 0, values.cast(pa.float64()).to_numpy(False))
    column.refuse(np.abs(real) > 9e18, "is not a usable time.")
    whole = np.floor(real)
    return dates.from_numbers(whole.astype(np.int64), real - whole if (real != whole).any() else None, blank)


def _spelt_numeric_times(column: Column, text: pa.Array) -> np.ndarray:
    if (whole := cast(text, pa.int64())) is not None:
        return _numeric_times(column, whole)
    parts = pc.extract_regex(text, r"^(?P<whole>\d{1,18})(?P<fraction>\.\d*)?$")
    if parts.null_count > text.null_count:
        column.refuse(pc.invert(pc.match_substring_regex(text, _NUMBER)), "is not a time like the others.")
        return _numeric_times(column, text.cast(pa.float64()))
    units, decimals = parts.flatten()
    fraction = pc.utf8_replace_slice(decimals, 0, 0, "0").cast(pa.float64()).fill_null(0).to_numpy()
    whole = units.cast(pa.int64()).fill_null(0).to_numpy()
    return dates.from_numbers(whole, fraction if fraction.any() else None, text.is_null().to_numpy(False))


def times(column: Column, day_first: bool | None = None) -> np.ndarray:
    """The cells of `column` as nanoseconds since 1970, or NO_TIME for a blank. A time with no zone counts as UTC.

    `day_first` is the order in 01/02/2024. If it is None, some value must tell.
    """
    values = column.values
    if pa.types.is_timestamp(values.type):
        values = values.cast(pa.timestamp(values.type.unit))
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        return _numeric_times(column, values)
    if not pa.types.is_temporal(values.type) and (whole := cast(values, pa.int64())) is not None:
        return _numeric_times(column, whole)
    if (standard := dates.from_standard(values)) is not None:
        return standard
    text = filled_texts(column)
    first = _plain_numbers(text.drop_null()[:_TRIAL_ROWS], decimal_commas=False)
    if cast(first, pa.float64()) is not None:
        return _spelt_numeric_times(column, _plain_numbers(text, decimal_commas=False))
    return dates.from_dates(column, text, day_first)


def number_in(cell: str) -> float | None:
    """The plain number that `cell` holds, if it holds one."""
    text = cell.replace(",", ".").replace("\u2212", "-")
    return float(text) if re.match(_NUMBER, text) else None


def share_of_numbers(cells: list[str]) -> float:
    """The share of `cells` that `numbers` can read."""
    found = numbers(Column(pa.array(cells, pa.large_string()), "", ""), strict=False)
    return float(np.mean(~np.isnan(found))) if cells else 0.0


def is_time(cell: str) -> bool:
    """Whether `cell` is a date, or a number that would be one between 1990 and 2100."""
    number = number_in(cell)
    if number is None:
        return dates.is_date(cell)
    counted = any(dates.YEAR_1990 <= number / 1000**power <= dates.YEAR_2100 for power in range(4))
    return counted or bool(re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{4}|\d{6})?", cell))


def is_time_or_day_number(cell: str) -> bool:
    """As `is_time`, but `cell` may also be a spreadsheet's day number, which only a column's name can vouch for."""
    return is_time(cell) or dates.SHEET_1990 <= (number_in(cell) or 0) <= dates.SHEET_2080


def time_text(time: int) -> str:
    """A `time` in nanoseconds as people read it. What is too small to be a date is shown as the counter that it was."""
    if time == NO_TIME:
        return ""
    if 0 <= time < 365 * dates.DAY:
        return f"{time / dates.SECOND:.10g}"
    return str(np.datetime64(int(time), "ns").astype("datetime64[s]")).replace("T", " ")
