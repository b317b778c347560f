"""The ranker for a split by time."""

from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special

from recray.base import codec
from recray.data.dataset import TRAIN, VALID
from recray.data.durations import DAY
from recray.data.interactions import Interactions, Queries
from recray.models.baselines import BASELINES, BaselineInputs
from recray.models.scorer import Embeddings, Rules
from recray.ranking.horizon import examples, forest, learners
from recray.ranking.horizon.candidates import new_candidates, own_candidates
from recray.ranking.horizon.features import Offers, named_features
from recray.ranking.horizon.history import History
from recray.ranking.horizon.signals import fit_horizon_signals
from recray.ranking.refresh import refreshed
from recray.ranking.settings import RankerSettings
from tests.ranking.shop import HORIZON, START, events_of, period_events, shop_log, snapshot_at, trained, window_at
from tests.support import dataset

N_USERS, N_ITEMS, NOW = 150, 160, 7
SETTINGS = RankerSettings()
EVERYONE = np.arange(N_USERS)


@pytest.fixture(scope="module")
def log():
    return shop_log(N_USERS, N_ITEMS)


@pytest.fixture(scope="module")
def events(log):
    return events_of(log, N_USERS, N_ITEMS)


@pytest.fixture(scope="module")
def window(events):
    return window_at(events, NOW)


@pytest.fixture(scope="module")
def ranker(events):
    return trained(events)


def all_features(signals, queries, own, members=()):
    items = np.tile(np.arange(signals.n_items), (len(queries), 1))
    columns = named_features(Offers(History(signals, members, queries), items, own))
    return {name: np.broadcast_to(values, items.shape) for name, values in columns.items()}


def ndcg(lists, wanted):
    gains = 1 / np.log2(np.arange(2, 12))
    scores = [gains @ row[top] / gains[: row.sum()].sum() for top, row in zip(lists, wanted, strict=True) if row.any()]
    return np.mean(scores)


@pytest.mark.parametrize("only_new", [False, True])
def test_it_beats_the_plain_rules_on_the_next_period(events, window, ranker, only_new):
    queries, seen = window.events.queries(EVERYONE), window.events.matrix.toarray() > 0
    wanted = (period_events(events, NOW).matrix.toarray() > 0) & ~(seen & only_new)
    rules, inputs = Rules.unseen(queries, repeats=not only_new), BaselineInputs(window, 0, HORIZON, None)
    rivals = [
        ndcg(BASELINES[name].fit(inputs).top(queries, 10, rules).items, wanted) for name in ("trending", "buy-again")
    ]
    assert ndcg(ranker.top(queries, 10, rules).items, wanted) > 1.05 * max(rivals)


def test_validation_chooses_the_learner_and_either_can_be_named(events, ranker):
    for head in (ranker.ranking.heads.own, ranker.ranking.heads.new):
        assert set(head.validation_losses) == {"trees", "reward"}
        assert head.validation_losses[head.learner] == min(head.validation_losses.values())
        assert (head.forest is not None, head.reward is not None) == (head.learner == "trees", head.learner == "reward")
    losses = trained(events, learner="trees").ranking.heads.new.validation_losses
    assert losses == {"trees": ranker.ranking.heads.new.validation_losses["trees"]}  # so it is repeatable, too


def test_importances_are_named_shares(ranker):
    tables = ranker.ranking.heads.importances()
    assert [sum(shares.values()) for shares in tables.values()] == pytest.approx([1, 1], abs=1e-4)
    assert any(name.startswith("own ") for name in list(tables["own"])[:3])
    assert not any(name.startswith("own ") for name in tables["new"])


def test_own_features_equal_a_plain_computation(log, window, ranker):
    found = all_features(ranker.ranking.signals, window.events.queries(EVERYONE), own=True)
    past = log[log.time < window.end].assign(age=lambda rows: (window.end - rows.time) / HORIZON)
    for user, rows in past[past.user < 25].groupby("user"):
        visits = np.sort(rows.age.unique())
        if np.diff(visits).min(initial=1) * HORIZON < DAY / 24:
            continue  # two baskets within one visit
        for item, own in rows.groupby("item"):
            ages, visits_back = own.age.to_numpy(), np.searchsorted(visits, own.age)
            share = (0.5 ** (visits_back / 8)).sum() / (0.5 ** (np.arange(len(visits)) / 8)).sum()
            expected = {
                "own count": np.log(len(own)),
                "own count, half-life 3": np.log((np.where(own.kind, 1, 0.5) * 0.5 ** (ages / 3)).sum() + 0.01),
                "own share of visits, half-life 8 visits": np.log(share + 0.001),
                "own time since last": np.log(ages.min() + 0.02),
                "own visits since last": np.log1p(visits_back.min()),
                "own mean gap": np.log(np.ptp(ages) / (len(own) - 1) + 0.02) if len(own) > 1 else np.nan,
                "own last quantity": np.log1p(own.quantity.iloc[-1]),
                "own count of event type 1": np.log((0.5 ** ages[own.kind == 1]).sum() + 0.01),
                "user idle": np.log(visits[0] + 0.02),
                "user items": np.log1p(rows.item.nunique()),
                "user attribute age": np.arcsinh(user % 7),
                "item attribute price": np.arcsinh(item % 7),
            }
            assert {name: found[name][user, item] for name in expected} == pytest.approx(
                expected, abs=1e-3, nan_ok=True
            )


def test_item_and_ease_features_equal_a_plain_computation(log, window, ranker):
    signals = ranker.ranking.signals
    past = log[log.time < window.end].assign(age=lambda rows: (window.end - rows.time) / HORIZON)
    lately = (0.5 ** past.groupby(["item", "user"]).age.min()).groupby("item").sum()
    share = np.log((lately + 0.1) / (lately.sum() + 1))
    np.testing.assert_allclose(signals.traits["item share, half-life 1"][share.index], share, atol=1e-2)
    age = np.log(past.groupby("item").age.max() + 0.05)
    np.testing.assert_allclose(signals.traits["item age"][age.index], age, atol=1e-3)

    taken = past.assign(weight=np.where(past.kind, 1, 0.5)).pivot_table("weight", "user", "item", "max", 0).to_numpy()
    l2, weights = 40 * np.sqrt((taken > 0).sum(1).mean()), np.zeros((taken.shape[1],) * 2)
    for column in range(0, taken.shape[1], 20):  # EASE is a ridge regression of each item on the others
        others = np.delete(np.arange(taken.shape[1]), column)
        inputs = taken[:, others]
        weights[others, column] = np.linalg.solve(
            inputs.T @ inputs + l2 * np.eye(len(others)), inputs.T @ taken[:, column]
        )
    np.testing.assert_allclose(signals.ease[:, ::20], weights[:, ::20], atol=1e-4)


def test_guests_baskets_teach_what_goes_together(window):
    pair = np.array([20, 21])  # of two groups, so no user has both
    guests = Interactions.of_pairs(np.repeat(np.arange(30), 2), np.tile(pair, 30), 30, N_ITEMS)
    guests = replace(guests, times=np.full(60, window.end - DAY))
    without, taught = (fit_horizon_signals(replace(window, guests=g), HORIZON, SETTINGS) for g in (None, guests))
    assert without.neighbours["basket"][20, 21] == 0
    assert taught.neighbours["basket"][[20]].toarray().argmax() == 21


def test_an_item_with_no_events_is_a_candidate_for_those_who_like_its_kind(events):
    unsold = 100
    window = window_at(events.where(events.items != unsold), NOW)
    signals = fit_horizon_signals(window, HORIZON, SETTINGS)
    fans = EVERYONE[unsold % 4 == EVERYONE % 4]
    found = new_candidates(History(signals, [], window.events.queries(fans)), Rules(), SETTINGS.shortlist)
    assert (found == unsold).any(1).all()


@settings(max_examples=4, deadline=None, derandomize=True)
@given(seed=st.integers(0, 99), part=st.sampled_from([-2, TRAIN, VALID]))
def test_no_event_after_a_cut_changes_a_candidate_or_feature_at_it(seed, part):
    rng = np.random.default_rng(seed)
    log = shop_log(40, 48, seed).drop(columns="kind").assign(time=lambda rows: pd.to_datetime(rows.time))
    dates = {"horizon": "14d", "test_from": "2024-04-08", "repeats": "keep"}

    def at_cut(rows):
        window = dataset(rows, **dates).window(part)
        signals = fit_horizon_signals(window, HORIZON, SETTINGS)
        queries = window.events.queries(np.arange(window.events.n_users))
        history = History(signals, [], queries)
        lists = [source(history, Rules(), 20) for source in (own_candidates, new_candidates)]
        return window.end, [window.item_ids, lists, [all_features(signals, queries, own) for own in (True, False)]]

    cut, before = at_cut(log)
    later = log.time >= pd.Timestamp(cut)
    others = log[later].sample(frac=0.8, random_state=seed)  # with new users and new items among them
    others = others.assign(user=rng.integers(60, size=len(others)), item=rng.integers(70, size=len(others)), quantity=9)
    np.testing.assert_equal(at_cut(pd.concat([log[~later], others]))[1], before)


def test_examples_mark_all_that_was_taken_and_keep_each_hit_when_sampled(events, monkeypatch):
    whole = snapshot_at(events, 6, SETTINGS)
    past, future = window_at(events, 6).events.matrix, period_events(events, 6).matrix
    assert whole.own.taken.sum() == past.multiply(future).nnz
    monkeypatch.setattr(examples, "NEGATIVES", 3000)
    some = snapshot_at(events, 6, SETTINGS).new
    assert some.taken.sum() == whole.new.taken.sum() > 0
    assert (~some.taken).sum() == pytest.approx(some.kept_share * (~whole.new.taken).sum(), rel=0.1)
    assert len(np.unique(snapshot_at(events, 6, RankerSettings(max_examples=40)).new.queries)) == 20


def test_a_list_depends_on_neither_its_block_nor_its_length(window, ranker):
    queries = window.events.queries(EVERYONE)
    together = ranker.top(queries, N_ITEMS, Rules())
    assert (np.sort(together.items) == np.arange(N_ITEMS)).all()
    for user in (0, 77, 149):
        alone = ranker.top(queries[user : user + 1], 10, Rules())
        assert alone.items[0].tolist() == together.items[user, :10].tolist()
    np.testing.assert_allclose(ranker.score(queries, together.items[:, :20]), together.scores[:, :20], rtol=1e-4)


def test_rules_hold_and_a_user_with_no_history_gets_what_is_trending(window, ranker):
    queries, allowed = window.events.queries(EVERYONE), np.arange(N_ITEMS) % 3 == 0
    lists = ranker.top(queries, 10, Rules(Rules.unseen(queries).banned, allowed)).items
    assert (lists >= 0).all() and allowed[lists].all()
    assert not window.events.matrix.toarray()[EVERYONE[:, None], lists].any()
    stranger = Queries(window.events, np.array([-1]), np.array([0]), np.array([0]))
    assert set(ranker.top(stranger, 2, Rules()).items[0]) == {NOW - 1, NOW}  # the two latest launches


def test_a_member_that_is_stale_scores_what_it_does_not_know_as_average(window, ranker):
    rng = np.random.default_rng(0)
    stale = Embeddings(
        rng.standard_normal((100, 8), np.float32), np.ones(100, bool), rng.standard_normal((50, 8), np.float32)
    )
    queries = window.events.queries(EVERYONE)
    found = all_features(ranker.ranking.signals, queries, own=False, members=[stale])["graph model, for the user"]
    assert not found[:, 100:].any() and np.isfinite(found).all()
    assert np.corrcoef(found[3, :100], stale.item_vectors @ stale.user_vectors[3])[0, 1] > 0.999
    assert not any("graph model" in name for name in all_features(ranker.ranking.signals, queries, True, [stale]))


def test_a_refreshed_ranker_follows_a_launch_that_its_training_never_saw(log, events):
    old = trained(events_of(log[log.item < 150], N_USERS, 150), period=5, learner="reward")
    window = replace(window_at(events, NOW), item_attributes=None)
    fresh, queries = refreshed(old, window, SETTINGS, {}), window.events.queries(EVERYONE)
    assert fresh.n_items == N_ITEMS and fresh.ranking.heads is old.ranking.heads
    shown = [(model.top(queries, 3, Rules.unseen(queries)).items == NOW).any(1).mean() for model in (old, fresh)]
    assert shown[1] > 0.6 > shown[0]


def test_it_is_stored_as_arrays(window, ranker):
    queries = window.events.queries(EVERYONE)
    loaded = codec.decode(codec.encode(ranker))
    np.testing.assert_array_equal(loaded.top(queries, 10, Rules()).scores, ranker.top(queries, 10, Rules()).scores)


@pytest.mark.parametrize("period", [1, 2, 7])
@pytest.mark.parametrize("n_users", [2, 8])
def test_a_tiny_log_gets_a_sound_rule(n_users, period):
    log = shop_log(n_users, 24)
    events = events_of(log, n_users, 24)
    past = window_at(events, period).events
    users = np.flatnonzero(past.lengths)
    lists = trained(events, period).top(past.queries(users), 5, Rules())
    assert np.isfinite(lists.scores).all()
    assert past.matrix.toarray()[users[:, None], lists.items[:, :2]].any(1).all()


def test_a_window_with_no_events_gives_full_lists(events):
    window = window_at(events, 0)
    assert not len(window.events) and window.end == START
    lists = trained(events, period=0).top(events.queries(EVERYONE[:3]), 5, Rules())
    assert (lists.items >= 0).all()


def test_the_stored_trees_give_lightgbms_own_scores():
    rng = np.random.default_rng(0)
    table = rng.standard_normal((5000, 6), np.float32).round(1)
    taken = rng.random(5000) < special.expit(2 * table[:, 0] * table[:, 1] + table[:, 2])
    booster = lightgbm.train(forest.PARAMETERS | {"num_threads": 1}, lightgbm.Dataset(table, taken), 30)
    expected = booster.predict(table, raw_score=True, num_threads=1)
    np.testing.assert_allclose(forest.Forest.of_booster(booster)(table), expected, atol=1e-5)


def test_the_logistic_regression_finds_the_penalised_optimum():
    rng = np.random.default_rng(0)
    inputs, weights = rng.standard_normal((400, 3), np.float32), rng.uniform(0.5, 2, 400).astype(np.float32)
    shifts, prior = rng.standard_normal(400, np.float32), np.array([1, 0, -1, -4.0])
    taken = rng.random(400) < special.expit(inputs[:, 1] + shifts)

    def loss(found):
        odds = inputs @ found[:3] + found[3] + shifts
        penalties = np.array([learners.PENALTY] * 3 + [learners.BIAS_PENALTY])
        return weights @ (np.logaddexp(0, odds) - taken * odds) + penalties @ (found - prior) ** 2 / 2

    found = learners.fit_logistic(inputs, taken, weights, shifts, prior)
    np.testing.assert_allclose(found, optimize.minimize(loss, prior).x, atol=2e-3)
