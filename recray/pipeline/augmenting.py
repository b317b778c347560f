"""What is added to the log before training: the LLM's profiles, and edges that are voted or given."""

from __future__ import annotations

from typing import Any

from recray.config import CONTROLS, Config
from recray.pipeline import needs
from recray.pipeline.fits import ModelPlan
from recray.pipeline.folds import Fold
from recray.pipeline.llm import Llm
from recray.pipeline.profiles import make_llm_input
from recray.pipeline.reading import JobData
from recray.pipeline.systems import Augmentation
from recray.pipeline.votes import Gathered, as_edges, control_edges, vote
from recray.pipeline.workspace import Workspace


def augment(
    space: Workspace, config: Config, data: JobData, fold: Fold, llm: Llm, gathered: Gathered | None = None
) -> tuple[Augmentation, dict[str, Any] | None]:
    """The additions, and the votes' report if there were votes.

    Args:
        space: Where the work is done.
        config: Says which of them the job's models need.
        data: May hold ready-made edges.
        fold: The training events: all that the LLM is shown.
        llm: Is asked only for what the store lacks.
        gathered: In a study's trial, what the study has voted for.
    """
    llm_inputs = {
        need: make_llm_input(space, llm, fold, need, config.profiles, config.augment, config.seed)
        for need in needs.llm_inputs_needed(config)
    }
    retriever = ModelPlan("retriever", config.retriever, config.seed, llm_inputs=llm_inputs).fit_on(fold)
    edges, report = None, None
    if needs.wants_edges(config) and data.ready_edges is not None:
        edges = data.ready_edges if len(data.ready_edges.get()) else None
    elif needs.wants_edges(config) and llm.choice is not None:
        votes = vote(space, llm, fold, retriever, config.augment, gathered)
        if votes is not None:
            edges, report = as_edges(fold, votes.users, votes.winners), votes.report

    controls = {}
    if edges is not None:
        for name in (name for name in config.baselines if name in CONTROLS):
            controls[name] = control_edges(space, fold, retriever, edges.get(), CONTROLS[name].edges)
    return Augmentation(edges, controls, llm_inputs), report
