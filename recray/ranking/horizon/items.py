"""What a window tells of each item, whoever it is offered to."""

import numpy as np

from recray.data.window import Window
from recray.models.takings import Takings, fade
from recray.ranking.signals import YEAR

Columns = dict[str, np.ndarray]

HALF_LIVES = {"1/16": 1 / 16, "1/4": 1 / 4, "1": 1.0, "4": 4.0, "16": 16.0}  # in horizons
UNSEEN_USERS = 0.1  # added to each count, so that an item with no events has a finite logarithm
PRIOR_USERS = 5  # an item's mean is drawn towards that of all items, as if so many more users had given it
YEAR_NANOSECONDS = 365.25 * 86400 * 10**9
WHOLE_WEEKS_YEAR = 364 * 86400 * 10**9


def log_share(counts: np.ndarray) -> np.ndarray:
    """The logarithm of each item's part of the `counts`. Shares, unlike counts, compare between cuts."""
    return np.log((counts + UNSEEN_USERS) / (counts.sum() + 1))


def _mean(takings: Takings, values: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Each item's mean of its pairs' `values`, drawn towards the mean of all pairs. NaN is passed over."""
    weights = ~np.isnan(values) * (1.0 if weights is None else weights)
    weighted = np.nan_to_num(values) * weights
    usual = weighted.sum() / max(weights.sum(), 1e-9)
    return (takings.by_item(weighted) + PRIOR_USERS * usual) / (takings.by_item(weights) + PRIOR_USERS)


def _trends(takings: Takings) -> Columns:
    last_ages, first_ages = takings.ages[takings.lasts], takings.ages[takings.firsts]
    users = {name: takings.by_item(fade(last_ages, half_life)) for name, half_life in HALF_LIVES.items()}
    shares = {name: log_share(counts) for name, counts in users.items()}
    columns = {f"item share, half-life {name}": share for name, share in shares.items()}
    for short, long in (("1/16", "1/4"), ("1/4", "1"), ("1", "4"), ("1/4", "16")):
        # Both counts get the same few users, so that an item with hardly any has no trend.
        expected = users[long] * (users[short].sum() + 1e-9) / (users[long].sum() + 1e-9)
        columns[f"item trend, {short} over {long}"] = np.log((users[short] + 1) / (expected + 1))
    for name in ("1/4", "1", "4"):
        newcomers = takings.by_item(fade(first_ages, HALF_LIVES[name]))
        columns[f"item share of first-timers, half-life {name}"] = log_share(newcomers)
    return columns


def _ages(takings: Takings) -> Columns:
    n_items = takings.events.n_items
    oldest, newest = np.zeros(n_items, np.float32), np.full(n_items, np.inf, np.float32)
    np.maximum.at(oldest, takings.items, takings.ages[takings.firsts])
    np.minimum.at(newest, takings.items, takings.ages[takings.lasts])
    span = max(oldest.max(initial=0), 1e-6)
    return {
        "item age": np.log(oldest + 0.05),
        "item idle": np.log(np.minimum(newest, span) + 0.05),
        "item mean age of takings": _mean(takings, takings.ages[takings.firsts] / span),
    }


def _repeats(takings: Takings) -> Columns:
    gaps = takings.ages - np.roll(takings.ages, -1)  # until the pair's next taking
    gaps[takings.lasts] = np.inf
    settled = (takings.ages >= 1) * fade(takings.ages, HALF_LIVES["4"])  # a whole horizon has passed since
    chances = takings.by_pair(settled)
    again = takings.by_pair(settled * (gaps <= 1)) / np.maximum(chances, 1e-9)
    spans = takings.ages[takings.firsts] - takings.ages[takings.lasts]
    mean_gaps = np.where(takings.counts > 1, spans / np.maximum(takings.counts - 1, 1), np.nan)
    return {
        "item share of users who repeat": _mean(takings, (takings.counts > 1).astype(np.float32)),
        "item repeats within a horizon": _mean(takings, again, np.minimum(chances, 3)),
        "item usual gap": _mean(takings, np.log(mean_gaps + 0.01)),
    }


def _audience(takings: Takings) -> Columns:
    events = takings.events
    columns = {"item users' activity": _mean(takings, np.log(np.diff(takings.indptr)[takings.users]))}
    if not np.isnan(events.ratings).all():
        columns["item mean rating"] = _mean(takings, takings.strongest(events.ratings)[takings.lasts])
    if events.weights is not None:
        columns["item mean event weight"] = _mean(takings, takings.by_pair(takings.weights) / takings.counts)
    if events.quantities is not None:
        quantities = np.log1p(np.maximum(takings.strongest(events.quantities), 0))
        columns["item mean quantity"] = _mean(takings, takings.by_pair(quantities) / takings.counts)
    return columns


def _season(takings: Takings, horizon: int) -> Columns:
    """How the item's share moved at this time last year, if the log reaches back so far."""
    year = WHOLE_WEEKS_YEAR / horizon
    if year < 1 or takings.ages.max(initial=0) < year + 1:
        return {}

    def share(oldest: float) -> np.ndarray:
        within = (takings.ages <= oldest) & (takings.ages > oldest - 1)
        return log_share(takings.by_item(takings.by_pair(within) > 0))

    ahead = share(year)
    return {"item share a year ago": ahead, "item trend a year ago": ahead - share(year + 1)}


def _guests(window: Window, end: int, horizon: int) -> Columns:
    if window.guests is None or not len(window.guests):
        return {}
    ages = np.maximum(end - window.guests.times, 0) / horizon
    return {
        f"item share of guests, half-life {name}": log_share(
            np.bincount(window.guests.items, fade(ages, HALF_LIVES[name]), window.events.n_items)
        )
        for name in ("1/4", "1")
    }


def _title_years(window: Window, end: int) -> Columns:
    years = np.array([int(found[-1]) if (found := YEAR.findall(title)) else np.nan for title in window.titles])
    if np.isnan(years).all():
        return {}
    return {"item years since its title's year": np.log1p(np.maximum(int(1970 + end / YEAR_NANOSECONDS) - years, 0))}


def item_traits(window: Window, takings: Takings, end: int, horizon: int) -> Columns:
    """Named columns with a value for each item, or NaN.

    Args:
        window: What may be known.
        takings: Its events.
        end: The present, in nanoseconds.
        horizon: In nanoseconds.
    """
    columns = _trends(takings) | _ages(takings) | _repeats(takings) | _audience(takings)
    columns |= _season(takings, horizon) | _guests(window, end, horizon) | _title_years(window, end)
    if (attributes := window.item_attributes) is not None:
        for name, values in zip(attributes.number_names, attributes.numbers.T, strict=True):
            columns[f"item attribute {name}"] = np.arcsinh(values)  # like a logarithm, but for any sign
    return {name: values.astype(np.float32) for name, values in columns.items()}
