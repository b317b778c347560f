"""The last stage: the chosen system, fitted on all the events, with what serving needs beside it."""

from __future__ import annotations

from dataclasses import replace

from recray.data.interactions import Interactions
from recray.evaluation.settings import EvaluationSettings
from recray.models.scorer import VectorScorer
from recray.models.text import TextSimilarity
from recray.pipeline.evaluating import Result
from recray.pipeline.folds import Splits
from recray.pipeline.statistics import Statistics
from recray.pipeline.systems import System
from recray.ranking.horizon.ranker import HorizonRanking
from recray.ranking.knowledge import build_knowledge
from recray.ranking.recommender import RerankPlan
from recray.serving.saved import Histories, SavedModel
from recray.store import Ref


def model_to_save(
    splits: Splits,
    statistics: Statistics,
    *,
    name: str,
    system: System,
    test: Result,
    graph_model: System,
    edges: Ref[Interactions] | None,
    reranker: RerankPlan | None,
    with_signals: bool,
    evaluation: EvaluationSettings,
) -> SavedModel:
    """What `model/` will hold.

    Args:
        splits: The folds.
        statistics: Fits the signals and the list for users with no history.
        name: Of the system that won on validation.
        system: That system. Its trained models are stored.
        test: Its result, which later events can be compared with.
        graph_model: The job's own model, whose vectors give similar items and exports.
        edges: The added edges.
        reranker: The rerank, if it earned a weight.
        with_signals: Whether to keep the ranker's signals, even if no ranker is served. They give better reasons.
        evaluation: How `test` was measured.
    """
    fold, everything, data = splits.serving, splits.everything, splits.everything.data
    recommender = system.build(fold)
    has_its_own = isinstance(recommender.ranking, HorizonRanking)
    signals = statistics.fit_signals(fold) if reranker or (with_signals and not has_its_own) else None
    knowledge = signals.knowledge if signals else build_knowledge(fold.window, statistics.settings.min_tag_count)
    by_text, vectors = TextSimilarity(knowledge.text), graph_model.build(fold).retrievers[0].model
    return SavedModel(
        system=name,
        recommender=replace(
            recommender,
            trained_items=everything.window.events.popularity > 0,
            cold_start=statistics.fit_cold_start(everything),
            fallback=by_text,
            reranker=reranker,
        ),
        text=by_text,
        vectors=vectors if isinstance(vectors, VectorScorer) else None,
        signals=signals,
        edges=edges.get() if edges else None,
        reading=data.reading,
        seed=statistics.seed,
        settings=statistics.settings.model_dump(),
        horizon=data.split.horizon,
        promise=test.overall.means(),
        histories=Histories(everything.window, data.dropped),
        evaluation=evaluation.model_dump(),
        split=data.split.kind,
        knowledge=knowledge,
    )
