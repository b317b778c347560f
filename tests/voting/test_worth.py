"""The verdict's interval covers the true gain, also where training seeds move every user at once."""

import numpy as np
import pytest
from scipy import stats

from recray.voting.worth import Gain, weigh


def gaps(rng, gain, users, seeds=3, seed_noise=0.0):
    own = rng.normal(0, 0.05, users) + rng.normal(0, 0.1, (seeds, users))
    return gain + own + rng.normal(0, seed_noise, (seeds, 1))


def test_with_one_seed_it_is_students_interval():
    one = gaps(np.random.default_rng(0), 0.01, 50, seeds=1)
    assert weigh([Gain.of(one)], 0.1).interval == pytest.approx(stats.ttest_1samp(one[0], 0).confidence_interval())


@pytest.mark.parametrize("seed_noise", [0, 0.01])
def test_the_interval_covers_the_true_gain(seed_noise):
    rng = np.random.default_rng(0)
    trials = [gaps(rng, 0.0, 2000, seed_noise=seed_noise) for _ in range(300)]

    def coverage(rows):
        intervals = [weigh([Gain.of(rows(trial))], 0.1).interval for trial in trials]
        return np.mean([low <= 0 <= high for low, high in intervals])

    assert coverage(lambda trial: trial) > 0.88
    assert not seed_noise or coverage(lambda trial: trial[:1]) < 0.5  # an interval over users alone


@pytest.mark.parametrize(("gain", "finding"), [(0.03, "keep it"), (-0.03, "leave it out")])
def test_a_clear_gain_or_loss_decides(gain, finding):
    assert weigh([Gain.of(gaps(np.random.default_rng(0), gain, 1000))], 0.1).finding == finding


def test_the_gains_of_the_edges_and_of_the_rerank_add_up():
    rng = np.random.default_rng(0)
    edges, rerank = Gain.of(gaps(rng, -0.02, 1000)), Gain.of(gaps(rng, 0.06, 300, seeds=1))
    worth = weigh([edges, rerank], 0.1)
    assert (worth.finding, worth.gain, worth.users, worth.seeds) == ("keep it", edges.mean + rerank.mean, 300, 3)


def test_the_users_that_it_asks_for_would_tell():
    rng = np.random.default_rng(1)
    few = gaps(rng, 0, 100, seeds=1)
    worth = weigh([Gain.of(few - few.mean() + 0.01)], 0.1)
    more = [weigh([Gain.of(gaps(rng, 0.01, worth.users_needed, seeds=1))], 0.1).finding for _ in range(100)]
    assert worth.finding == "can't tell"
    assert 60 <= more.count("keep it") <= 95


def test_a_few_lucky_users_do_not_decide_and_an_llm_that_changes_nothing_is_left_out():
    assert weigh([Gain.of(np.r_[np.full(9, 0.5), np.zeros(20)][None])], 0.1).finding == "can't tell"
    assert weigh([], 0.1).finding == "leave it out"
