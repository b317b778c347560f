"""Says which rows of a log are likes, and which later rows take them back."""

from __future__ import annotations

import difflib
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from recray.base.errors import InputError
from recray.data import names
from recray.data.kinds import PURCHASE, Undoing, kind_of
from recray.data.log import Log
from recray.data.ordering import in_time_order
from recray.data.readers import Rows
from recray.data.rules import Rules
from recray.data.sheet import plain_name

NEVER = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Events:
    """A log, judged.

    Attributes:
        log: Every row that has a user and an item. Rows that are no likes still count as seen.
        liked: The rows of `log` that were likes when they happened, by user and then by time. Repeats are kept.
        withdrawn: For each of `liked`, the time at which a later row took it back, or `NEVER`.
            It is 0 in a log with no times. None if nothing was taken back.
        disliked: The rows of `log` that take back all earlier likes of their pair: dislikes and low ratings.
        guests: Liked rows with no user, in time order within each basket. Its "users" are the baskets.
        counts: How many rows each rule touched.
        is_like: Flags the likes, guests' too, among the rows as they were read.
        catalogue: By item id: `title`, `categories` and `price`, if later events say any of those of their items.
    """

    log: Log
    liked: np.ndarray
    withdrawn: np.ndarray | None
    disliked: np.ndarray
    guests: Log | None
    counts: dict[str, int]
    is_like: np.ndarray
    catalogue: pd.DataFrame | None = None

    @property
    def standing(self) -> np.ndarray:
        """Those of `liked` that were never taken back."""
        return self.liked if self.withdrawn is None else self.liked[self.withdrawn == NEVER]


def _says_clicked(log: Log) -> bool:
    return plain_name(log.columns.get("rating", "")) in names.CLICK_FLAGS


def _says_status(log: Log) -> bool:
    """An order of any status is a purchase, unless the status says otherwise."""
    return "status" in plain_name(log.columns.get("type", ""))


def _zero_is_like(log: Log) -> bool | None:
    """Among 0 to 10 a zero is a low or an unspoken rating. Beside only ones, or beside negatives, it is a no."""
    if "rating" not in log.columns:
        return None
    ratings = log.ratings[~np.isnan(log.ratings)]
    binary = bool(((ratings == 0) | (ratings == 1)).all() and (ratings.any() or _says_clicked(log)))
    return not (binary or (ratings < 0).any())


def _type_weights(log: Log, given: dict[str, float]) -> dict[str, float]:
    """The weight of each type in the log: as `given`, or else by its words. One that neither tells is refused."""
    set_weights = {plain_name(name) or name: weight for name, weight in given.items()}
    sole = len(log.type_names) == 1 and not given
    weights, unknown = {}, []
    for name in log.type_names:
        kind = kind_of(name) or (PURCHASE if sole or _says_status(log) or not name else None)
        weights[name] = set_weights.get(plain_name(name) or name, kind.weight if kind else np.nan)
        if np.isnan(weights[name]):
            unknown.append(name)
    if unknown:
        example = ", ".join(f"{name!r}: 1" for name in unknown)
        raise InputError(
            f"Column {log.columns['type']} has event types that may or may not be likes: {', '.join(unknown)}. "
            f'Give each a weight, as in "data.types={{{example}}}", where 0 leaves it out and -1 is a dislike. '
            "Or set data.columns.type=none to take every row for a like."
        )
    return weights


def check_types(log: Log, given: dict[str, float]) -> None:
    """Refuses the weights `given` in `data.types` if they can't be meant for the types in `log`."""
    if given and log.types is None:
        raise InputError("data.types is set, but the log has no type column. Set data.columns.type.")
    present = {plain_name(name) for name in log.type_names}
    for name in given:
        close = difflib.get_close_matches(name.lower(), log.type_names, 1)
        if plain_name(name) not in present and kind_of(name) is None and close and close[0] not in given:
            raise InputError(f"data.types: the log has no events of type {name!r}. Did you mean {close[0]!r}?")


def decided(rules: Rules, rows: Rows) -> Rules:
    """The `rules`, with what they left open decided by the `rows`."""
    log = rows.log
    weights = _type_weights(log, rules.types)
    overridden = {plain_name(name) for name in weights}
    return rules.model_copy(
        update={
            "day_first": rows.day_first,
            "zero_is_like": _zero_is_like(log) if rules.zero_is_like is None else rules.zero_is_like,
            "types": {name: w for name, w in rules.types.items() if plain_name(name) not in overridden} | weights,
        }
    )


def _low_ratings(log: Log, rules: Rules) -> np.ndarray:
    if rules.min_rating is not None:
        return log.ratings < np.float32(rules.min_rating)
    return log.ratings < 0 if rules.zero_is_like else log.ratings <= 0


def _unrated_in_grid(log: Log) -> np.ndarray:
    """A melted matrix has a row for every user and item. Its blanks are not events, nor even things seen."""
    blank = np.isnan(log.ratings)
    shape = len(log.user_ids), len(log.item_ids)
    full = len(blank) == shape[0] * shape[1] and min(shape) > 2 and 0 < blank.sum() < len(blank)
    if full and len(np.unique(log.users.astype(np.int64) * shape[1] + log.items)) == len(blank):
        return blank
    return np.zeros(len(blank), bool)


def _undoing_of(name: str, weight: float) -> Undoing:
    kind = kind_of(name)
    if weight >= 0:
        return Undoing.NOTHING
    return kind.undoes if kind and kind.undoes else Undoing.DISLIKE


def _withdrawals(log: Log, is_like: np.ndarray, undoes: np.ndarray) -> np.ndarray:
    """For each row, the time at which it was taken back, or `NEVER`."""
    pairs = log.users.astype(np.int64) * len(log.item_ids) + log.items
    rows = np.flatnonzero(pd.Series(pairs).isin(pairs[undoes > 0]).to_numpy() & (is_like | (undoes > 0)))
    times = rows if log.times is None else log.times[rows]
    order = np.lexsort((undoes[rows], times, pairs[rows]))  # at one time, the like comes first
    rows, times = rows[order], times[order]
    pairs, undoes, places = pairs[rows], undoes[rows], np.arange(len(rows))

    def next_time(flags: np.ndarray) -> np.ndarray:
        """The time of the pair's next flagged row."""
        following = np.minimum.accumulate(np.where(flags, places, places[-1])[::-1])[::-1]
        return np.where(flags[following] & (pairs[following] == pairs), times[following], NEVER)

    bought = is_like[rows]
    if log.types is not None:
        lesser = np.array([0 <= (kind_of(name) or PURCHASE).weight < 1 for name in log.type_names])
        bought &= ~lesser[log.types[rows]]
    found = np.where(bought, next_time(undoes == Undoing.DISLIKE), next_time(undoes > 0))

    last_purchase = np.maximum.accumulate(np.where(bought, places, 0))
    returns = np.flatnonzero((undoes == Undoing.RETURN) & bought[last_purchase] & (pairs[last_purchase] == pairs))
    units = np.ones(len(rows)) if log.quantities is None else np.abs(log.quantities[rows])
    came_back = pd.Series(units[returns]).groupby(last_purchase[returns]).cumsum().to_numpy()
    whole = returns[came_back >= units[last_purchase[returns]]]
    np.minimum.at(found, last_purchase[whole], times[whole])

    result = np.full(len(log.users), NEVER)
    result[rows] = found if log.times is not None else np.where(found == NEVER, NEVER, 0)
    return result


def _guest_baskets(log: Log, flags: np.ndarray, seed: int) -> Log | None:
    """The flagged rows, with their baskets for users."""
    if log.baskets is None or not flags.any():
        return None
    guests = log.take(flags)
    baskets, distinct = pd.factorize(log.baskets[flags])
    numbers = np.arange(len(distinct)).astype(str).astype(object)
    guests = replace(guests, users=baskets.astype(np.int32), user_ids=numbers, baskets=None, without_id=0)
    # Ties are ordered by item alone, since a basket's number depends on the rows before it.
    unnamed = replace(guests, user_ids=np.full(len(distinct), "", object))
    return guests.take(in_time_order(unnamed, np.arange(len(baskets)), seed))


def _weighted(log: Log, rules: Rules) -> Log:
    """The `log` with its rows' weights, as shares of the greatest in the `rules`."""
    if log.types is None:
        return log
    top = max(*rules.types.values(), 0) or 1
    weights = np.array([max(rules.types[name], 0) / top for name in log.type_names], np.float32)
    return replace(log, weights=weights[log.types])


def _by_type(log: Log, rules: Rules) -> tuple[np.ndarray, np.ndarray]:
    """Flags the rows whose type is left out; and says what each row's type takes back."""
    if log.types is None:
        return np.zeros(len(log.users), bool), np.zeros(len(log.users), np.int8)
    weights = np.array([rules.types[name] for name in log.type_names])
    undoes = np.array(list(map(_undoing_of, log.type_names, weights)), np.int8)
    return (weights == 0)[log.types], undoes[log.types]


def _returns(rows: Rows, undoes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Flags the returns; and those of them that are of an earlier purchase.

    A status of `cancelled`, or a column called `returned`, speaks of its own row.
    """
    columns, nowhere = rows.log.columns, np.zeros(len(undoes), bool)
    typed = undoes == Undoing.RETURN
    negative = nowhere if rows.returned is None else rows.returned
    flagged = nowhere if rows.flagged is None else rows.flagged
    of_earlier = negative if _says_status(rows.log) else negative | typed
    if not plain_name(columns.get("returned", "")).endswith("ed"):
        of_earlier = of_earlier | flagged
    return typed | negative | flagged, of_earlier


def judge(rows: Rows, rules: Rules, seed: int) -> Events:
    """Sorts out the `rows` by `rules` that are `decided`. The `seed` orders events of one time."""
    log, nowhere = _weighted(rows.log, rules), np.zeros(len(rows.log.users), bool)
    left_out, undoes = _by_type(log, rules)
    returns, of_earlier = _returns(rows, undoes)
    undoes[returns] = np.where(of_earlier[returns], Undoing.RETURN, Undoing.REMOVAL)
    if rows.disliked is not None:
        undoes[rows.disliked] = Undoing.DISLIKE
    negative = undoes > 0
    low, unrated = _low_ratings(log, rules), _unrated_in_grid(log)
    if not _says_clicked(log):  # not clicking again is no change of mind
        undoes[low] = Undoing.DISLIKE
    blank = np.isnan(log.ratings) if rules.min_rating is not None and "rating" in log.columns else unrated
    reasons = {  # a row counts under the first that it meets
        "of_types_left_out": left_out,
        "returns": returns,
        "dislikes_and_removals": negative,
        "zero_quantity": nowhere if log.quantities is None else log.quantities == 0,
        "below_min_rating": low,
        "blank_ratings": blank,
    }
    has_user, is_like = log.users >= 0, ~nowhere
    counts = {"rows": int(has_user.sum()) + log.without_id, "without_user_or_item": log.without_id}
    for reason, flags in reasons.items():
        counts[reason] = int(np.count_nonzero(flags & is_like & has_user))
        is_like = is_like & ~flags

    guests = _guest_baskets(log, is_like & ~has_user, seed)
    seen = has_user & ~left_out & ~unrated
    log, liked_flags, undoes = log.take(seen), is_like[seen], undoes[seen]
    liked = in_time_order(log, np.flatnonzero(liked_flags), seed)
    withdrawn = _withdrawals(log, liked_flags, undoes)[liked] if undoes.any() else liked[:0]
    counts["withdrawn"] = int(np.count_nonzero(withdrawn != NEVER))
    counts["guest_events"] = len(guests.users) if guests else 0
    counts["guest_baskets"] = len(guests.user_ids) if guests else 0
    return Events(
        log=log,
        liked=liked,
        withdrawn=withdrawn if counts["withdrawn"] else None,
        disliked=np.flatnonzero(undoes == Undoing.DISLIKE),
        guests=guests,
        counts=counts,
        is_like=is_like,
    )
