"""One run, from the files to the model and its figures."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from recray.base.console import say
from recray.config import Config
from recray.pipeline import estimate, needs, summary
from recray.pipeline.augmenting import augment
from recray.pipeline.comparing import compare_systems
from recray.pipeline.fits import train_missing
from recray.pipeline.folds import make_splits
from recray.pipeline.inputs import JobInputs
from recray.pipeline.llm import choose_llm
from recray.pipeline.reading import read_data
from recray.pipeline.rerank import Reranking, try_reranks
from recray.pipeline.saving import model_to_save
from recray.pipeline.statistics import Statistics
from recray.pipeline.workspace import Workspace
from recray.pipeline.worth import Weighing
from recray.serving.saved import SavedModel


@dataclass(frozen=True)
class Finished:
    """What a run made.

    Args:
        config: Its settings, with those filled in that depend on the data.
        metrics: For `metrics.json`.
        test_users: The ids of the users who were tested.
        test_ndcg: For each system, each of those users' NDCG@10.
        model: For `model/`.
        complete: False if another run could get further, as after failed LLM requests.
    """

    config: Config
    metrics: dict[str, Any]
    test_users: np.ndarray
    test_ndcg: dict[str, np.ndarray]
    model: SavedModel
    complete: bool


def run_stages(space: Workspace, inputs: JobInputs) -> Finished:
    """Runs the job that `inputs` describes. Only what the store lacks is computed."""
    # Read and split.
    data = read_data(space, inputs, inputs.config.seed)
    dataset = data.dataset.get()
    config = inputs.config.sized(dataset.summary["train"])
    splits = make_splits(space.store, dataset, config.evaluation, config.refit)
    llm = choose_llm(space, config.llm, data, needs.llm_stages(config))
    say("\n".join(estimate.survey(space, config, data, splits, llm, detailed=False)["lines"]))

    # Retriever, shortlists, the LLM's votes, and the new edges.
    added, vote_report = augment(space, config, data, splits.training, llm)

    # The graph models, the features and the ranker, beside the baselines. Validation chooses among them.
    statistics = Statistics(space, config.ranker.signals, config.seed)
    comparison = compare_systems(space, splits, statistics, config, added)
    systems, test, selected = comparison.systems, comparison.test, comparison.selected

    # The persona rerank, and its weight alpha.
    reranks = try_reranks(Reranking(space, llm, statistics, systems[selected]), splits, config.rerank)

    # Was the LLM worth it? The served system is measured with and without it.
    weighing = Weighing(space, splits, statistics, config, added, comparison)
    worth = weighing.worth(reranks) if llm.choice else None

    # The model, and the report's figures.
    train_missing(space, [*systems[selected].fits(splits.serving), *systems[config.model.name].fits(splits.serving)])
    with space.clock("save"):
        model = model_to_save(
            splits,
            statistics,
            name=selected,
            system=systems[selected],
            test=test[selected],
            graph_model=systems[config.model.name],
            edges=added.edges,
            reranker=reranks.served,
            with_signals=config.ranker.name in systems,
            evaluation=config.evaluation,
        )
    metrics = {
        **summary.results(splits, config.evaluation, comparison),
        "edges": summary.edges(added.edges, voted=vote_report is not None),
        "votes": vote_report,
        "rerank": reranks.reports,
        "served_alpha": reranks.served.settings["alpha"] if reranks.served else 0.0,
        "training": summary.training(systems, splits.training),
        "llm": llm.totals() | {"worth": worth},
    }
    test_users = dataset.user_ids[splits.test.holdout.get().users]
    return Finished(config, metrics, test_users, {name: test[name].ndcg for name in test}, model, llm.complete)
