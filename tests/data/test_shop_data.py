"""Event types, quantities, baskets, guests, and facts about items and users."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recray import InputError
from recray.data.later import read_events, read_items
from recray.data.loading import NEVER
from recray.report.data_lines import check_lines, data_lines
from tests.data.reading import likes, pairs, saved, tables
from tests.support import dataset

INVOICES = """InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country
900,A1,BLUE MUG,6,12/14/2010 8:26,2.55,17,France
900,B2,TIN LAMP,2,12/14/2010 8:26,7.50,17,France
901,A1,BLUE MUG,1,12/15/2010 9:00,2.95,,France
901,C3,JAM JAR,1,12/15/2010 9:00,1.25,,France
902,C3,,-4,12/15/2010 9:30,0,,France
C903,B2,TIN LAMP,-2,12/16/2010 10:00,7.50,17,France
C903,A1,BLUE MUG,-1,12/16/2010 10:00,2.55,17,France
904,A1,BLUE MUG,3,12/17/2010 11:00,2.10,18,Spain
899,C3,JAM JAR,1,12/13/2010 7:00,1.10,19,Spain
"""


def events_of(*types, column="event", **extra):
    """One user's events on one item, a day apart; and a like of another, so that something is left."""
    days = pd.date_range("2024-01-01", periods=len(types))
    log = pd.DataFrame({"user": "u", "item": "a", column: types, "time": days, **extra})
    return pd.concat([log, log[:1].assign(item="z")])


def test_invoices_with_cancellations_and_guests(tmp_path):
    found = tables(saved(tmp_path, INVOICES))
    assert likes(found) == [("17", "A1"), ("18", "A1"), ("19", "C3")]
    assert found.withdrawn[found.withdrawn != NEVER].tolist() == [pd.Timestamp("2010-12-16 10:00").value]
    assert found.log.baskets[0] == found.log.baskets[1] != found.log.baskets[2]
    assert found.log.quantities.tolist() == [6, 2, -2, -1, 3, 1]
    assert sorted(pairs(found.guests)) == [("0", "A1"), ("0", "C3")]
    assert found.catalogue["title"].to_dict() == {"A1": "BLUE MUG", "B2": "TIN LAMP", "C3": "JAM JAR"}
    assert found.catalogue["price"].to_dict() == pytest.approx({"A1": 2.55, "B2": 7.5, "C3": 1.1})
    assert len(found.listed) == 0
    later = read_events(saved(tmp_path, INVOICES.replace("JAM JAR", "JUG")), found.reading, key="events", seed=0)
    assert later.catalogue["title"]["C3"] == "JUG"


def test_the_catalogue_wins_and_the_log_fills_its_gaps(tmp_path):
    items = pd.DataFrame({"sku": ["A1", "B2", "Z9"], "name": ["Mug", "", "Rug"], "Price": [3, None, 9]})
    found = tables(saved(tmp_path, INVOICES), items=items)
    assert found.catalogue["title"].to_dict() == {"A1": "Mug", "B2": "TIN LAMP", "Z9": "Rug", "C3": "JAM JAR"}
    assert found.catalogue["Price"].tolist() == pytest.approx([3, 7.5, 9, 1.1])
    assert list(found.listed) == ["A1", "B2", "Z9"]


def test_a_reviews_title_is_not_its_items():
    log = pd.DataFrame({"user": range(8), "item": ["a", "b"] * 4, "title": [f"Great {n}" for n in range(8)]})
    found = tables(log)
    assert (len(found.catalogue), found.reading["columns"]["title"]) == (0, "none")


def test_clickstreams(tmp_path):
    rows = ["1433221332117,1,view,5,", "1433221333117,1,addtocart,5,", "1433221334117,1,transaction,5,77"]
    found = tables(saved(tmp_path, "\n".join(["timestamp,visitorid,event,itemid,transactionid", *rows])))
    assert (found.log.weights.tolist(), found.log.baskets) == (pytest.approx([0.2, 0.5, 1]), None)
    log = "event_time,event_type,product_id,category_code,price,user_id,user_session\n"
    log += "2019-10-01 00:00:00 UTC,view,1,tools.saw,35.79,5,s1\n2019-10-01 00:00:09 UTC,cart,2,toys.kite,3.2,5,s1\n"
    found = tables(saved(tmp_path, log))
    assert found.catalogue.loc["2"].tolist() == ["", "toys.kite", pytest.approx(3.2)]
    assert found.log.baskets.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("types", "standing"),
    [
        (["view", "Add To Cart", "remove_from_cart"], []),
        (["cart", "purchase", "removeFromCart"], ["purchase"]),
        (["view", "purchase", "refund"], []),
        (["order", "purchase", "return"], ["order"]),
        (["purchase", "like", "thumbs_down"], []),
        (["like", "dislike", "star"], ["star"]),
        (["view", "impression"], ["view"]),
    ],
)
def test_what_a_later_event_takes_back(types, standing):
    events = read_events(events_of(*types), {}, key="events", seed=0)
    log = events.log
    assert [log.type_names[log.types[row]] for row in events.standing if log.items[row] == 0] == standing


@pytest.mark.parametrize(
    "columns",
    [
        {"qty": [1, -1]},
        {"qty": ["1", "(1)"]},
        {"amount": [4.5, -4.5]},
        {"is_return": [False, True]},
        {"Order Status": ["Delivered", "Cancelled"]},
        {"Art": ["sale", "return"]},
        {"rating": ["up", "down"]},
        {"Thumbs Up": ["TRUE", "FALSE"]},
        {"purchased": [1, 0]},
        {"is_dislike": [0, 1]},
        {"feedback": [1, -1]},
        {"feedback": ["positive", "negative"]},
        {"weight": [3, -1]},
    ],
    ids=str,
)
def test_the_ways_that_a_log_says_no(columns):
    log = pd.DataFrame({"user": "u", "item": ["a", "b"], **columns})
    assert likes(tables(log)) == [("u", "a")]


@pytest.mark.parametrize(
    ("column", "cells", "left"),
    [("status", ["shipped", "cancelled"], 2), ("returned", ["no", "yes"], 2), ("is_return", [0, 1], 1)],
)
def test_a_cancelled_order_takes_back_no_earlier_one(column, cells, left):
    assert len(likes(tables(events_of(*cells, column=column)))) == left


def test_negative_values_that_nothing_explains_are_refused():
    log = pd.DataFrame({"user": "u", "item": ["a", "b"], "Menge": [3, -1], "longitude": [2.5, -1.5]})
    with pytest.raises(InputError, match="column Menge has negative values"):
        tables(log)
    assert likes(tables(log, columns={"weight": "Menge"})) == [("u", "a")]
    assert len(likes(tables(log, columns={"rating": "none"}))) == len(likes(tables(log.drop(columns="Menge")))) == 2


def test_not_clicking_again_is_no_change_of_mind():
    assert likes(tables(events_of(1, 0, column="is_click"))) != [("u", "z")]
    assert likes(tables(events_of(1, 0, column="liked"))) == [("u", "z")]


def plainly_withdrawn(rows):
    """For each like among (item, type, quantity), the place of the row that takes it back."""
    taken_back, last_purchase, returned = {}, {}, {}
    for at, (item, kind, quantity) in enumerate(rows):
        if kind in ("view", "buy"):
            taken_back[at] = None
            if kind == "buy":
                last_purchase[item], returned[item] = at, 0
            continue
        returned[item] = returned.get(item, 0) + quantity * (kind == "return")
        for earlier, (other, was, bought) in enumerate(rows[:at]):
            all_back = kind == "return" and last_purchase.get(item) == earlier and returned[item] >= bought
            if other == item and taken_back.get(earlier, 0) is None and (was == "view" or kind == "hide" or all_back):
                taken_back[earlier] = at
    return list(taken_back.values())


KINDS = st.sampled_from(["view", "buy", "buy", "return", "return", "remove", "hide"])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("ab"), KINDS, st.integers(1, 3)), min_size=1, max_size=12))
def test_withdrawals_agree_with_a_plain_loop(rows):
    log = pd.DataFrame(rows, columns=["item", "event", "quantity"]).assign(user="u", time=range(len(rows)))
    events = read_events(log[::-1], {}, key="events", seed=0)
    withdrawn = np.full(len(events.liked), NEVER) if events.withdrawn is None else events.withdrawn
    assert [None if time == NEVER else time // 10**9 for time in withdrawn] == plainly_withdrawn(rows)


def test_types_that_words_dont_explain_need_weights():
    log = events_of("view", "kauf", "weg")
    with pytest.raises(InputError, match=r"kauf, weg.*data.types=\{'kauf': 1"):
        tables(log)
    found = tables(log, types={"View": 1, "kauf": 4, "weg": 0})
    assert (found.log.weights.tolist(), found.summary["of_types_left_out"]) == ([0.25, 1, 0.25], 1)
    assert read_events(events_of("view"), found.reading, key="events", seed=0).log.weights[0] == 0.25
    assert len(likes(tables(log, columns={"type": "none"}))) == 4
    with pytest.raises(InputError, match="Did you mean 'view'"):
        tables(events_of("view", "buy"), types={"veiw": 1})
    with pytest.raises(InputError, match="no type column"):
        tables(log.drop(columns="event"), types={"view": 1})


def test_a_products_type_is_no_event_type():
    assert tables(events_of("Movie", "TV", "Play", column="type")).log.types is None


def test_attributes(tmp_path):
    numbers = np.arange(40)
    log = pd.DataFrame({"user": numbers % 4, "item": numbers})
    items = pd.DataFrame(
        {
            "item_id": numbers,
            "title": [f"Book {n}" for n in numbers],
            "price": ["$1,200.50", "n/a", *["$3"] * 38],
            "publisher_id": numbers % 3,
            "size": ["2 kg", "500 g"] * 20,
            "released": ["1970-01-11"] * 39 + [""],
            "barcode": 10**9 + numbers,
            "blurb": [f"Prose about book {n}. " * 5 for n in numbers],
            "review_count": numbers,
            "currency": "USD",
        }
    )
    users = "Customer ID;Email;age;children;income\n0;a@x.org;31,5;5+;1.200\n1;b@x.org;;2;800\n"
    found = tables(log, items=saved(tmp_path, items.to_csv(), "items.csv"), users=saved(tmp_path, users, "users.csv"))
    expected = {
        "title": "Book 0",
        "categories": "",
        "price": 1200.5,
        "publisher_id": "0",
        "size": "2 kg",
        "released": 10,
    }
    assert found.catalogue.loc["0"].to_dict() == expected
    assert np.isnan(found.catalogue["price"]["1"])
    assert found.users.loc["0"].to_dict() == {"age": 31.5, "children": "5+", "income": 1200}

    later = read_items(pd.DataFrame({"item": [50], "Price": [2]}), found.reading, found.catalogue.index)
    assert (later.dtypes == found.catalogue.dtypes).all() and later["price"]["50"] == 2
    chosen = tables(log, items=items, item_columns={"attributes": ["review_count"]})
    assert list(chosen.catalogue) == ["title", "categories", "review_count"]
    with pytest.raises(InputError, match=r"data.users: only 0 of"):
        tables(log, users=pd.DataFrame({"user": ["x"], "age": 3}))


def test_check_shows_every_column_and_only_the_rules_that_touched_something(tmp_path):
    log = saved(tmp_path, INVOICES.replace("BLUE MUG", "BLUE\x1b[2J MUG"))
    users = pd.DataFrame({"user": [17, 18], "age": [30, 40]})
    summary = json.loads(json.dumps(dataset(log, users=users, split="last").summary, sort_keys=True, allow_nan=False))
    lines = [" ".join(line.split()) for line in check_lines(summary)]
    for line in (
        "Country unused",
        "InvoiceNo basket",
        "age attribute (number)",
        "17 A1 2010-12-14 08:26:00 6 yes",
        "Times: from 2010-12-13 07:00:00 to 2010-12-17 11:00:00",
        "Returns and cancellations, not likes: 2",
        "Busiest users: 17 (50.0%), 18 (25.0%), 19 (25.0%)",
    ):
        assert line in lines
    assert 'A1 "BLUE\\x1b[2J MUG" (50.0%)' in lines[-1]
    assert not [line for line in data_lines(summary) if line.endswith(": 0")]
