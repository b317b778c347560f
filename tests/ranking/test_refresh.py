"""A next-event ranker keeps its columns when its signals are fitted again."""

from dataclasses import replace

import numpy as np
import pytest

from recray.models.item_item import fit_item_item
from recray.models.scorer import Rules
from recray.ranking.assembly import next_event_ranker
from recray.ranking.rankers import PAPER_WITH_GRAPH
from recray.ranking.recommender import FeatureSum, Ranking
from recray.ranking.refresh import refreshed
from recray.ranking.settings import SignalSettings
from recray.ranking.signals import fit_signals
from tests.ranking.shop import events_of, shop_log, window_at


@pytest.mark.parametrize("had_categories", [True, False])
def test_new_items_and_categories_move_no_column(had_categories):
    log, settings = shop_log(30, 60), SignalSettings()
    before = window_at(events_of(log[log.item < 40], 30, 40), 6)
    before = before if had_categories else replace(before, categories=np.full(40, "", object))
    signals = fit_signals(before, fit_item_item(before.events), settings, seed=0)
    ranking = Ranking(signals, list(PAPER_WITH_GRAPH), FeatureSum(), item_bonus=np.ones(40, np.float32))
    old = next_event_ranker(ranking, {}, repeats=False)

    after = window_at(events_of(log, 30, 60), 8)
    after = replace(after, categories=np.array([f"{names}|a new one" for names in after.categories], object))
    fresh, queries = refreshed(old, after, settings, {}), after.events.queries(np.arange(30))
    np.testing.assert_array_equal(fresh.ranking.signals.tastes[:40], signals.tastes)
    assert fresh.ranking.signals.tastes[40:].any() == had_categories
    widths = {model.features(model.pairs(queries, Rules())).shape[2] for model in (old, fresh)}
    assert len(widths) == 1
    assert fresh.top(queries, 10, Rules.unseen(queries)).items.max() >= 40
