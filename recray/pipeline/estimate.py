"""What was read and what the LLM will be asked, said before any long work."""

from __future__ import annotations

from typing import Any

import numpy as np

from recray.config import Config
from recray.llm.choice import CHAT_TOKENS
from recray.pipeline import needs
from recray.pipeline.folds import Splits
from recray.pipeline.llm import Llm
from recray.pipeline.reading import JobData
from recray.pipeline.workspace import Workspace
from recray.report.wording import data_lines, duration
from recray.voting.ballots import FORMS
from recray.voting.shortlists import sparse_users, vote_question

TYPICAL_BYTES = 2.9  # to a token
DECODE_COST = 6  # prompt tokens that take as long as one written token
TYPICAL_REPLY = 100


def _stages(config: Config, splits: Splits, llm: Llm) -> dict[str, dict[str, float]]:
    """For each stage: prompts, requests for each, and a request's shared, own and written tokens."""
    window = splits.training.window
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

    stages, ballot = {}, FORMS[settings.ballot].max_tokens(settings.candidates)
    if needs.wants_votes(config):
        stages["votes"] = stage(len(users), settings.votes, shared, line * settings.candidates, ballot)
    if (rerank := config.rerank).alpha != 0:
        count = sum(
            min(rerank.users, len(period.holdout.get().users)) for period in (splits.validation, splits.test)
        ) * (1 + len(rerank.compare))
        own = line * (rerank.top + rerank.history) + 8 * rerank.top + 150
        stages["rerank"] = stage(count, 1, 0, own, FORMS[rerank.ballot].max_tokens(rerank.top))
    people, things = (
        min(n, config.profiles.limit or n) for n in (events.n_users, int(np.count_nonzero(events.popularity)))
    )
    for need in needs.llm_inputs_needed(config):
        sizes = (
            (people, 1, 0, shared, ballot)
            if need == "triples"
            else (people + things, 1, 0, 5 * line + 80, config.profiles.tokens)
        )
        stages[need] = stage(*sizes)
    return stages


def llm_work(space: Workspace, config: Config, splits: Splits, llm: Llm) -> dict[str, Any]:
    """The requests, tokens and time of the job in `config`, at most: early stopping and stored replies make it less."""
    if needs.llm_inputs_needed(config):
        llm.chosen  # noqa: B018 (refuses a job that can't do without)
    if llm.choice is None:
        return {"engine": "none", "reason": llm.absent}
    stages = _stages(config, splits, llm)
    requests = sum(s["prompts"] * s["each"] for s in stages.values())
    tokens = sum(s["prompts"] * s["each"] * (s["shared"] + s["own"] + s["written"]) for s in stages.values())
    computed = sum(
        s["prompts"] * (s["shared"] + s["each"] * (s["own"] + DECODE_COST * s["written"])) for s in stages.values()
    )
    limits = (llm.settings.max_requests, requests), (llm.settings.max_tokens, tokens)
    share = min([1, *(limit / total for limit, total in limits if limit is not None and total)])
    rate = llm.choice.tokens_per_second(space.compute.hardware())
    totals = {"requests": round(requests * share), "tokens": round(tokens * share), "seconds": computed * share / rate}
    by_stage = {name: int(s["prompts"] * s["each"]) for name, s in stages.items()}
    return {
        "engine": llm.choice.engine,
        "model": llm.choice.model,
        "rate": rate,
        "by_stage": by_stage,
        "capped": share < 1,
    } | totals


def _evaluated(splits: Splits) -> str:
    valid, test, summary = splits.validation.holdout.get(), splits.test.holdout.get(), splits.training.data.summary
    line = (
        f"Evaluated: {valid.wanted.nnz:,} validation events of {len(valid.users):,} users, "
        f"and {test.wanted.nnz:,} test events of {len(test.users):,} users."
    )
    if summary["new_test_users"]:
        line += (
            f" {summary['test_events_of_new_users']:,} more test events belong to {summary['new_test_users']:,} "
            "new users, who are judged apart."
        )
    return line


def survey(
    space: Workspace, config: Config, data: JobData, splits: Splits, llm: Llm, detailed: bool = True
) -> dict[str, Any]:
    """The data's summary, the LLM's work, and both as `lines` to print. `detailed` adds what `recray check` shows."""
    summary = data.dataset.get().summary
    lines = [*data_lines(summary), _evaluated(splits)]
    if data.ready_edges is not None:
        used = "" if needs.wants_edges(config) else ", but only votegcl uses them"
        lines.append(f"Ready-made edges: {len(data.ready_edges.get()):,}{used}.")
    work = llm_work(space, config, splits, llm)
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
