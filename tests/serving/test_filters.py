"""Filters and caps, against plain pandas on the whole ordering."""

from collections import Counter

import pytest

import recray
from tests.serving.shop import ITEMS, lists

FACTS = ITEMS.set_index("item")
USERS = ["u4", "u5", "u6"]


@pytest.mark.parametrize(
    ("given", "query"),
    [
        ({"where": {"category": "toys"}}, "categories == 'Toys'"),
        (
            {"where": {"genres": ["Toys", "Books"], "price": "5..9"}},
            "categories in ['Toys', 'Books'] and 5 <= price <= 9",
        ),
        ({"where": {"price": [3, "18.."]}}, "price == 3 or price >= 18"),
        (
            {"where": {"title": "Doormat"}, "where_not": {"brand": "Maker A"}},
            "categories == 'Garden' and brand != 'Maker A'",
        ),
        ({"where_not": {"category": "Garden", "price": "..10"}}, "categories != 'Garden' and price > 10"),
    ],
)
def test_a_filter_keeps_the_order_of_the_items_that_pass(loaded, given, query):
    model, passing = loaded("graph"), set(FACTS.query(query).index)
    whole = lists(model.recommend(USERS, len(FACTS)))
    assert lists(model.recommend(USERS, 5, **given)) == {
        user: [item for item in items if item in passing][:5] for user, items in whole.items()
    }
    assert set(loaded("ranker").recommend(USERS, **given)["item"]) <= passing
    assert set(model.similar("i2", **given)["similar"]) <= passing


def capped(items, limits):
    taken, kept = Counter(), []
    for item in items:
        kinds = [(column, FACTS[column][item]) for column in limits]
        if all(taken[kind] < limits[kind[0]] for kind in kinds):
            taken.update(kinds)
            kept.append(item)
    return kept


@pytest.mark.parametrize(
    ("cap", "limits"),
    [
        (2, {"categories": 2}),
        (1, {"categories": 1}),
        ({"brand": 2, "category": 3}, {"brand": 2, "categories": 3}),
        ({"price": 1}, {"price": 1}),
    ],
)
def test_a_cap_passes_over_the_items_of_a_full_kind(loaded, cap, limits):
    model = loaded("graph")
    whole = lists(model.recommend(USERS, len(FACTS)))
    found = model.recommend(USERS, 6, cap=cap)
    assert lists(found) == {user: capped(items, limits)[:6] for user, items in whole.items()}
    assert (found.groupby("user")["score"].diff().dropna() <= 0).all()


def test_a_cap_on_title_words_thins_out_the_doormats(loaded):
    model = loaded("ranker")

    def doormats(**options):
        return FACTS["title"][model.recommend("u5", 7, **options)["item"]].str.contains("Doormat").sum()

    assert (doormats(), doormats(cap={"title": 2})) == (7, 2)
    assert model.recommend(USERS, cap=10).equals(model.recommend(USERS))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"where": {"colour": "red"}}, "where: the catalogue has no 'colour'. It has category, title, brand, price"),
        ({"where_not": {"category": "Toy"}}, "where_not: no item has the category 'Toy'.*toys"),
        ({"where": {"price": "cheap"}}, "where.price: expected a number"),
        ({"where": "Toys"}, "where: expected fields"),
        ({"cap": 0}, "cap: a limit"),
        ({"cap": {"colour": 1}}, "cap: the catalogue has no"),
        ({"k": 0}, "k must be"),
    ],
)
def test_a_bad_filter_is_refused_by_name(loaded, given, message):
    with pytest.raises(recray.InputError, match=message):
        loaded("graph").recommend("u5", **given)
