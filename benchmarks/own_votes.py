"""What the LLM's own votes do for VoteGCL, in this process. One set of votes serves every training seed."""

import numpy as np

from benchmarks.common import show
from recray.config import Config, ControlEdges
from recray.pipeline.compute import LocalCompute
from recray.pipeline.evaluating import evaluate
from recray.pipeline.fits import ModelPlan, train_missing
from recray.pipeline.folds import make_splits
from recray.pipeline.inputs import JobInputs
from recray.pipeline.llm import choose_llm
from recray.pipeline.reading import read_data
from recray.pipeline.statistics import Statistics
from recray.pipeline.systems import TrainedSystem
from recray.pipeline.votes import as_edges, control_edges, vote
from recray.pipeline.workspace import Workspace
from recray.store import Store
from recray.voting.worth import Gain, weigh


def compare_edges(config: Config, seeds: int) -> None:
    """Test NDCG@10 over so many `seeds`, with each kind of edges. `config.augment.edges` names the authors'."""
    space = Workspace(Store(config.store_folder), LocalCompute())
    data = read_data(space, JobInputs.of(config), config.seed)
    config = config.sized(data.dataset.get().summary["train"])
    splits = make_splits(space.store, data.dataset.get(), config.evaluation, config.refit)
    fold, llm = splits.training, choose_llm(space, config.llm, data, ["votes"])
    retriever = ModelPlan("retriever", config.retriever, config.seed).fit_on(fold)
    votes = vote(space, llm, fold, retriever, config.augment)
    show("votes", **{key: votes.report[key] for key in ("users", "replies", "seconds", "validation_hits")})
    own = as_edges(fold, votes.users, votes.winners)
    kinds = {
        "no edges": None,
        "our votes": own,
        "the retriever's edges": control_edges(space, fold, retriever, own.get(), ControlEdges.RETRIEVER),
        "the authors' edges": data.ready_edges,
    }
    statistics, ndcg = Statistics(space, config.ranker.signals, config.seed), {}
    for name, edges in kinds.items():
        systems = [TrainedSystem(ModelPlan(name, config.model, seed, edges), statistics) for seed in range(seeds)]
        train_missing(space, [fit for system in systems for fit in system.fits(splits.test.fitted_on)])
        ndcg[name] = np.array([evaluate(space, system, splits.test).ndcg for system in systems], float)
        worth = weigh([Gain.of(ndcg[name] - ndcg["no edges"])], ndcg["no edges"].mean())
        show(
            name,
            edges=len(edges.get()) if edges else 0,
            ndcg=ndcg[name].mean(),
            by_seed=ndcg[name].mean(1).round(4).tolist(),
            gain_over_no_edges=np.round([worth.gain, *worth.interval], 4).tolist(),
        )
