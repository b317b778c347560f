"""The item-item kernels, metrics, features, reward and fusion, beside independent references."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import ndcg_score

from recray.base import codec
from recray.data.dataset import TEST, TRAIN
from recray.data.interactions import Queries, long_tail
from recray.data.sample import generate
from recray.evaluation import metrics
from recray.evaluation.protocol import make_holdout
from recray.evaluation.settings import EvaluationSettings
from recray.evaluation.significance import paired
from recray.kernels.heap import top_rows
from recray.models import index, item_item
from recray.models.popularity import Popularity
from recray.models.products import affinity, cooccurrence, to_csr, top_product
from recray.models.scorer import Embeddings, Ranked, Rules
from recray.ranking.assembly import next_event_ranker
from recray.ranking.features import FEATURES
from recray.ranking.fusion import fuse
from recray.ranking.knowledge import build_knowledge
from recray.ranking.recommender import FeatureSum, Ranking
from recray.ranking.reward import Examples, Recipe
from recray.ranking.reward_training import fit_reward
from recray.ranking.settings import SignalSettings
from recray.ranking.signals import fit_signals
from tests.support import dataset, planted

seeds = st.integers(0, 10_000)
TABLES = generate(60, 96)


def random_csr(seed, *shape):
    return sparse.random_array(shape, density=0.4, rng=seed, dtype=np.float32, format="csr")


@given(seeds, st.integers(1, 12))
def test_top_product(seed, k):
    left, right, banned = random_csr(seed, 6, 8), random_csr(seed + 1, 8, 10), random_csr(seed + 2, 6, 10)
    allowed = np.arange(10) % 4 > 0
    dense = (left @ right).toarray() * (banned.toarray() == 0) * allowed
    found = top_product(left, right, k, Rules(banned, allowed))
    np.testing.assert_allclose(found.scores[:, :10], -np.sort(-dense)[:, :k], atol=1e-5)
    kept = to_csr(found, 10).toarray()
    np.testing.assert_allclose(kept[kept > 0], dense[kept > 0], atol=1e-5)


@given(seeds, st.integers(1, 200), st.integers(1, 150))
def test_top_rows(seed, k, columns):
    values = np.random.default_rng(seed).integers(-9, 9, (3, columns)).astype("f4")
    values[values < -5] = -np.inf
    items, scores = top_rows(values, k)
    np.testing.assert_array_equal(scores, -np.sort(-values)[:, :k])
    np.testing.assert_array_equal(np.where(items >= 0, np.take_along_axis(values, items, 1), -np.inf), scores)
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in items)


def test_the_index_finds_the_models_best_items_within_the_rules(monkeypatch):
    rng, queries = np.random.default_rng(0), planted().queries(np.arange(80))
    themes = rng.normal(size=(50, 16))
    items, users = ((themes[np.arange(n) % 50] + rng.normal(0, 0.4, (n, 16))).astype("f4") for n in (8000, 80))
    model = Embeddings(items, np.arange(8000) % 7 > 0, users)
    assert index.indexed(model, 0) is model
    monkeypatch.setattr(index, "INDEX_ITEMS", 1000)
    quick = codec.decode(codec.encode(index.indexed(model, 0)))
    assert isinstance(quick, index.Index)
    rules = Rules(to_csr(model.top(queries, 5, Rules()), 8000))
    found, exact = quick.top(queries, 20, rules), model.top(queries, 20, rules)
    assert metrics.hits(found.items, to_csr(exact, 8000)).mean() > 0.95
    assert not metrics.hits(found.items, rules.banned).any()
    np.testing.assert_allclose(found.scores, model.score(queries, found.items), rtol=1e-4)
    assert set(quick.top(queries, 2, Rules(allowed=np.isin(np.arange(8000), [1, 30]))).items.flat) == {1, 30}


@given(seeds, st.booleans())
def test_affinity(seed, direct):
    rng, left, right = np.random.default_rng(seed), random_csr(seed, 9, 9), random_csr(seed + 1, 9, 9)
    members, weights, items = rng.integers(9, size=7), rng.random((7, 2)), rng.integers(9, size=(3, 5))
    similar, starts = (left if direct else left @ right.T).toarray(), np.array([0, 3, 3, 7])
    found = affinity(starts, members, weights, left, None if direct else right, items)
    for query, own in enumerate(map(slice, starts[:-1], starts[1:])):
        np.testing.assert_allclose(found[query], similar[members[own]][:, items[query]].T @ weights[own], atol=1e-5)


def test_cooccurrence():
    events, expected = planted(), np.zeros((60, 60))
    for history in events.items.reshape(80, 9):
        for at, item in enumerate(history):
            for gap, weight in {-1: 0.3, 1: 1.0, 2: 0.5}.items():
                if 0 <= at + gap < 9:
                    expected[item, history[at + gap]] += weight
    found = cooccurrence(events, np.array([0.3, 0]), np.array([1, 0.5]), 0.5, 60)
    np.testing.assert_allclose(found.toarray(), expected / np.sqrt(np.outer(*[events.popularity] * 2)), atol=1e-5)


@pytest.mark.parametrize("n_users", [40, 80], ids=["over users", "over items"])
def test_ease_solves_a_ridge_regression_for_each_item(n_users):
    events = planted(n_users)
    pairs, weights = events.matrix.toarray().astype(float), np.zeros((60, 60))
    for item in range(60):
        others = np.delete(pairs, item, 1)
        weights[np.arange(60) != item, item] = np.linalg.solve(
            others.T @ others + 5 * np.eye(59), others.T @ pairs[:, item]
        )
    faded = np.zeros((n_users, 60))
    faded[events.users, events.items] = 0.9**events.steps_back
    ease = replace(item_item.fit_item_item(events, 5), fade=0.9)
    known = events.popularity > 0
    np.testing.assert_allclose(
        ease.dense(events.queries(np.arange(n_users)))[:, known], (faded @ weights)[:, known], atol=1e-4
    )


def test_a_large_catalogue_gets_the_sparse_model_with_full_lists(monkeypatch):
    monkeypatch.setattr(item_item, "DENSE_ITEMS", 10)
    model, queries = item_item.fit_item_item(planted()), planted().queries(np.arange(80))
    top = model.top(queries, 20, Rules.unseen(queries))
    assert isinstance(model, item_item.Neighbours)
    assert (top.items[:, :3] % 4 == np.arange(80)[:, None] % 4).all()
    assert all(len(set(row)) == 20 for row in top.items)
    np.testing.assert_allclose(model.score(queries, top.items), top.scores, atol=1e-5)


@given(seeds, st.integers(1, 12))
def test_popularity_skips_what_is_banned(seed, k):
    counts, banned = np.random.default_rng(seed).permutation(10), random_csr(seed, 5, 10)
    found = Popularity(counts).top(planted().queries(np.arange(5)), k, Rules(banned)).items
    for row, barred in zip(found, banned.toarray(), strict=True):
        assert row[row >= 0].tolist() == [item for item in np.argsort(-counts) if not barred[item]][:k]


@given(seeds)
def test_ndcg_and_recall(seed):
    rng = np.random.default_rng(seed)
    scores, wanted = rng.random((6, 30)), (rng.random((6, 30)) < 0.2) | (np.arange(30) == 0)
    top = np.argsort(-scores)[:, :20]
    found = metrics.full_ranking(top, sparse.csr_array(wanted), np.arange(30) < 15)
    for k in (10, 20):
        assert found[f"ndcg@{k}"].mean() == pytest.approx(ndcg_score(wanted, scores, k=k))
        assert found[f"recall@{k}"][0] == wanted[0, top[0, :k]].sum() / wanted[0].sum()
        assert found[f"aplt@{k}"].mean() == pytest.approx((top[:, :k] < 15).mean())


def test_the_long_tail_is_the_least_popular_four_fifths():
    assert long_tail(np.array([5, 0, 1, 9, 2, 3])).tolist() == [True, False, True, False, True, True]


def test_the_paired_test():
    first, second = np.random.default_rng(0).random((2, 200))
    found, expected = paired(first + 0.2, second), stats.ttest_rel(first + 0.2, second)
    assert [found["p"], *found["interval"]] == pytest.approx([expected.pvalue, *expected.confidence_interval()])
    assert (found["finding"], paired(first[:3] + 9, first[:3])["finding"]) == ("better", "can't tell")


def test_sampled_negatives_are_unseen_and_ties_favour_no_one():
    data = dataset(generate(400, 192)["interactions"])
    history = data.window(TEST - 1).events
    holdout = make_holdout(history, data.targets(TEST), EvaluationSettings(protocol="sampled"), False)
    assert not metrics.hits(holdout.negatives, data.events.matrix[holdout.users]).any()
    assert all(len(set(row)) == 99 for row in holdout.negatives)
    marks = holdout.measure(holdout.lists(Popularity(np.ones(history.n_items)), history).items)
    assert marks["hr@10"].mean() == pytest.approx(0.1, abs=0.03)


def candidates(window):
    signals = fit_signals(window, item_item.fit_item_item(window.events), SignalSettings(shortlist=30), 0)
    return next_event_ranker(Ranking(signals, list(FEATURES), FeatureSum()), {}, False)


def all_features(found, queries, extra=None):
    return found.features(found.pairs(queries, Rules.unseen(queries), extra=extra))


def test_later_events_and_tags_change_no_feature():
    frame = TABLES["interactions"].drop_duplicates(["user", "item"])
    cut = frame["timestamp"].median()
    later = frame["timestamp"] >= cut
    changed = frame.assign(
        item=frame["item"].where(~later, frame["item"].iloc[::-1].to_numpy()), rating=frame["rating"].where(~later, 1)
    )
    tags = TABLES["tags"].merge(frame[~later][["user", "item", "timestamp"]])
    spoilers = pd.concat([tags, frame[later].drop(columns="rating").assign(tag="spoiler")])
    found = []
    for log, known_tags in ((frame, tags), (changed, spoilers)):
        dates = {"valid_from": int(cut), "test_from": int(frame["timestamp"].quantile(0.8))}
        window = dataset(log, items=TABLES["items"], tags=known_tags, **dates).window(TRAIN)
        found.append(all_features(candidates(window), window.events.queries(np.arange(window.events.n_users))))
    np.testing.assert_array_equal(*found)


def test_a_step_of_a_trajectory_sees_no_later_step():
    window = dataset(**TABLES).window(TRAIN)
    found, events = candidates(window), window.events
    later = events.steps_back < 1
    other = replace(
        events,
        items=np.where(later, 0, events.items),
        times=events.times + later * 10**15,
        ratings=events.ratings - later,
    )
    steps = [Queries(own, np.arange(60), events.indptr[:-1], events.indptr[1:] - 1) for own in (events, other)]
    np.testing.assert_array_equal(*(all_features(found, queries) for queries in steps))


def test_every_column_has_a_name():
    window = dataset(**TABLES).window(TRAIN)
    found, queries = candidates(window), window.events.queries(np.arange(60))
    names = found.column_names(queries)
    assert len(names) == all_features(found, queries).shape[2]
    assert {"community support", "next similarity (last item)", "item is in a category (Mystery)"} <= set(names)


def test_other_candidates_change_no_feature():
    window = dataset(**TABLES).window(TRAIN)
    found, queries = candidates(window), window.events.queries(np.arange(60))
    more = all_features(found, queries, np.tile(np.arange(20), (60, 1)))
    np.testing.assert_allclose(more[:, :30], all_features(found, queries), atol=1e-3)


def test_community_support_is_the_share_of_the_nearest_users():
    window = dataset(**TABLES).window(TRAIN)
    found, queries = candidates(window), window.events.queries(np.arange(60))
    pairs, seen = found.pairs(queries, Rules()), window.events.matrix.toarray()
    profiles = seen @ pairs.signals.knowledge.categories.toarray()
    profiles /= np.linalg.norm(profiles, axis=1, keepdims=True)
    for user, community in enumerate(pairs.context.community):
        cosines = np.delete(profiles @ profiles[user], user)
        np.testing.assert_allclose(profiles[community] @ profiles[user], np.sort(cosines)[::-1][:50], atol=1e-5)
        np.testing.assert_allclose(pairs.support[user], seen[community][:, pairs.items[user]].mean(0), atol=1e-5)


def test_items_are_linked_by_two_frequent_concepts():
    tags = [("a", "x"), ("a", "y"), ("b", "X"), ("b", "y"), ("c", "x"), ("c", "rare")]
    data = dataset(
        pd.DataFrame({"user": list("uvw"), "item": list("abc")}), tags=pd.DataFrame(tags, columns=["item", "tag"])
    )
    knowledge = build_knowledge(data.window(TEST), 2)
    assert knowledge.links.toarray().tolist() == [[0, 2, 0], [2, 0, 0], [0, 0, 0]]
    assert knowledge.top_tags.tolist() == ["x, y", "x, y", "x"]


def test_features_need_no_tags_ratings_times_or_catalogue():
    window = dataset(TABLES["interactions"][["user", "item"]]).window(TRAIN)
    assert np.isfinite(all_features(candidates(window), window.events.queries(np.arange(60)))).all()


def choices(utility, count=1500):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(count, 8, 3))
    order = np.argsort(-utility(values) - rng.gumbel(size=(count, 8)))
    return Examples(np.take_along_axis(values, order[:, :, None], 1).astype(np.float16), np.ones((count, 8), bool))


def linear_weights(examples, listwise):
    reward = fit_reward([examples], Recipe(0, 1, listwise), 25, 0)
    return reward(np.eye(3, dtype="f4")) - reward(np.zeros((1, 3), "f4"))


def test_the_linear_rewards():
    examples = choices(lambda values: values @ [1.5, -1, 0])
    np.testing.assert_allclose(linear_weights(examples, True), [1.5, -1, 0], atol=0.15)  # the choice model's own
    reference = LogisticRegression().fit(examples.features.reshape(-1, 3).astype(float), np.arange(12000) % 8 == 0)
    np.testing.assert_allclose(linear_weights(examples, False), reference.coef_[0], atol=0.1)


def test_the_mlp_learns_what_no_line_can():
    examples = choices(lambda values: -4 * np.abs(values[:, :, 0]))
    rates = [
        (fit_reward([examples], Recipe(hidden, 2, True), 8, 0)(examples.features).argmax(1) == 0).mean()
        for hidden in (0, 16)
    ]
    assert rates[1] > rates[0] + 0.2


def test_fusion():
    lists = Ranked(np.array([[10, 11, 12, 13]] * 2), np.array([[9, 1.1, 1, 0]] * 2, "f4"))
    strengths = np.array([[0, 1, 2], [np.nan] * 3])
    assert fuse(lists, strengths, 0, "rank").items.tolist() == lists.items.tolist()
    assert fuse(lists, strengths, 0.6, "rank").items.tolist() == [[12, 11, 10, 13], [10, 11, 12, 13]]
    assert fuse(lists, strengths, 0.4, "score").items[0].tolist() == [10, 12, 11, 13]
