"""Brings a trained ranker up to date with newer events, without training it again."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from recray.data.window import Window
from recray.models.item_item import fit_item_item
from recray.models.nearest import unit
from recray.models.scorer import Scorer
from recray.ranking.assembly import horizon_ranker, next_event_ranker
from recray.ranking.horizon.ranker import HorizonRanking
from recray.ranking.horizon.signals import fit_horizon_signals
from recray.ranking.knowledge import Knowledge
from recray.ranking.recommender import Ranking, Recommender
from recray.ranking.settings import SignalSettings
from recray.ranking.signals import Signals, fit_signals


def _with_columns_of(old: Signals, new: Signals) -> Signals:
    """The `new` signals, giving the feature columns that the `old` ones gave."""
    tastes = np.zeros((new.n_items, old.tastes.shape[1]), np.float32)
    tastes[: old.n_items] = old.tastes
    if old.knowledge.categories.nnz:
        columns = {name: column for column, name in enumerate(new.knowledge.category_names)}
        for place, name in enumerate(old.taste_names):
            if name in columns:
                tastes[:, place] = new.knowledge.categories[:, [columns[name]]].toarray()[:, 0]
    item_times = new.item_times if len(old.item_times) else old.item_times
    return replace(new, tastes=tastes, pool_profiles=unit(new.pool_items @ tastes), item_times=item_times)


def _next_event_ranking(
    ranking: Ranking, window: Window, settings: SignalSettings, knowledge: Knowledge | None, seed: int
) -> Ranking:
    signals = fit_signals(window, fit_item_item(window.events, settings.ease_l2), settings, seed, knowledge)
    bonus = ranking.item_bonus
    if bonus is not None:
        bonus = np.pad(bonus, (0, signals.n_items - len(bonus)))
    return replace(ranking, signals=_with_columns_of(ranking.signals, signals), item_bonus=bonus)


def refreshed(
    recommender: Recommender,
    window: Window,
    settings: SignalSettings,
    members: Mapping[str, Scorer],
    knowledge: Knowledge | None = None,
    seed: int = 0,
) -> Recommender:
    """The same trained ranker over the signals of a newer window. Its fallback and reranker are kept as they are.

    Args:
        recommender: One with a `ranking`.
        window: The events so far. It numbers users and items as the ranker's own did, and may have more of both.
            For a ranker by time, its `end` is the present; without one, that is its last event's time.
        settings: Those that the ranker was trained with.
        members: Newer versions of its trained models, by retriever name. One that is left out stays as it is.
        knowledge: That of the window's catalogue, if it is already built.
        seed: The run's.
    """
    ranking = recommender.ranking
    assert ranking is not None
    members = {name: members.get(name, model) for name, model in recommender.members.items()}
    if isinstance(ranking, HorizonRanking):
        signals = fit_horizon_signals(window, ranking.signals.horizon, settings, knowledge)
        fresh = horizon_ranker(replace(ranking, signals=signals), members, recommender.repeats)
    else:
        ranking = _next_event_ranking(ranking, window, settings, knowledge, seed)
        fresh = next_event_ranker(ranking, members, recommender.repeats)
    return replace(fresh, fallback=recommender.fallback, reranker=recommender.reranker)
