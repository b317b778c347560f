"""One run, from the data to the model and its figures."""

from __future__ import annotations

from typing import Any

import numpy as np

from recray.base.console import say
from recray.data.dataset import TEST, TRAIN, VALID
from recray.data.interactions import Interactions
from recray.models.scorer import VectorScorer
from recray.pipeline import estimate, fits, rerank, summary, votes
from recray.pipeline.job import Job
from recray.pipeline.llm import Llm
from recray.pipeline.ranking import signals
from recray.pipeline.systems import System, make_systems, marks
from recray.ranking.knowledge import build_knowledge
from recray.serving.saved import SavedModel, SavedRerank
from recray.store import Ref


def added_edges(
    job: Job, llm: Llm, gathered: votes.Gathered | None = None
) -> tuple[Ref[Interactions] | None, dict[str, Any] | None]:
    """The edges, and the votes' report if they were voted."""
    if not estimate.wants_edges(job):
        return None, None
    if job.ready_edges is not None:
        return (job.ready_edges if len(job.ready_edges.get()) else None), None
    if llm.choice is None:
        return None, None
    with job.clock("votes"):
        voted = votes.gather(job, llm, gathered)
    llm.spent.append(voted.report)
    return votes.as_edges(job, voted.users, voted.winners), voted.report


def _reranks(job: Job, llm: Llm, system: System) -> tuple[list[dict[str, Any]], SavedRerank | None]:
    """The reports of the job's rerank and of those it is compared with, and the rerank to serve, if any."""
    settings = job.config.rerank
    if settings.alpha == 0 or llm.choice is None:
        return [], None
    variants = [settings, *(settings.model_copy(update={"shortlist": s, "prompt": p}) for s, p in settings.compare)]
    with job.clock("rerank"):
        found = [rerank.evaluate(job, llm, system, variant, bool(settings.compare)) for variant in variants]
    llm.release()
    reports = [outcome[0] for outcome in found if outcome]
    if not found[0] or not found[0][0]["alpha"]:
        return reports, None
    (report, bias), choice = found[0], llm.choice
    if (
        settings.alpha is None and report["valid"]["effect"]["gain"] <= 0
    ):  # another shortlist lost more than the LLM won
        return reports, None
    chosen = choice.settings.model_copy(update={"engine": choice.engine, "model": choice.model}).model_dump()
    fixed = settings.model_copy(update={"alpha": report["alpha"]}).model_dump()
    return reports, SavedRerank(fixed, chosen, job.templates["rerank"], bias)


def _saved(
    job: Job, systems: dict[str, System], selected: str, edges: Ref[Interactions] | None, reranking: SavedRerank | None
) -> SavedModel:
    config, data, part = job.config, job.data.get(), job.fit_for(TEST)
    window, scorer = job.window(TEST), systems[selected].scorer(part)
    graph = systems[config.model.name].scorer(part)
    known = signals(job, part).get() if config.ranker.name != "none" or reranking else None
    knowledge = known.knowledge if known else build_knowledge(job.window(part), config.ranker.min_tag_count)
    reading = config.data.model_dump(include={"columns", "day_first", "min_rating", "repeats"})
    vectors = graph if isinstance(graph, VectorScorer) else None
    return SavedModel(
        selected,
        scorer,
        window,
        data.dropped,
        knowledge.text,
        vectors,
        known,
        edges.get() if edges else None,
        reranking,
        reading,
        config.seed,
    )


def run_stages(job: Job, llm: Llm) -> tuple[dict[str, Any], np.ndarray, dict[str, np.ndarray], SavedModel]:
    """The metrics, the test users, each system's NDCG@10 for each of them, and the model."""
    config = job.config
    estimate.announce(job, llm)
    edges, vote_report = added_edges(job, llm)
    systems = make_systems(job, llm, edges)
    llm.release()
    own = [system for name, system in systems.items() if name in (config.model.name, config.ranker.name)]
    wanted = [fit for system in systems.values() for fit in system.needs(job.fit_for(VALID))]
    fits.run_fits(job, wanted + [fit for system in own for fit in system.needs(job.fit_for(TEST))])

    say(f"Validating {', '.join(systems)}.")
    valid = {name: marks(job, system, VALID) for name, system in systems.items()}
    selected = max(reversed(valid), key=lambda name: valid[name].means()["ndcg@10"])
    say(f"Selected on validation: {selected}. Testing.")
    test = {name: marks(job, system, TEST) for name, system in systems.items()}
    reranks, reranking = _reranks(job, llm, systems[selected])
    fits.run_fits(job, systems[selected].needs(job.fit_for(TEST)))
    with job.clock("save"):
        saved = _saved(job, systems, selected, edges, reranking)

    trained = {name: system.needs(TRAIN) for name, system in systems.items()}
    metrics = summary.results(job, valid, test, selected) | {
        "edges": {
            "count": len(edges.get()) if edges else 0,
            "source": "votes" if vote_report else "file" if edges else "none",
        },
        "votes": vote_report,
        "rerank": reranks,
        "served_alpha": reranking.settings["alpha"] if reranking else 0.0,
        "training": {name: found[0].record.require().get() for name, found in trained.items() if len(found) == 1},
        "llm": summary.llm_totals(job, llm),
    }
    users = job.data.get().user_ids[job.holdout(TEST).get().users]
    return metrics, users, {name: found.values["ndcg@10"] for name, found in test.items()}, saved
