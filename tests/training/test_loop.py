"""One contract for every model, and the loop's choice of an epoch."""

import numpy as np
import pytest

from recray.base import codec
from recray.base.errors import InputError
from recray.graph.settings import ModelSettings
from recray.models.scorer import Rules
from recray.models.trainable import FitData
from recray.training.loop import Training
from tests.graph.toy import EVENTS, TARGETS, USERS, VARIANTS, finish, training
from tests.support import planted


@pytest.mark.parametrize("variant", VARIANTS)
def test_it_finds_the_planted_groups_and_survives_saving(variant):
    rate = 2 * ModelSettings(**VARIANTS[variant]).learning_rate
    scorer, queries = finish(training(variant, learning_rate=rate)).scorer, EVENTS.queries(USERS)
    top = scorer.top(queries, 3, Rules.unseen(queries))
    assert (top.items % 4 == USERS[:, None] % 4).mean() > 0.6  # 0.12 by chance
    assert not EVENTS.matrix.toarray()[USERS[:, None], top.items].any()
    np.testing.assert_allclose(scorer.score(queries, top.items), top.scores, atol=1e-4)
    reopened = codec.decode(codec.encode(scorer))
    np.testing.assert_array_equal(reopened.top(queries, 3, Rules.unseen(queries)).items, top.items)


@pytest.mark.parametrize("variant", VARIANTS)
def test_resumed_equals_uninterrupted(variant):
    whole, first, second = (training(variant, TARGETS, epochs=4, eval_every=2) for _ in range(3))
    expected = finish(whole)
    first.step(), first.step()
    second.restore(codec.decode(codec.encode(first.checkpoint())))
    assert codec.encode(finish(second)) == codec.encode(expected)
    assert [point["loss"] for point in second.curve] == [point["loss"] for point in whole.curve]


def test_it_stops_early_and_keeps_the_best_epoch():
    run = training("lightgcn", TARGETS, epochs=500, eval_every=1, patience=3)
    best, scores = finish(run).best_epoch, [point["criterion"] for point in run.curve]
    assert (scores[best - 1], run.epoch) == (max(scores), best + 3)


def test_a_refit_has_the_given_length_and_marks_the_items_that_it_never_saw():
    fitted = finish(training("lightgcn", length=7, events=EVENTS.where(EVENTS.items != 7)))
    assert (fitted.best_epoch, np.flatnonzero(~fitted.scorer.trained).tolist()) == (7, [7])


def test_the_default_schedule_learns_a_tiny_log():
    events = planted(n_users=40)
    queries, run = events.queries(USERS[:40]), Training(FitData(events), ModelSettings(dim=64), 0)
    top = finish(run).scorer.top(queries, 3, Rules.unseen(queries))
    assert (top.items % 4 == USERS[:40, None] % 4).mean() > 0.9


@pytest.mark.parametrize("variant", VARIANTS)
def test_it_trains_with_one_event_for_each_user_and_no_contrast(variant):
    events = EVENTS.where(EVENTS.steps_back == 0)
    fitted = finish(training(variant, TARGETS, events=events, epochs=1, cl_weight=0))
    assert np.isfinite(fitted.scorer.item_vectors).all()


def test_divergence_names_the_setting():
    with pytest.raises(InputError, match=r"mf diverged in epoch 1\. Lower its learning_rate"):
        finish(training("mf", learning_rate=1e30))
