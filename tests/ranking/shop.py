"""A small shop with habits, tastes and a launch in each period, and the ranker trained on it."""

import numpy as np
import pandas as pd

from recray.data.durations import DAY
from recray.data.interactions import Interactions, offsets
from recray.data.window import Attributes, Window
from recray.ranking.assembly import horizon_ranker
from recray.ranking.horizon.examples import make_snapshot
from recray.ranking.horizon.ranker import HorizonRanking, choose_heads
from recray.ranking.horizon.signals import fit_horizon_signals
from recray.ranking.settings import RankerSettings

START, HORIZON, PERIODS = pd.Timestamp("2024-01-01").value, 14 * DAY, 8
GROUPS = 4


def shop_log(n_users=150, n_items=160, seed=0):
    """User u mostly takes items of group u % 4, takes two staples again and again, and follows the launches.

    Items 0 to 7 are the launches: item p appears late in period p - 1, and sells until period p ends.
    """
    rng, rows = np.random.default_rng(seed), []
    for user in range(n_users):
        liked = np.arange(PERIODS + user % GROUPS, n_items, GROUPS)
        staples = rng.choice(liked, 2, replace=False)
        for period in np.sort(rng.uniform(0, PERIODS, 10)):
            basket = [*staples[rng.random(2) < 0.7], rng.choice(liked)]
            launches = {int(period), min(int(period + 0.3), PERIODS - 1)}
            basket += [launch for launch in sorted(launches) if rng.random() < 0.3]
            rows += [(user, item, START + int(period * HORIZON)) for item in dict.fromkeys(basket)]
    log = pd.DataFrame(rows, columns=["user", "item", "time"])
    return log.assign(kind=rng.integers(2, size=len(log)), quantity=rng.integers(1, 5, len(log)))


def events_of(log, n_users, n_items):
    log = log.sort_values(["user", "time"], kind="stable")
    return Interactions(
        indptr=offsets(np.bincount(log.user, minlength=n_users)),
        items=log.item.to_numpy(np.int32),
        ratings=np.full(len(log), np.nan, np.float32),
        times=log.time.to_numpy(np.int64),
        n_items=n_items,
        types=log.kind.to_numpy(np.int8),
        weights=np.where(log.kind, 1, 0.5).astype(np.float32),
        quantities=log.quantity.to_numpy(np.float32),
    )


def _attributes(count, number, label):
    numbers = np.arange(count, dtype=np.float32)[:, None] % 7
    labels = (np.arange(count, dtype=np.int32) % (2 * GROUPS))[:, None]
    return Attributes(numbers, [number], labels, [label], [np.array(list("abcdefgh"), object)])


def window_at(events, period):
    """What is known when so many periods have ended."""
    cut, items = START + int(period * HORIZON), np.arange(events.n_items)
    return Window(
        events=events.where(events.times < cut),
        user_ids=np.arange(events.n_users).astype(str).astype(object),
        item_ids=items.astype(str).astype(object),
        titles=np.array([f"kind{item % GROUPS} size{item % 5} no{item}" for item in items], object),
        categories=np.array([f"aisle{item % 2}|shelf{item % GROUPS}" for item in items], object),
        tag_items=np.zeros(0, int),
        tag_words=np.zeros(0, object),
        end=cut,
        item_attributes=_attributes(events.n_items, "price", "brand"),
        user_attributes=_attributes(events.n_users, "age", "region"),
    )


def period_events(events, period):
    """Those of the horizon after `window_at(events, period)`."""
    cut = START + period * HORIZON
    return events.where((events.times >= cut) & (events.times < cut + HORIZON))


def snapshot_at(events, period, settings):
    window = window_at(events, period)
    signals = fit_horizon_signals(window, HORIZON, settings)
    return make_snapshot(signals, [], window.events, period_events(events, period), settings, seed=0)


def trained(events, period=PERIODS - 1, **settings):
    """The recommender at the end of `period`, which has learnt from the cuts before it."""
    settings = RankerSettings(**settings)
    snapshots = [snapshot_at(events, earlier, settings) for earlier in range(max(period - 5, 1), period)]
    heads = choose_heads(snapshots[:-1], snapshots[-1] if snapshots else None, settings, seed=0)
    signals = fit_horizon_signals(window_at(events, period), HORIZON, settings)
    return horizon_ranker(HorizonRanking(signals, heads, settings.shortlist), {}, repeats=True)
