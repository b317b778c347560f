"""What was read and what the LLM will be asked, said before any long work."""

from __future__ import annotations

from typing import Any

import numpy as np

from recray.base.console import say
from recray.cluster import resources
from recray.data.dataset import TEST, TRAIN, VALID
from recray.graph.models import model_class
from recray.graph.settings import OWN_DEFAULTS
from recray.llm.choice import CHAT_TOKENS
from recray.pipeline.job import Job
from recray.pipeline.llm import Llm
from recray.pipeline.profiles import TEXT_NEEDS
from recray.report.wording import data_lines, duration
from recray.voting.ballots import FORMS
from recray.voting.shortlists import sparse_users, vote_question

TYPICAL_BYTES = 2.9  # to a token
DECODE_COST = 6  # prompt tokens that take as long as one written token
TYPICAL_REPLY = 100


def wants_edges(job: Job) -> bool:
    return "votegcl" in (job.config.model.name, *job.config.baselines)


def text_needs(job: Job) -> set[str]:
    config = job.config
    rivals = [name for name in (*config.baselines, *config.ranker.members) if name in OWN_DEFAULTS or ":" in name]
    models = [config.model, config.retriever, *map(config.model.rival, rivals)]
    return {need for settings in models for need in model_class(settings).needs if need in TEXT_NEEDS}


def wants_llm(job: Job) -> bool:
    voting = wants_edges(job) and job.ready_edges is None
    return bool(text_needs(job)) or voting or job.config.rerank.alpha != 0


def _stages(job: Job, llm: Llm) -> dict[str, dict[str, float]]:
    """For each stage: prompts, requests for each, and a request's shared, own and written tokens."""
    config, window = job.config, job.window(TRAIN)
    settings, events = config.augment, window.events
    users = sparse_users(events, settings.quantile, config.seed)
    popular, longest = np.argsort(-events.popularity)[: settings.candidates], int(events.lengths.argmax())
    trial = [
        vote_question(window, u, popular, longest, settings, llm.prompter("vote"))
        for u in users[:: len(users) // 8 + 1]
    ]
    shared = float(np.mean([len(question.before) for question in trial])) / TYPICAL_BYTES + CHAT_TOKENS / 2
    line = float(np.mean([len(text) + 4 for text in trial[0].lines])) / TYPICAL_BYTES

    def stage(prompts: float, each: int, shared: float, own: float, written: float) -> dict[str, float]:
        return {"prompts": prompts, "each": each, "shared": shared, "own": own, "written": min(written, TYPICAL_REPLY)}

    stages, needs, ballot = {}, text_needs(job), FORMS[settings.ballot].max_tokens(settings.candidates)
    if wants_edges(job) and job.ready_edges is None:
        stages["votes"] = stage(len(users), settings.votes, shared, line * settings.candidates, ballot)
    if (rerank := config.rerank).alpha != 0:
        count = sum(min(rerank.users, len(job.holdout(part).get().users)) for part in (VALID, TEST)) * (
            1 + len(rerank.compare)
        )
        own = line * (rerank.top + rerank.history) + 8 * rerank.top + 150
        stages["rerank"] = stage(count, 1, 0, own, FORMS[rerank.ballot].max_tokens(rerank.top))
    people, things = (
        min(n, config.profiles.limit or n) for n in (events.n_users, int(np.count_nonzero(events.popularity)))
    )
    for need in sorted(needs):
        sizes = (
            (people, 1, 0, shared, ballot)
            if need == "triples"
            else (people + things, 1, 0, 5 * line + 80, config.profiles.tokens)
        )
        stages[need] = stage(*sizes)
    return stages


def llm_work(job: Job, llm: Llm) -> dict[str, Any]:
    """At most: early stopping and stored replies make it less."""
    if text_needs(job):
        llm.chosen  # noqa: B018 (refuses a job that can't do without)
    if not wants_llm(job) or llm.choice is None:
        return {"engine": "none", "reason": llm.absent if wants_llm(job) else "no stage of this job asks it"}
    assert job.cluster is not None
    stages = _stages(job, llm)
    requests = sum(s["prompts"] * s["each"] for s in stages.values())
    tokens = sum(s["prompts"] * s["each"] * (s["shared"] + s["own"] + s["written"]) for s in stages.values())
    computed = sum(
        s["prompts"] * (s["shared"] + s["each"] * (s["own"] + DECODE_COST * s["written"])) for s in stages.values()
    )
    limits = (llm.settings.max_requests, requests), (llm.settings.max_tokens, tokens)
    share = min([1, *(limit / total for limit, total in limits if limit is not None and total)])
    rate = llm.choice.tokens_per_second(resources.hardware(job.cluster))
    totals = {"requests": round(requests * share), "tokens": round(tokens * share), "seconds": computed * share / rate}
    by_stage = {name: int(s["prompts"] * s["each"]) for name, s in stages.items()}
    return {
        "engine": llm.choice.engine,
        "model": llm.choice.model,
        "rate": rate,
        "by_stage": by_stage,
        "capped": share < 1,
    } | totals


def survey(job: Job, llm: Llm) -> dict[str, Any]:
    summary = job.data.get().summary
    lines = data_lines(summary)
    for part in (VALID, TEST):
        job.holdout(part)
    if job.ready_edges is not None:
        used = "" if wants_edges(job) else ", but only votegcl uses them"
        lines.append(f"Ready-made edges: {len(job.ready_edges.get()):,}{used}.")
    work = llm_work(job, llm)
    if work["engine"] == "none":
        lines.append(f"No LLM is used: {work['reason']}.")
    else:
        stages = ", ".join(f"{name} {count:,}" for name, count in work["by_stage"].items())
        lines.append(f"LLM: {work['model']} on the {work['engine']} engine.")
        lines.append(
            f"LLM work, at most: {work['requests']:,} requests ({stages}{'; capped by the budget' * work['capped']}), "
            f"about {work['tokens']:,} tokens and an estimated {duration(work['seconds'])} "
            f"at {work['rate']:,.0f} tokens a second. "
            "Stored replies and early stopping make it less; llm.max_requests and llm.max_tokens cap it."
        )
    return {"data": summary, "llm": work, "lines": lines}


def announce(job: Job, llm: Llm) -> None:
    say("\n".join(survey(job, llm)["lines"]))
