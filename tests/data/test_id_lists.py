"""Lists of ids, in any form, match the ids that a model knows."""

import numpy as np
import pandas as pd
import pytest

from recray import InputError
from recray.data.id_lists import find_ids
from recray.data.ids import as_given, match_ids
from tests.data.reading import CASES, saved, tables

KNOWN = pd.Index([str(number) for number in range(100)], dtype=object)
WANTED = [12, 7, 30]


def deny(given, known=KNOWN):
    return find_ids(given, known, key="deny", role="item", reading={"columns": {"item": "Artikel"}})


@pytest.mark.parametrize(
    "content",
    [
        "12\n7\n30",
        "item_id\n12.0\n7.0\n30.0\n",
        "Do not show\n12\n7\n30\n12\n",
        "12,7,30\n",
        "12, 7,\n30\n",
        "12 7 30\n",
        "12;7;30",
        "[12, 7, 30]",
        '{"deny": ["12", "7", "30"]}',
        "reason,blocked\nold,12\nrecalled,7\nsold out,30\n",
        "stock,Artikel\n1,12\n5,7\n5,30\n",
        ",blocked\n0,12\n1,7\n2,30\n",
        "user_id,blocked\n1,12\n5,7\n9,30\n",
        "Blocked in March\n\nSKU\n12\n7\n30\n",
        "12,old\n7,recalled\n30,sold out\n",
        "id\r\n12\r\n7\r\n30\r\n".encode("utf-16"),
        "12\n7\n30\n".encode("utf-8-sig"),
    ],
    ids=repr,
)
def test_files(tmp_path, content):
    assert deny(saved(tmp_path, content, "deny.txt")).numbers.tolist() == WANTED


def test_objects(tmp_path):
    import torch

    pd.DataFrame({"code": WANTED}).to_excel(tmp_path / "deny.xlsx", index=False)
    frames = pd.DataFrame(WANTED), pd.DataFrame({"x": [12, 7, None, 30]}), tmp_path / "deny.xlsx"
    tensors = torch.tensor(WANTED), torch.tensor([WANTED]).float(), list(torch.tensor(WANTED))
    for given in (WANTED, [" 12", 7.0, "30.0"], np.array(WANTED), pd.Series(WANTED), iter(WANTED), *frames, *tensors):
        assert deny(given).numbers.tolist() == WANTED
    assert deny(12).ids == deny("12").ids == ["12"]
    assert deny(CASES / "deny-float.csv").numbers.tolist() == [1, 2, 3, 4, 5]


def test_a_string_in_a_list_is_never_opened(tmp_path):
    file = saved(tmp_path, "12\n", "deny.csv")
    assert deny([file]).ids == [file]
    assert deny(file, pd.Index([file], dtype=object)).ids == [file]


def test_ids_that_look_like_a_header_or_hold_spaces(tmp_path):
    known = pd.Index(["book", "Game 3", "3", "Game"], dtype=object)
    assert deny(saved(tmp_path, "book\nGame 3\n"), known).numbers.tolist() == [0, 1]


def test_matches_are_counted_and_none_is_refused(tmp_path):
    assert deny([1, "x", 2]).require_match().sentence() == "deny: 2 of 3 ids matched. Among the unknown: 'x'."
    assert deny([]).require_match().ids == deny(saved(tmp_path, "item_id\n")).require_match().ids == []
    with pytest.raises(InputError, match=r"deny: 0 of 1 ids matched.*like '0'"):
        deny(["x"]).require_match()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("missing.csv", "found no file"),
        (pd.DataFrame({"a": [12, 7], "b": [3, 9]}), "could each be the item"),
        (pd.DataFrame({"user_id": [12, 7]}), "expected item ids"),
        (np.float32([2**24 + 2]), "deny.*lost digits"),
        (pd.Series([2**24 + 2], dtype="float32"), "lost digits"),
        ([[1, 2]], "Expected an id"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(given, message):
    with pytest.raises(InputError, match=message):
        deny(given)


@pytest.mark.parametrize(
    ("given", "known", "places"),
    [
        (["301"], ["5.0", "301.0"], [1]),
        (["301.0", "301"], ["301", "301.0"], [1, 0]),
        (["301.0", "301"], ["301"], [-1, 0]),
        (["301.0", "301.0"], ["301"], [0, 0]),
        (["104257"], ["0104257", "1074638"], [0]),
        (["007", "7.5"], ["7", "12"], [-1, -1]),
        (["1e+05"], ["100000"], [0]),
        (["cafe\u0301"], ["caf\u00e9"], [0]),
    ],
)
def test_spellings(given, known, places):
    assert match_ids(given, pd.Index(known, dtype=object)).tolist() == places


def test_a_files_float_ids_match_what_pandas_reads_from_it():
    found = tables(CASES / "float-ids.csv")
    users = find_ids(
        pd.read_csv(CASES / "float-ids.csv"),
        pd.Index(found.log.user_ids),
        key="users",
        role="user",
        reading=found.reading,
    )
    assert users.numbers.tolist() == list(range(8))


def test_ids_come_back_in_the_type_that_went_in():
    found = tables(pd.DataFrame({"user": [2**60 + 1, 5], "item": ["7", "8"]}))
    assert as_given(found.log.user_ids, found.reading, "user").tolist() == [2**60 + 1, 5]
    assert as_given(found.log.item_ids, found.reading, "item").tolist() == ["7", "8"]
    assert as_given(np.array(["5", "007"], object), found.reading, "user").tolist() == ["5", "007"]
