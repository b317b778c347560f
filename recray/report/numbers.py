"""Numbers and dates, spelt as the report and the console show them."""

from datetime import datetime, time, timedelta
from typing import Any

MINUTE, HOUR = 60, 3600  # seconds
MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")  # in any locale
SMALLEST_SHARE = 0.0005  # less would show as 0.0%


def duration(seconds: float) -> str:
    """So many `seconds` in the unit that suits them, such as `3 min`."""
    if seconds < 2 * MINUTE:
        return f"{seconds:.0f} s"
    if seconds < 2 * HOUR:
        return f"{seconds / MINUTE:.0f} min"
    return f"{seconds / HOUR:.1f} h"


def share(fraction: float) -> str:
    """A `fraction` of 1 as a percentage. One that is merely small does not show as none."""
    return "under 0.1%" if 0 < fraction < SMALLEST_SHARE else f"{fraction:.1%}"


def counted(number: int, noun: str) -> str:
    """A `number` with its regular `noun`, such as `1 user` or `1,200 users`."""
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def gain(effect: dict[str, Any]) -> str:
    """The gain and the interval of an `effect` that `recray.evaluation.significance.paired` measured."""
    low, high = effect["interval"]
    return f"{effect['gain']:+.4f}, 95% interval {low:+.4f} to {high:+.4f}"


def _day(moment: datetime) -> str:
    return f"{moment.day} {MONTHS[moment.month - 1]} {moment.year}"


def dates(start: datetime, end: datetime) -> str:
    """The time from `start` until just before `end`, such as `19 Aug to 1 Sep 2013`."""
    if start.time() != time.min or end.time() != time.min:
        return f"{_day(start)} {start:%H:%M} to {_day(end)} {end:%H:%M} UTC"
    last = end - timedelta(days=1)
    if last == start:
        return _day(last)
    first = _day(start).removesuffix(f" {last.year}")
    return f"{first} to {_day(last)}"
