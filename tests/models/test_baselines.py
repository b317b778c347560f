"""What every simple rule must do, and what the two by the clock recommend."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from recray.base import codec
from recray.data.interactions import Queries
from recray.models.baselines import BASELINES, BaselineInputs
from recray.models.item_item import fit_item_item
from recray.models.scorer import Rules
from tests.ranking.shop import HORIZON, events_of, shop_log, window_at

N_USERS, N_ITEMS = 40, 60
USERS = np.arange(N_USERS)


@pytest.fixture(scope="module")
def log():
    return shop_log(N_USERS, N_ITEMS)


@pytest.fixture(scope="module")
def window(log):
    return window_at(events_of(log, N_USERS, N_ITEMS), 8)


def fit(name, window, horizon=HORIZON):
    return BASELINES[name].fit(BaselineInputs(window, 0, horizon, lambda: fit_item_item(window.events)))


@pytest.fixture(params=list(BASELINES))
def model(request, window):
    return fit(request.param, window)


def test_the_top_is_the_best_scores_within_the_rules(model, window):
    queries, allowed = window.events.queries(USERS), np.arange(N_ITEMS) % 5 > 0
    scores = model.score(queries, np.tile(np.arange(N_ITEMS), (N_USERS, 1)))
    seen = window.events.matrix.toarray() > 0
    for rules, free in ((Rules(), np.ones_like(seen)), (Rules(Rules.unseen(queries).banned, allowed), ~seen & allowed)):
        lists = model.top(queries, 20, rules)
        assert free[USERS[:, None], lists.items].all()
        assert all(len(set(row)) == 20 for row in lists.items)
        np.testing.assert_allclose(lists.scores, scores[USERS[:, None], lists.items], atol=1e-5)
        np.testing.assert_allclose(lists.scores, -np.sort(-np.where(free, scores, -np.inf))[:, :20], atol=1e-5)


def test_items_and_users_that_it_never_saw_do_no_harm(model, window):
    events = replace(window.events, items=np.where(window.events.items == 9, N_ITEMS, window.events.items), n_items=61)
    queries = Queries(events, np.array([-1, -1]), np.array([0, 0]), np.array([0, events.indptr[2]]))
    lists = model.top(queries, 100, Rules.unseen(queries))
    assert lists.items.shape == (2, N_ITEMS) and lists.items.max() < N_ITEMS
    assert np.isneginf(model.score(queries, np.array([[-1, N_ITEMS]] * 2))).all()


def test_it_is_the_same_once_stored(model, window):
    queries = window.events.queries(USERS)
    loaded = codec.decode(codec.encode(model))
    np.testing.assert_array_equal(loaded.top(queries, 10, Rules()).items, model.top(queries, 10, Rules()).items)


def test_trending_counts_each_user_once_and_fades_by_the_clock(log, window):
    last_ages = (window.end - log.groupby(["item", "user"]).time.max()) / HORIZON
    expected = (0.5 ** (last_ages / 0.25) + 1e-3).groupby("item").sum()
    unweighted = replace(window, events=replace(window.events, weights=None))
    np.testing.assert_allclose(fit("trending", unweighted).counts[expected.index], expected, rtol=1e-2)


def test_buy_again_counts_the_users_own_takings_by_their_weight(log, window):
    weights = np.where(log.kind, 1, 0.5) * 0.5 ** ((window.end - log.time) / HORIZON / 3)
    expected = weights[log.user == 3].groupby(log.item).sum().nlargest(5)
    found = fit("buy-again", window).top(window.events.queries(np.array([3])), 5, Rules())
    assert found.items[0].tolist() == expected.index.tolist()
    np.testing.assert_allclose(found.scores[0], expected, rtol=2e-3)


def test_buy_again_needs_no_times_or_horizon(log, window):
    events = replace(window.events, times=0 * window.events.times, weights=None)
    model = fit("buy-again", replace(window, events=events, end=None), horizon=None)
    assert model.top(events.queries(np.array([3])), 1, Rules()).items[0, 0] == log[log.user == 3].item.mode()[0]


@pytest.mark.slow
def test_what_a_saved_model_holds_imports_no_training_library():
    code = "import sys, recray.ranking.refresh, recray.models.index, recray.models.random; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "sklearn", "lightgbm"} & set(loaded)
