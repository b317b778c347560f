"""Lengths of time, as `data.horizon` gives them. Inside they are nanoseconds, like the events' times."""

import re

MINUTE = 60 * 10**9
HOUR = 60 * MINUTE
DAY = 24 * HOUR
LONGEST = 3650 * DAY
_SPELLINGS = {
    MINUTE: "min minute minutes",
    HOUR: "h hr hour hours",
    DAY: "d day days",
    7 * DAY: "w wk week weeks",
    30 * DAY: "mo month months",
    365 * DAY: "y yr year years",
}
_UNITS = {name: length for length, names in _SPELLINGS.items() for name in names.split()}


def parse_duration(text: str) -> int:
    """The nanoseconds in a text such as `14d`, `2 weeks` or `6h`. Raises ValueError for any other."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]+)", text.strip().lower())
    if not found or found[2] not in _UNITS:
        raise ValueError("expected a number and a unit (min, h, d, w, mo or y), such as 14d")
    length = round(float(found[1]) * _UNITS[found[2]])
    if not MINUTE <= length <= LONGEST:
        raise ValueError("it must be between a minute and ten years")
    return length


def spell_duration(length: int) -> str:
    """Nanoseconds in words, such as `14 days`."""
    unit, name = (DAY, "day") if length >= DAY else (HOUR, "hour") if length >= HOUR else (MINUTE, "minute")
    count = round(length / unit, 1)
    return f"{count:g} {name}" + ("" if count == 1 else "s")
