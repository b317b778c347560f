"""Files that invite a wrong guess are read rightly, or refused with the cause. The cases are invented."""

import json

import numpy as np
import pandas as pd
import pytest

from recray import InputError
from recray.data.later import read_events
from tests.data.reading import CASES, likes, pairs, saved, tables


def case(name, **settings):
    return tables(CASES / name, **settings)


def times(found):
    return [str(pd.Timestamp(time)) for time in found.log.times]


@pytest.mark.parametrize(
    ("name", "settings", "count"),
    [
        ("guests-first.csv", {}, 60),
        ("na-users.csv", {}, 15),
        ("guest-null.csv", {}, 15),
        ("guest-null.csv", {"guests": []}, 40),
        ("thumbs.csv", {}, 32),
        ("returns.csv", {}, 32),
        ("event-types.csv", {}, 32),
        ("changed-mind.csv", {"min_rating": 4}, 32),
        ("melted.csv", {"min_rating": 1}, 40),
        ("melted.csv", {}, 40),
        ("book-rating.csv", {}, 40),
        ("book-rating.csv", {"min_rating": 8}, 24),
        ("adjacency-ragged.txt", {}, 36),
        ("sequence-rows.inter", {"min_rating": 4}, 40),
    ],
)
def test_the_number_of_likes(name, settings, count):
    assert len(likes(case(name, **settings))) == count


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("dmy-mangled.csv", "row 8, column timestamp: '02:44.5' is not a time"),
        ("hours-played.csv", r"(?s)column 2 \(type\).*column 3 \(unused\): '1.0', '120.0'"),
        ("type-first.csv", r"(?s)users would be types of event.*column 0 \(user\): 'like'"),
        ("wide-matrix.csv", "items would be fractions"),
        ("session-time-item.dat", "items would be dates"),
        ("news-behaviours.tsv", r"(?s)column 0 \(user\): '1'.*column 1 \(item\): 'U1'.*data.columns.user=1"),
    ],
)
def test_a_doubt_is_refused_and_shown(name, message):
    with pytest.raises(InputError, match=message):
        case(name)


def test_positions_settle_the_ids_and_values_tell_the_rest():
    assert times(case("session-time-item.dat", columns={"user": 0, "item": 2}))[0] == "2024-03-13 07:00:00"
    found = case("type-first.csv", columns={"user": 1, "item": 2})
    assert found.summary["columns"] == {"user": "1", "item": "2", "time": "3", "type": "0"}
    found = case("hours-played.csv", columns={"weight": 3})
    assert (found.log.times, found.log.quantities[1]) == (None, 120)


@pytest.mark.parametrize(
    "row",
    [
        lambda n: f"{n},{n % 7},{n % 11 + 20}",  # a row number first
        lambda n: f"{n % 7},{n % 11},{n % 5 + 1},{n * 5 % 13}",  # hours, perhaps
        lambda n: f"{n % 7},{n % 11},{4000 + n % 3},pv,{1_700_000_000 + n}",  # a category, not a rating
        lambda n: f"{n % 7},{n % 11},2024-01-{n % 9 + 10},2024-02-{n % 9 + 10}",
    ],
)
def test_a_column_that_nothing_explains_is_not_guessed(tmp_path, row):
    with pytest.raises(InputError, match="has no header"):
        tables(saved(tmp_path, "\n".join(map(row, range(40)))))


def test_a_counter_after_the_rating_is_the_time(tmp_path):
    assert likes(tables(saved(tmp_path, "1,7,5,30\n1,8,4,10\n1,9,4,20\n"))) == [("1", "8"), ("1", "9"), ("1", "7")]


def test_catalogues():
    titles = {name: case("plain.csv", items=CASES / name).catalogue["title"] for name in ("games.csv", "total-row.csv")}
    assert titles["games.csv"]["p1"] == "Quest of the 1th Moon"
    assert list(titles["total-row.csv"].index) == [f"p{n}" for n in range(1, 11)]
    assert case("plain.csv", items=CASES / "utf8-trademark.csv").catalogue["title"]["p1"] == "Harbour™ Lights"
    log = pd.DataFrame({"user": "u", "item": ["b1", "b2"]})
    assert tables(log, items=CASES / "utf8-chinese.csv").catalogue["title"]["b1"].startswith("附份毫妇")


def test_a_catalogue_with_foreign_names_and_a_footer(tmp_path):
    text = "Liste;\nNr;Bezeichnung\np1;Blaue Tasse\np2;Lampe aus Zinn\nSumme (2 Artikel);\nErstellt am 1. Mai\n"
    found = tables(pd.DataFrame({"user": "u", "item": ["p1", "p2"]}), items=saved(tmp_path, text))
    assert found.catalogue["title"].to_dict() == {"p1": "Blaue Tasse", "p2": "Lampe aus Zinn"}


def test_an_item_called_total_stays(tmp_path):
    items = saved(tmp_path, "item,title\np1,Fog Bell\nTotal,Greek yoghurt\n", "items.csv")
    assert list(tables(pd.DataFrame({"user": ["u"], "item": "p1"}), items=items).catalogue.index) == ["p1", "Total"]


@pytest.mark.parametrize("nobody", ["NA", "NULL", "\\N", "nan", "(not set)", "None", "guest", "-1"])
def test_guests_have_no_user_but_items_so_spelt_stay(tmp_path, nobody):
    log = saved(tmp_path, f"user,item\n{nobody},a\nNan,{nobody}\n")
    assert likes(tables(log)) == [("Nan", nobody)]
    assert likes(tables(log, guests=[])) == [(nobody, "a"), ("Nan", nobody)]


def test_a_user_zero_who_dwarfs_the_others_must_be_explained():
    log = pd.DataFrame({"user": [0] * 30 + [501, 502, 503] * 3, "item": range(39)})
    with pytest.raises(InputError, match=r"data.guests=\[0\].*data.guests=\[\]"):
        tables(log)
    assert (len(likes(tables(log, guests=[0]))), len(likes(tables(log, guests=[])))) == (9, 39)


def test_a_time_in_several_columns(tmp_path):
    assert times(case("day-month-year.dat"))[:2] == ["2020-06-01 00:00:00", "2020-05-02 00:00:00"]
    log = "user,item,Date,Time\nu,a,13/03/2024,2:05 PM\nu,b,13/03/2024,12:30:10 AM\n"
    assert times(tables(saved(tmp_path, log))) == ["2024-03-13 14:05:00", "2024-03-13 00:30:10"]
    assert times(tables(saved(tmp_path, "u1 p1 2024-03-13 07:00:00\n"))) == ["2024-03-13 07:00:00"]
    log = "user,item,date_year,date_month,date_day,time\nu,a,2024,3,13,07:30\n"
    assert times(tables(saved(tmp_path, log))) == ["2024-03-13 07:30:00"]
    with pytest.raises(InputError, match="column Liefer-Datum"):
        tables(saved(tmp_path, "user,item,Liefer-Datum\nu,a,KW 13\n"))
    with pytest.raises(InputError, match="row 2, column day"):
        tables(saved(tmp_path, "user,item,year,month,day\nu,a,2023,2,30\n"))


def test_the_time_is_the_events_own(tmp_path):
    log = "user,item,time,birth_date,seen_on\nu,a,12.5,1980-01-02,2024-03-13\n"
    assert times(tables(saved(tmp_path, log))) == ["2024-03-13 00:00:00"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["07:00:00", "08:00:00"], "no date"),
        (["13 Mar", "14 Mar"], "no date"),
        (["2024-03-13", "45364"], "no date"),
        ([13032024, 1042024], "no separators"),
        (["24-03-13", "24-03-14", "24-03-15"], "year first or last"),
    ],
)
def test_a_time_that_needs_a_guess_is_refused(cells, message):
    with pytest.raises(InputError, match=message):
        tables(pd.DataFrame({"user": "u", "item": "a", "time": cells}))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "u1 b7\nu2 b3 b1 b2 b9 b8\nu3 b2 b1 b7 b8 b3\n"),
        ("a.csv", "u1,b7,,,,\nu2,b3,b1,b2,b9,b8\nu3,b2,b1,b7,b8,b3\n"),
        ("a.txt", "user items\nu1 b7\nu2 b3 b1 b2 b9 b8\nu3 b2 b1 b7 b8 b3\n"),
        ("a.tsv", "u1\tb7\nu2\tb3 b1 b2 b9 b8\nu3\tb2 b1 b7 b8 b3\n"),
        ("a.csv", "user,items\nu1,['b7']\nu2,\"['b3', 'b1', 'b2', 'b9', 'b8']\"\nu3,\"[b2, b1, b7, b8, b3]\"\n"),
        (
            "a.json",
            '{"u1":["b7"],"u2":["b3","b1","b2","b9","b8"],"u3":["b2","b1","b7","b8","b3"]}',
        ),
    ],
)
def test_a_user_and_their_items_on_each_row(tmp_path, name, content):
    found = likes(tables(saved(tmp_path, content, name)))
    assert " ".join(item for _, item in found) == "b7 b3 b1 b2 b9 b8 b2 b1 b7 b8 b3"
    assert [user for user, _ in found] == ["u1"] + ["u2"] * 5 + ["u3"] * 5


def test_rows_of_one_length_are_sequences_only_if_so_said(tmp_path):
    log = saved(tmp_path, "1 31 32 33 34\n2 35 36 37 38\n")
    with pytest.raises(InputError, match=r"data.columns.item=rest"):
        tables(log)
    found = tables(log, columns={"item": "rest"}, test=saved(tmp_path, "1 35 36\n2 31 32\n", "later.txt"))
    assert (len(likes(found)), pairs(found.test)[:2]) == (8, [("1", "35"), ("1", "36")])


def test_ids_that_have_lost_digits_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"column user.*lost digits"):
        tables(pd.DataFrame({"user": np.float32(2**24 + np.arange(8)), "item": "a"}))
    with pytest.raises(InputError, match=r"row 3.*lost digits"):
        tables(saved(tmp_path, "user,item\nu,7\nu,9.78031E+12\n"))


def test_an_order_lines_own_number_is_not_taken_for_the_item():
    log = pd.DataFrame({"customer_id": np.arange(200) % 9, "item_id": range(200), "product_id": np.arange(200) % 7})
    with pytest.raises(InputError, match=r"item_id.*product_id.*could each be the item"):
        tables(log)


def test_other_tables_are_spelt_as_the_log_is(tmp_path):
    log = saved(tmp_path, "user,item\n301.0,0104257\n302.0,1074638\n")
    items = pd.DataFrame({"item": [104257, 1074638], "title": ["A", "B"]})
    found = tables(log, items=items, test=pd.DataFrame({"user": [301], "item": [1074638]}))
    assert (found.catalogue["title"]["0104257"], pairs(found.test)) == ("A", [("301.0", "1074638")])
    padded = saved(tmp_path, "item,title\n0104257,A\n1074638,B\n", "items.csv")
    assert tables(items[["item"]].assign(user=1), items=padded).catalogue["title"]["104257"] == "A"


def test_later_events_are_read_by_the_rules_that_training_chose(tmp_path):
    log = "who,what,when,is_click\nNA,a,31/01/2024,1\nu,b,01/02/2024,0\n"
    found = tables(saved(tmp_path, log), columns={"user": "who", "item": "what"}, guests=["x"])
    reading = json.loads(json.dumps(found.reading))
    later = saved(tmp_path, "who,what,when,is_click\nNA,a,02/03/2024,0\nNA,b,02/03/2024,0\nx,b,02/03/2024,1\n")
    events = read_events(later, reading, key="history", seed=0)
    assert (len(events.liked), pairs(events.log)) == (0, [("NA", "a"), ("NA", "b")])
    assert times(events)[0] == "2024-03-02 00:00:00"

    ones = pd.DataFrame({"user": "u", "item": ["a", "b"], "rating": [0, 1]})
    assert len(read_events(ones, case("book-rating.csv").reading, key="history", seed=0).liked) == 2
    assert len(read_events(ones, case("thumbs.csv").reading, key="history", seed=0).liked) == 1


def test_the_rules_of_an_earlier_version_still_read():
    columns = dict.fromkeys(["user", "item", "time", "rating"])
    reading = {"columns": columns, "day_first": None, "min_rating": 4.0, "repeats": "merge"}
    events = read_events(CASES / "changed-mind.csv", reading, key="history", seed=0)
    assert (len(events.log.users), len(events.standing), len(events.disliked)) == (48, 32, 8)


@pytest.mark.parametrize(
    ("given", "users", "expected"),
    [
        ({"g": "123"}, ["g"], [("g", "123")]),
        ({"g": [], 7: np.array([2.0, 1.0])}, ["g", "7"], [("7", "2"), ("7", "1")]),
        (["b", "a"], ["new"], [("new", "b"), ("new", "a")]),
        ([], ["new"], []),
        ([{"user": 1, "item": "b"}, {"user": 1, "item": 5}], ["1"], [("1", "b"), ("1", "5")]),
    ],
)
def test_histories_given_in_python(given, users, expected):
    events = read_events(given, {"min_rating": 4}, key="history", seed=0)
    assert (list(events.log.user_ids), pairs(events.log, events.liked)) == (users, expected)
