"""Every system is judged on the same users and on fair candidates."""

import numpy as np
import pytest

from recray.data.interactions import Interactions
from recray.evaluation.protocol import make_holdout, new_users_holdout
from recray.evaluation.settings import EvaluationSettings
from recray.models.popularity import Popularity
from recray.models.scorer import Scorer

USERS = np.arange(400)
RNG = np.random.default_rng(0)
OWN = np.array([RNG.permutation(500)[:60] for _ in USERS])
HISTORY = Interactions.of_pairs(np.repeat(USERS, 60), OWN.ravel(), 400, 500)
AGAIN = Interactions.of_pairs(USERS, OWN[:, 0], 400, 500)
SAMPLED = EvaluationSettings(protocol="sampled")


class Scored(Scorer):
    def __init__(self, function):
        self.score = function


def recall(model):
    holdout = make_holdout(HISTORY, AGAIN, SAMPLED, repeats=True)
    return holdout.measure(holdout.lists(model, HISTORY).items)["recall@10"].mean()


def test_having_had_an_item_does_not_give_the_positive_away():
    had = Scored(lambda queries, items: HISTORY.matrix.toarray()[queries.users[:, None], items])
    assert recall(had) == pytest.approx(10 / 50, abs=0.06)  # it ties with the 49 other items of the user's


def test_broken_scores_earn_nothing():
    assert recall(Scored(lambda queries, items: np.full(items.shape, np.nan))) == 0


def test_new_and_repeated_items_and_new_users_are_judged_apart():
    history = Interactions.of_pairs(np.array([0, 0, 1]), np.array([0, 1, 0]), 2, 3)
    later = Interactions.of_pairs(np.array([0, 0, 1, 2]), np.array([0, 2, 0, 1]), 3, 4)
    holdout = make_holdout(history, later, EvaluationSettings(unknown_items="count"), repeats=True)
    new, again, chart = holdout.only_new(history), holdout.only_repeats(history), Popularity(np.array([3, 2, 1]))
    assert (new.users.tolist(), new.wanted.indices.tolist(), new.lists(chart, history).items[0, 0]) == ([0], [2], 2)
    assert (again.users.tolist(), again.wanted.indices.tolist()) == ([0, 1], [0, 0])
    strangers = new_users_holdout(history, later, holdout.tail)
    assert strangers.measure(strangers.lists(chart, history).items)["ndcg@10"] == pytest.approx([1 / np.log2(3)])
