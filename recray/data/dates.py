"""Numbers and dates, in their many spellings, to nanoseconds since 1970."""

from __future__ import annotations

import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute as pc

from recray.data.sheet import Column

NO_TIME = np.iinfo(np.int64).min
SECOND = 10**9
DAY = 86_400 * SECOND
YEAR_1990, YEAR_2100 = 631_152_000, 4_102_444_800  # in seconds
SHEET_1970, SHEET_1990, SHEET_2080 = 25_569, 32_874, 65_746  # days, as spreadsheets count them
CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?(?: ?(?P<half>[AaPp])\.?[Mm]\.?)?"
YEARS = 1678, 2261  # that nanoseconds can hold
_COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by their number of digits
_DAY_MONTH = r"^(?P<first>\d{1,2})[./ -] ?(?P<second>\d{1,2})(?:[./-]|,? ) ?(?P<year>\d{4}|\d{2})\b,?(?P<rest>.*)$"
_HAS_DATE = r"\d\D+\d+\D+\d|\d\W*\pL{3,}\W*\d|\pL{3,}\W+(\d+\pL*\W+\d|\d{4})|^\d{4}[/-]\d\d?$|^\d{8}[T ]"
_FORMS = "ISO8601", "%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "mixed"  # the last is the slow one
_TRIAL_ROWS = 100


def cast(values: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """`values` as the type `kind`, or None if any of them is not of it."""
    try:
        values[:_TRIAL_ROWS].cast(kind)  # failing on the whole column would take as long as succeeding
        return values.cast(kind)
    except pa.ArrowException:
        return None


def from_standard(values: pa.Array) -> np.ndarray | None:
    """The times, if `values` are all typed dates or all ISO 8601."""
    for kind in (pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
        if (stamps := cast(values, kind)) is not None:
            return stamps.cast(pa.int64()).fill_null(NO_TIME).to_numpy()
    return None


def _from_compact(given: np.ndarray) -> np.ndarray | None:
    """Dates written as one number, such as 20240131."""
    least, most = str(given.min()), str(given.max())
    if len(least) != len(most) or len(least) not in _COMPACT or least < "19" or most > "21":
        return None
    codes, distinct = pd.factorize(given)
    stamps = pd.to_datetime(distinct.astype(str), format=_COMPACT[len(least)], errors="coerce")
    return None if stamps.hasnans else stamps.as_unit("ns").asi8[codes]


def end_in_years(numbers: np.ndarray) -> bool:
    """Whether `numbers` are like 31012024, which would pass for a counter and sort by its day."""
    numbers = numbers[numbers != 0]
    years, day_and_month = numbers % 10_000, numbers // 10_000
    plausible = (years >= 1990) & (years <= 2100) & (day_and_month >= 101) & (day_and_month <= 3112)
    return bool(len(numbers) and plausible.all())


def _from_counts(whole: np.ndarray, fraction: np.ndarray | None) -> np.ndarray:
    if whole.min() >= SHEET_1990 and whole.max() <= SHEET_2080:
        days = whole - SHEET_1970 + (0 if fraction is None else fraction)
        return np.round(days * 86_400_000).astype(np.int64) * 10**6  # spreadsheets keep milliseconds
    if fraction is None and (compact := _from_compact(whole)) is not None:
        return compact
    limits, nanoseconds = [9 * 10**9, 9 * 10**12, 9 * 10**15], np.array([10**9, 10**6, 10**3, 1])
    sizes = np.abs(whole)
    finest, coarsest = nanoseconds[np.searchsorted(limits, [sizes.max(), sizes.min()], side="right")]
    unit = finest
    if finest != coarsest:
        each = nanoseconds[np.searchsorted(limits, sizes, side="right")]
        seconds = whole // (SECOND // each)
        if ((seconds >= YEAR_1990) & (seconds <= YEAR_2100)).all():  # a mix of units, and not one long counter
            unit = each
    return whole * unit if fraction is None else whole * unit + np.round(fraction * unit).astype(np.int64)


def from_numbers(whole: np.ndarray, fraction: np.ndarray | None, blank: np.ndarray) -> np.ndarray:
    """Seconds, milli-, micro- or nanoseconds, told by their size; or YYYYMMDD; or a spreadsheet's day numbers.

    Args:
        whole: The numbers' whole parts.
        fraction: The rest, if any has one. It is apart since a float would round the last digits away.
        blank: The rows that have no number.
    """
    if len(blank) and not blank.any():
        return _from_counts(whole, fraction)
    result = np.full(len(whole), NO_TIME)
    if not blank.all():
        result[~blank] = _from_counts(whole[~blank], None if fraction is None else fraction[~blank])
    return result


def day_order(column: Column) -> bool | None:
    """Whether the day comes first, if some value in `column` tells."""
    if not pa.types.is_large_string(column.values.type):
        return None
    sample = column.values[:: max(len(column.values) // _TRIAL_ROWS, 1)]
    if pc.all(pc.match_substring_regex(sample, r"^\s*\d{4}")).as_py():
        return None
    day = r"(1[3-9]|[23]\d)"
    for day_first, pattern in ((True, rf"^\s*{day}[./ -] ?\d\d?\D"), (False, rf"^\s*\d\d?[./ -] ?{day}[./, -]")):
        if pc.match_substring_regex(column.values, pattern).true_count:
            return day_first
    return None


def check_year_is_last(columns: list[Column]) -> None:
    """Refuses dates like 24-03-13 if in all `columns` the last number varies more than the first, as a day does."""
    pattern = r"^\s*(?P<first>\d\d)[./-]\d\d[./-](?P<last>[0-3]\d)\b"
    text = [column for column in columns if pa.types.is_large_string(column.values.type)]
    short = [column for column in text if pc.match_substring_regex(column.values[:_TRIAL_ROWS], pattern).true_count]
    if not short:
        return
    parts = pc.extract_regex(pa.concat_arrays([column.values.unique() for column in short]), pattern)
    first, last = (pc.count_distinct(part).as_py() for part in parts.flatten())
    if last > first + 1:
        short[0].refuse(
            pc.match_substring_regex(short[0].values, pattern),
            "may have its year first or last. If it is last, set data.day_first; if first, write it with four digits.",
        )


def _with_year_first(column: Column, spelt: pa.Array, codes: np.ndarray, day_first: bool | None) -> pa.Array:
    """Rewrites 31/01/2024 and 1/31/24 as 2024-01-31. `codes` gives each row's place in `spelt`."""
    parts = pc.extract_regex(spelt, _DAY_MONTH)
    if parts.null_count == len(parts):
        return spelt
    first, second, year, rest = parts.flatten()
    if day_first is None:
        day_first = day_order(column)
    if day_first is None:
        differ = pc.not_equal(first.cast(pa.int8()), second.cast(pa.int8()))
        column.refuse(differ.take(codes), "may be day-month or month-day. Set data.day_first to true or false.")
    month, day = (second, first) if day_first else (first, second)
    no_month = pc.greater(month.cast(pa.int8()), 12)
    column.refuse(no_month.take(codes), f"has no such month when the {'day' if day_first else 'month'} is first.")
    for pattern, century in ((r"^([0-6]\d)$", "20"), (r"^(\d\d)$", "19")):
        year = pc.replace_substring_regex(year, pattern, century + r"\1")
    dash, nothing = pa.scalar("-", spelt.type), pa.scalar("", spelt.type)
    date = pc.binary_join_element_wise(year, pc.utf8_lpad(month, 2, "0"), pc.utf8_lpad(day, 2, "0"), dash)
    return pc.coalesce(pc.binary_join_element_wise(date, rest, nothing), spelt)


def from_dates(column: Column, text: pa.Array, day_first: bool | None) -> np.ndarray:
    """The times of dates in any ordinary spelling.

    Args:
        column: Where they came from, for messages.
        text: Its cells, trimmed, and null where blank.
        day_first: The order in 01/02/2024. If it is None, some value must tell.
    """
    in_utc = pc.ends_with(text.drop_null()[:1], " UTC").true_count
    if (standard := from_standard(pc.replace_substring(text, " UTC", "Z") if in_utc else text)) is not None:
        return standard
    coded = text.dictionary_encode(null_encoding="encode")
    spelt, codes = coded.dictionary, coded.indices.to_numpy()
    # A parser would give today's date to a lone time of day.
    dated = pc.match_substring_regex(pc.replace_substring_regex(spelt, CLOCK, ""), _HAS_DATE)
    column.refuse(pc.invert(dated).take(codes), "is not a time: it has no date.")
    spelt = _with_year_first(column, spelt, codes, day_first)
    if (standard := from_standard(spelt)) is not None:
        return standard[codes]
    strings = pd.Series(spelt.to_numpy(False), dtype=object)
    parsed = np.full(len(strings), NO_TIME)
    with warnings.catch_warnings(action="ignore"):
        for form in _FORMS:
            left = np.flatnonzero(parsed == NO_TIME)
            stamps = pd.to_datetime(strings.iloc[left], format=form, utc=True, errors="coerce")
            stamps = stamps.where(stamps.dt.year.between(*YEARS))
            parsed[left] = pd.DatetimeIndex(stamps).as_unit("ns").asi8
    result = parsed[codes]
    column.refuse((result == NO_TIME) & text.is_valid().to_numpy(False), "is not a time.")
    return result


def from_clocks(column: Column, text: pa.Array) -> np.ndarray:
    """Nanoseconds since midnight for `text` such as 14:05 or 2:05:30 PM, and 0 for a null. `column` is for messages."""
    parts = pc.extract_regex(text, f"^{CLOCK}$")
    column.refuse(pc.and_(parts.is_null(), text.is_valid()), "is not a time of day.")
    *clock, half = parts.flatten()
    hour, minute, second = (pc.utf8_lpad(part, 1, "0").cast(pa.float64()).fill_null(0).to_numpy() for part in clock)
    halves = pc.utf8_lower(half).fill_null("").to_numpy(False)
    hour = np.where(halves == "", hour, hour % 12 + 12 * (halves == "p"))
    column.refuse((hour > 24) | (minute > 59), "is not a time of day.")
    return np.round(((hour * 60 + minute) * 60 + second) * SECOND).astype(np.int64)


def is_clock(cell: str) -> bool:
    """Whether `cell` is a time of day with no date."""
    return bool(re.fullmatch(CLOCK, cell))


def is_date(cell: str) -> bool:
    """Whether `cell` looks like a date, written with separators or a month's name."""
    months = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
    in_numbers = r"(\d{4}([./-]\d\d?){2}|\d\d?[./-]\d\d?[./-](\d\d){1,2})(T|\b)(?![./-]\d)"
    in_words = rf"(?i:(\w+,? )?(\d\d?\W?({months})[a-z]*\W{{0,2}}\d\d|({months})[a-z]*\W+\d\d?\w*\W+\d\d))"
    return bool(re.match(f"{in_numbers}|{in_words}", cell))
