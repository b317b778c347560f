"""Splits by time and by whole baskets, repeats, and what is known at a cut."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recray import InputError
from recray.data.dataset import TEST, TRAIN, VALID
from recray.data.durations import DAY, parse_duration
from recray.data.interactions import Interactions
from recray.data.vocabulary import Vocabulary
from recray.store import Store
from tests.support import dataset

START = pd.Timestamp("2024-01-01")


def shop(n_users=300, n_items=400, days=364, visits=20, loyalty=0.0, seed=0):
    """Visits of three items each. `loyalty` is the chance that an item is one of the user's few staples."""
    rng = np.random.default_rng(seed)
    visit = np.repeat(np.arange(n_users * visits), 3)
    users, minutes = visit // visits, rng.integers(days * 1440, size=n_users * visits)[visit]
    staples = (users * 7 + rng.integers(3, size=len(users))) % n_items
    items = np.where(rng.random(len(users)) < loyalty, staples, rng.integers(n_items, size=len(users)))
    return pd.DataFrame({"user": users, "item": items, "time": START + pd.to_timedelta(minutes, "min")})


def test_a_dated_log_is_split_at_its_last_two_horizons():
    data = dataset(shop())
    end, horizon = (START + pd.Timedelta(days=364)).value, 28 * DAY
    assert (data.split.kind, data.split.horizon) == ("time", horizon)
    for part in data.split.parts:
        window, own = data.window(part), data.targets(part)
        assert window.events.times.max() < window.end == end - (TEST - part) * horizon
        assert part == data.split.parts.start or own.times.min() >= window.end - horizon
    assert dataset(shop(), horizon="2 weeks").split.horizon == 14 * DAY


def test_a_stray_late_event_does_not_move_the_cuts():
    log = shop()
    stray = pd.concat([log, log.head(1).assign(time=pd.Timestamp("2099-01-01"))])
    assert dataset(stray).split.ends == dataset(log).split.ends


@pytest.mark.parametrize("together", ["time", "basket"])
def test_with_few_returning_users_each_last_basket_is_held_out_whole(together):
    log = shop(n_users=20, n_items=10_000)
    if together == "basket":  # its lines were rung up a second apart
        log = log.assign(basket_id=log.index // 3, time=log["time"] + pd.to_timedelta(log.index % 3, "s"))
    data = dataset(log, repeats="keep")
    assert (data.split.kind, "only" in data.split.description) == ("basket", True)
    assert [set(data.targets(part).lengths) for part in (VALID, TEST)] == [{3}, {3}]
    assert set(dataset(log, split="last").targets(TEST).lengths) == {1}
    assert dataset(log, split="time").split.by_time


def test_a_split_by_time_needs_dates_and_a_real_horizon():
    with pytest.raises(InputError, match="no dates"):
        dataset(shop(5).drop(columns="time"), split="time")
    assert [parse_duration(text) for text in ("14d", "2W", "36 hours")] == [14 * DAY, 14 * DAY, 1.5 * DAY]
    with pytest.raises(ValueError, match="such as 14d"):
        parse_duration("14")


def test_repeats_are_kept_where_users_repeat():
    loyal = shop(loyalty=0.6)
    assert [dataset(log).repeats for log in (loyal, shop())] == [True, False]
    assert not dataset(loyal, split="last").repeats
    doubled = pd.concat([shop()] * 2)  # a row that is written twice is no repeat
    assert not dataset(doubled).repeats


def test_a_purchase_is_not_lost_to_an_earlier_view():
    kinds = ["view", "view", "purchase", "view", "purchase"]
    log = pd.DataFrame({"user": "u", "item": "a", "event_type": kinds, "time": pd.date_range(START, periods=5)})
    events = dataset(log, repeats="merge").events
    assert ((events.times - START.value) // DAY).tolist() == [0, 2]


def test_late_users_are_counted_apart():
    early = shop(n_users=4, days=100, visits=3)
    late = pd.DataFrame({"user": [0, 1, *np.repeat(np.arange(90, 96), 3)], "item": range(1000, 1020)})
    summary = dataset(pd.concat([early, late.assign(time=pd.Timestamp("2025-02-01"))]), test_from="2025-01-01").summary
    assert (summary["test"], summary["test_events_of_new_users"], summary["new_test_users"]) == (20, 18, 6)


@given(seed=st.integers(0, 999), part=st.integers(-3, VALID), repeats=st.sampled_from(["keep", "merge"]))
def test_no_event_after_a_cut_changes_what_is_known_at_it(seed, part, repeats):
    def rich(frame, first_basket):
        rng = np.random.default_rng(first_basket + seed)
        return frame.assign(
            user=frame["user"].astype(str).mask(frame["user"] % 10 == 0, ""),
            basket_id=first_basket + frame.index // 3,
            quantity=rng.choice([1, 1, 1, 2, -1], len(frame)),
            price=rng.integers(1, 9, len(frame)) / 2,
            description="Item " + frame["item"].astype(str) + f" of batch {first_basket}",
        )

    settings = {"test_from": "2024-06-01", "horizon": "14d", "repeats": repeats}
    cut = pd.Timestamp("2024-06-01") - (VALID - part) * pd.Timedelta(days=14)
    log, other = rich(shop(20, 30, 170, 8, seed=seed), 0), rich(shop(25, 40, 170, 8, seed=seed + 1), 10_000)
    changed = pd.concat([other[other["time"] >= cut], log[log["time"] < cut]])
    tags = changed[changed["user"] != ""][["user", "item", "time"]].assign(tag="word")
    first = dataset(log, tags=tags[tags["time"] < cut], **settings).window(part)
    second = dataset(changed, tags=tags, **settings).window(part)
    assert first.end == cut.value
    assert Store.digest(first) == Store.digest(second)


def test_a_tag_on_an_item_of_the_test_file_reaches_no_fit():
    log = pd.DataFrame({"user": list("uuuvvv"), "item": list("abcabd")})
    tags = pd.DataFrame({"user": ["u", "u"], "item": ["a", "d"], "tag": ["fine", "spoiler"]})
    data = dataset(log, tags=tags, test=pd.DataFrame({"user": ["u"], "item": ["d"]}))
    assert [list(data.window(part).tag_words) for part in (TRAIN, VALID)] == [["fine"], ["fine"]]


@given(st.lists(st.lists(st.text("abc", max_size=2), max_size=5), max_size=4))
def test_a_vocabulary_never_renumbers(batches):
    vocabulary = Vocabulary()
    for batch in batches:
        grown = vocabulary.extended(np.array(batch, object))
        assert grown.numbers(vocabulary.ids).tolist() == list(range(len(vocabulary)))
        assert grown.ids[grown.numbers(np.array(batch, object))].tolist() == batch
        vocabulary = grown
    assert sorted(vocabulary.ids) == sorted({name for batch in batches for name in batch})


def test_a_partition_holds_its_users_histories():
    events = Interactions.of_pairs(np.repeat(np.arange(5), 2), np.arange(10), 5, 10)
    parts = [events.partition(0, 2), events.partition(2, 5)]
    assert parts[1].queries(np.array([3])).histories(10).items.tolist() == [6, 7]
    assert sum(part.popularity for part in parts).tolist() == events.popularity.tolist()
