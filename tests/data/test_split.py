"""The rules for dropping rows, the split, and what each window may know."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recray import InputError
from recray.data.dataset import TEST, TRAIN, VALID
from recray.data.readers import read_log
from recray.data.sample import generate
from recray.data.settings import DataSettings
from recray.store import Store
from tests.support import dataset, rows


def log(*events):
    return pd.DataFrame(events, columns=["user", "item", "time", "rating"][: len(events[0])])


def part(data, which):
    return [row for row, own in zip(rows(data), data.parts, strict=True) if own == which]


def test_the_last_event_tests_and_the_one_before_validates():
    data = dataset(log(("u", "c", 3), ("u", "a", 1), ("u", "b", 2), ("short", "a", 1), ("short", "b", 2)))
    assert (part(data, VALID), part(data, TEST)) == ([("u", "b")], [("u", "c")])
    assert data.summary["users_too_short_to_split"] == 1


def test_without_times_file_order_is_time_order():
    data = dataset(log(("u", "c"), ("v", "a"), ("u", "a"), ("u", "b")))
    assert (part(data, TEST), data.summary["order"]) == ([("u", "b")], "file order")


@given(st.integers(0, 1000))
def test_row_order_changes_nothing(seed):
    frame = generate(20, 48)["interactions"].assign(timestamp=lambda f: f["timestamp"] // 10**7)
    assert rows(dataset(frame.sample(frac=1, random_state=seed))) == rows(dataset(frame))


def test_ties_do_not_leak_the_item_id():
    frame = log(*[(f"u{user}", item, 5) for user in range(400) for item in "abcd"])
    held = [pd.Series([item for _, item in part(dataset(frame, seed, split="last"), TEST)]) for seed in (0, 1)]
    assert held[0].value_counts().between(70, 130).all()
    assert (held[0] != held[1]).mean() > 0.5


def test_each_rule_is_counted():
    frame = log(
        *[(user, item, time, 5) for user in "uv" for time, item in enumerate("abc")],
        ("u", "a", 9, 5),
        ("u", "low", 4, 1),
        ("u", "rare", 5, 5),
        ("", "a", 1, 5),
        ("v", None, 1, 5),
    )
    items = pd.DataFrame({"item": ["a", "b", "new"], "title": ["A", "B", "New"]})
    data = dataset(frame, items=items, min_rating=4, min_item_events=2)
    counts = {"rows": 11, "interactions": 6, "users": 2, "items": 3, "without_user_or_item": 2, "below_min_rating": 1}
    counts |= {"repeats": 1, "outside_core": 1, "items_missing_from_catalogue": 1, "items_only_in_catalogue": 1}
    assert counts.items() <= data.summary.items()
    assert rows(data)[:3] == [("u", "a"), ("u", "b"), ("u", "c")]
    assert ("u", "a") in part(dataset(frame, repeats="keep"), TEST)


def test_a_catalogue_of_other_ids_is_an_error():
    with pytest.raises(InputError, match="only 0 of the log's 1 items"):
        dataset(log(("u", "7")), items=pd.DataFrame({"item": ["b7"], "title": ["Seven"]}))


def test_a_split_at_a_date():
    frame = log(*[("u", item, f"2024-0{month}-01") for month, item in enumerate("abcde", 1)])
    data = dataset(frame, valid_from="2024-03-01", test_from="2024-04-01")
    assert [len(data.window(TRAIN).events), len(part(data, VALID)), len(part(data, TEST))] == [2, 1, 2]
    with pytest.raises(InputError, match="outside the log"):
        dataset(frame, test_from="2030-01-01")


def test_other_later_events_and_tags_leave_the_training_window_as_it_was():
    tables = generate(30, 48)
    frame = tables["interactions"].drop_duplicates(["user", "item"])
    frame = frame[frame.groupby("user")["item"].transform("size") > 2]
    later = frame.groupby("user").cumcount(ascending=False) < 2
    changed = frame.assign(item=frame["item"].where(~later, "0new" + frame.index.astype(str)))
    late_tags = frame[later].assign(tag="spoiler", item=frame["item"].iloc[0]).drop(columns="rating")
    own_tags = tables["tags"].merge(frame[~later][["user", "item", "timestamp"]])
    first = dataset(frame, items=tables["items"], tags=own_tags)
    second = dataset(changed, items=tables["items"], tags=pd.concat([own_tags, late_tags]))
    assert Store.digest(first.window(TRAIN)) == Store.digest(second.window(TRAIN))
    assert "spoiler" in second.window(TEST).tag_words


def test_a_file_of_the_log_plus_edges_leaks_no_held_out_event():
    frame = log(*[(user, item) for user, items in {"u": "abcd", "v": "cdxab", "w": "abxcd"}.items() for item in items])
    data = dataset(frame)

    def edges(pairs):
        found = data.new_edges(read_log(pairs, "edges", DataSettings(), pairs_only=True))
        return list(zip(data.user_ids[found.users], data.item_ids[found.items], strict=True))

    assert edges(pd.concat([frame, log(("u", "x"))])) == [("u", "x")]
    assert edges(log(("u", "a"), ("u", "c"))) == [("u", "c")]  # a vote may well hit the held-out item
