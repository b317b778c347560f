"""Divides a log into parts: training, validation and test.

Under a split by time, the training events are divided further, a horizon at a time, into the parts
0, -1, -2 and so on. The ranker learns from those earlier cuts.
"""

from __future__ import annotations

import numpy as np
import pandas as pd
import pyarrow as pa

from recray.base.codec import record
from recray.base.errors import InputError
from recray.data import values
from recray.data.durations import DAY, HOUR, parse_duration, spell_duration
from recray.data.interactions import Interactions
from recray.data.settings import DataSettings

TRAIN, VALID, TEST = range(3)
MAX_SNAPSHOTS = 4  # cuts before the validation's
HORIZONS = (HOUR, 6 * HOUR, DAY, 7 * DAY, 14 * DAY, 28 * DAY, 90 * DAY, 180 * DAY, 365 * DAY)
USUAL_HORIZON = 28 * DAY
USUAL_HORIZONS_IN_LOG, FEWEST_HORIZONS_IN_LOG = 12, 4
MIN_RETURNING_USERS = 100  # in validation and in test, for `auto` to split by time
MIN_RETURNING_USERS_AT_GIVEN_HORIZON = 20
STRAY_SHARE = 0.001  # so few last events, spread over more than a horizon, don't set the log's end
EARLIEST_CLOCK = 5 * 365 * DAY  # times that all lie before 1975 are a counter
VALID_SHARE = 0.1  # of the events before `test_from`, when neither `valid_from` nor `horizon` is set


@record
class Split:
    """How a log is divided.

    Attributes:
        kind: `time`: at the same dates for everyone. `basket`: each user's last two baskets are held out.
            `last`: each user's last two events are, unless dates were given.
        description: The kind and its reason, in words.
        ends: Under a split by time, when each part ends, in nanoseconds; the last is the test's.
        horizon: Under a split by time, how far ahead the model is meant for, in nanoseconds.
    """

    kind: str
    description: str
    ends: list[int] | None = None
    horizon: int | None = None

    @property
    def by_time(self) -> bool:
        """Whether nothing later than a cut is known before it, and the task is the next horizon."""
        return self.ends is not None

    @property
    def parts(self) -> range:
        """All the parts, earliest first."""
        return range(TRAIN if self.ends is None else TEST + 1 - len(self.ends), TEST + 1)

    def end_of(self, part: int) -> int | None:
        """The cut after `part`, under a split by time."""
        return None if self.ends is None else self.ends[part - self.parts.start]

    def parts_at(self, times: np.ndarray) -> np.ndarray:
        """The part of each time, under a split by time."""
        assert self.ends is not None
        return (np.searchsorted(self.ends[:-1], times, side="right") + self.parts.start).astype(np.int8)


def _closing_times(events: Interactions) -> np.ndarray:
    """For each event, the time at which its basket was complete. A basket falls on one side of a cut, whole."""
    if events.baskets is None:
        return events.times
    starts = events.basket_starts()
    return np.maximum.reduceat(events.times, np.flatnonzero(starts))[starts.cumsum() - 1]


def _hold_out_last(events: Interactions, starts: np.ndarray, given_test: bool) -> np.ndarray:
    """Each user's last run of events tests, and the one before validates. `starts` flags the runs' first events."""
    held_out = 1 if given_test else 2
    run_of = starts.cumsum()
    users = events.users
    first_run, last_run = run_of[events.indptr[:-1][users]], run_of[events.indptr[1:][users] - 1]
    long_enough = last_run - first_run >= held_out
    part = np.maximum(held_out - (last_run - run_of), TRAIN)
    return np.where(long_enough, part, TRAIN).astype(np.int8)


def end_of_log(times: np.ndarray, horizon: int) -> int:
    """The cut just after a log with these event `times`, for a model that looks one `horizon` ahead."""
    last, bulk_end = int(times.max()), int(np.quantile(times, 1 - STRAY_SHARE, method="higher"))
    if last - bulk_end > horizon:
        last = bulk_end
    in_days = horizon >= 7 * DAY or not (times % DAY).any()
    return (last // DAY + 1) * DAY if in_days else last + 1


def _time_split(times: np.ndarray, valid_from: int, test_from: int, horizon: int, description: str) -> Split:
    earliest_cut = int(times.min()) + horizon // 2
    snapshots = [valid_from - back * horizon for back in range(MAX_SNAPSHOTS, 0, -1)]
    end = max(end_of_log(times, horizon), test_from + 1)
    ends = [*(cut for cut in snapshots if cut > earliest_cut), valid_from, test_from, end]
    return Split("time", description, ends, horizon)


def _returning_users(events: Interactions, parts: np.ndarray) -> int:
    """How many users have events both in a held-out part and before it: the fewer of the two parts' counts."""
    users = events.users
    first_part = parts[events.indptr[:-1][users]]
    return min(len(np.unique(users[(parts == part) & (first_part < part)])) for part in (VALID, TEST))


def _horizons_to_try(times: np.ndarray) -> list[int]:
    """The usual horizon for a log of this length, then longer ones, which reach more users."""
    span = int(times.max()) - int(times.min())
    short_enough = [h for h in HORIZONS if h <= min(span / USUAL_HORIZONS_IN_LOG, USUAL_HORIZON)]
    usual = max(short_enough, default=HORIZONS[0])
    return [horizon for horizon in HORIZONS if usual <= horizon <= span / FEWEST_HORIZONS_IN_LOG]


def _by_horizon(events: Interactions, settings: DataSettings) -> tuple[Split, np.ndarray] | str:
    """The last two horizons; or why they won't do."""
    times = _closing_times(events)
    if settings.horizon:
        horizons, enough = [parse_duration(settings.horizon)], MIN_RETURNING_USERS_AT_GIVEN_HORIZON
    else:
        horizons, enough = _horizons_to_try(times), MIN_RETURNING_USERS
    best, most_users, problem = None, 0, "the log covers too short a time"
    for horizon in horizons:
        end = end_of_log(times, horizon)
        length = spell_duration(horizon)
        why = "as data.horizon asks" if settings.horizon else "chosen from the log; data.horizon changes it"
        description = f"by time, with a horizon of {length} ({why})"
        split = _time_split(times, end - 2 * horizon, end - horizon, horizon, description)
        parts = split.parts_at(times)
        returning = _returning_users(events, parts)
        if returning >= enough:
            return split, parts
        if returning >= most_users:
            best, most_users = (split, parts), returning
            problem = f"only {returning:,} users come back in one of the last two periods of {length}"
    return best if best and most_users and settings.split == "time" else problem


def _moment(text: str, key: str, settings: DataSettings) -> int:
    column = values.Column(pa.array([text], pa.large_string()), "settings", key)
    return int(values.times(column, settings.day_first)[0])


def _at_given_dates(events: Interactions, settings: DataSettings, given_test: bool) -> tuple[Split, np.ndarray]:
    if not events.times.any():
        raise InputError("data.test_from and data.valid_from need a time column, and the log has none.")
    if given_test == bool(settings.test_from):
        raise InputError("A split at a date needs either data.test_from or data.test, and not both.")
    times = _closing_times(events)
    first, last = int(times.min()), int(times.max())
    test_from = _moment(settings.test_from, "data.test_from", settings) if settings.test_from else last + 1
    if settings.test_from and not first < test_from <= last:
        raise InputError(
            f"data.test_from={settings.test_from} is outside the log, "
            f"which runs from {pd.Timestamp(first)} to {pd.Timestamp(last)}."
        )
    horizon = parse_duration(settings.horizon) if settings.horizon else None
    if settings.valid_from:
        valid_from = _moment(settings.valid_from, "data.valid_from", settings)
    elif horizon:
        valid_from = test_from - horizon
    else:
        valid_from = int(np.quantile(times[times < test_from], 1 - VALID_SHARE, method="higher"))
    if valid_from >= test_from:
        raise InputError(f"data.valid_from={settings.valid_from} leaves no time to validate on before the test.")
    split = _time_split(times, valid_from, test_from, horizon or test_from - valid_from, "at the given dates")
    parts = split.parts_at(times)
    if settings.split == "last":
        return Split("last", "at the given dates, for the next event"), np.maximum(parts, TRAIN)
    return split, parts


def _before_test_file(events: Interactions, horizon: int) -> tuple[Split, np.ndarray]:
    times = _closing_times(events)
    end = max(end_of_log(times, horizon), int(times.max()) + 1)
    split = _time_split(times, end - horizon, end, horizon, "by time, before the given test file")
    return split, split.parts_at(times)


def choose_split(events: Interactions, settings: DataSettings, given_test: bool) -> tuple[Split, np.ndarray]:
    """Divides the events as the settings ask, or as suits them.

    Args:
        events: The whole log. Every row has an event.
        settings: `split`, `horizon`, `valid_from` and `test_from` are read.
        given_test: Whether the test events come from a file of their own.

    Returns:
        The split, and each event's part.
    """
    if settings.test_from or settings.valid_from:
        return _at_given_dates(events, settings, given_test)
    each_event = np.ones(len(events), bool)
    if settings.split == "last":
        split = Split("last", "given test file" if given_test else "each user's last event")
        return split, _hold_out_last(events, each_event, given_test)

    has_clock = events.times.max() > max(EARLIEST_CLOCK, events.times.min())
    if not has_clock:
        problem = "the log has no dates"
    elif given_test and settings.horizon:
        return _before_test_file(events, parse_duration(settings.horizon))
    elif given_test:
        problem = "data.test is given without data.horizon"
    elif isinstance(found := _by_horizon(events, settings), str):
        problem = found
    else:
        return found
    if settings.split == "time":
        raise InputError(f"data.split=time won't work: {problem}. Check data.columns.time and data.horizon.")

    starts = events.basket_starts()
    if starts.all():
        split = Split("last", f"each user's last event, since {problem}")
    else:
        split = Split("basket", f"each user's last basket, or last events of one time, whole, since {problem}")
    return split, _hold_out_last(events, starts, given_test)
