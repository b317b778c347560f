"""What was read and what the LLM will be asked, said before any long work."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from recray.config import Config
from recray.data.dataset import Dataset
from recray.data.settings import DataSettings
from recray.data.window import Window
from recray.llm.budget import Cost
from recray.llm.messages import Request
from recray.pipeline import needs
from recray.pipeline.folds import Splits
from recray.pipeline.llm import Llm
from recray.pipeline.reading import JobData
from recray.pipeline.rerank import rerank_auditions, rerank_ballots
from recray.pipeline.votes import USUAL_VOTES, vote_ballots
from recray.pipeline.workspace import Workspace
from recray.report.data_lines import check_lines, data_lines
from recray.report.headlines import Calendar
from recray.report.numbers import duration
from recray.voting.audition import MAX_REQUESTS
from recray.voting.poll import Poll
from recray.voting.settings import AugmentSettings
from recray.voting.shortlists import sparse_users, vote_question

SAMPLE_USERS = 8  # whose prompts stand for everyone's
PROFILE_BYTES = 700  # of a profile's prompt


def _poll_cost(llm: Llm, window: Window, users: np.ndarray, settings: AugmentSettings) -> Cost:
    """Of one user's votes: the mean over a few of the `users`, with the most popular items as their shortlist."""
    events, prompter = window.events, llm.prompter("vote")
    popular, longest = np.argsort(-events.popularity)[: settings.candidates], int(events.lengths.argmax())
    sample, total = users[:: len(users) // SAMPLE_USERS + 1], Cost()
    for user in sample:
        question = vote_question(window, user, popular, longest, settings, prompter)
        poll = Poll(question, settings.ballot, seed=0, votes=settings.votes)
        total += llm.budget.limits.reserve(poll, USUAL_VOTES if settings.early_stop else None)
    each = total * (1 / len(sample))
    return Cost(settings.votes, each.tokens * settings.votes / each.requests, each.seconds)


def _stage_costs(config: Config, splits: Splits, llm: Llm) -> dict[str, Cost]:
    """Before any cap."""
    window, costs = splits.training.window, {}
    everyone = sparse_users(window.events, 1, config.seed)
    voting = config.augment.model_copy(update={"ballot": vote_ballots(llm, window, config.augment)[0]})
    one_vote = voting.model_copy(update={"votes": 1})
    for need in needs.llm_inputs_needed(config):
        users = len(everyone[: config.profiles.limit])
        if need == "triples":
            costs[need] = _poll_cost(llm, window, everyone, one_vote) * users
        else:
            items = len(np.flatnonzero(window.events.popularity)[: config.profiles.limit])
            profile = Request(" " * PROFILE_BYTES, "text", 0, config.profiles.tokens)
            costs[need] = llm.budget.limits.price([profile]) * (users + items)
    if needs.wants_votes(config):
        sparse = sparse_users(window.events, voting.quantile, config.seed)
        costs["votes"] = _poll_cost(llm, window, sparse, voting) * len(sparse)
        if llm.holds_auditions:
            costs["votes"] += _poll_cost(llm, window, sparse, one_vote) * MAX_REQUESTS
    if (rerank := config.rerank).alpha != 0:
        ballot = rerank_ballots(llm, window, rerank)[0]
        like_a_vote = one_vote.model_copy(
            update={"ballot": ballot, "candidates": rerank.top, "history": rerank.history}
        )
        lists = sum(min(rerank.users, len(period.holdout.get().users)) for period in (splits.validation, splits.test))
        lists += MAX_REQUESTS * rerank_auditions(llm, rerank)
        costs["rerank"] = _poll_cost(llm, window, everyone, like_a_vote) * (lists * (1 + len(rerank.compare)))
    return costs


def llm_work(config: Config, splits: Splits, llm: Llm) -> dict[str, Any]:
    """The most requests and tokens that the job in `config` can ask of its `llm`, and their likely time."""
    if needs.llm_inputs_needed(config):
        llm.chosen  # noqa: B018 (refuses a job that can't do without)
    if llm.choice is None:
        return {"engine": "none", "reason": llm.absent}
    costs, caps = _stage_costs(config, splits, llm), llm.budget.limits.total
    total = sum(costs.values(), Cost())
    share = min(1, caps.requests / total.requests, caps.tokens / total.tokens)
    return {
        "engine": llm.choice.engine,
        "model": llm.choice.model,
        "rate": llm.budget.limits.rate,
        "by_stage": {stage: round(cost.requests) for stage, cost in costs.items()},
        "capped": total.over(caps) is not None,
        "requests": round(total.requests * share),
        "tokens": round(total.tokens * share),
        "seconds": min(total.seconds * share, caps.seconds),
    }


def _work_lines(work: dict[str, Any], llm: Llm) -> list[str]:
    if work["engine"] == "none":
        return [f"No LLM is used: {work['reason']}."]
    stages = ", ".join(f"{name} {count:,}" for name, count in work["by_stage"].items())
    lines = [
        f"LLM: {work['model']} on the {work['engine']} engine.",
        f"LLM work, at most: {work['requests']:,} requests ({stages}{'; capped by the budget' * work['capped']}), "
        f"about {work['tokens']:,} tokens and an estimated {duration(work['seconds'])} "
        f"at {work['rate']:,.0f} tokens a second. "
        "Stored replies and early stopping make it less; llm.max_requests and llm.max_tokens cap it.",
    ]
    if math.isfinite(seconds := llm.budget.limits.total.seconds):
        lines.append(f"On a CPU its work is capped at about {duration(seconds)}. Either setting replaces that cap.")
    if llm.holds_auditions:
        lines.append("It is auditioned first, and a stage to which it adds nothing is skipped.")
    elif llm.settings.audition:
        lines.append(f"It is not auditioned: that may take {MAX_REQUESTS} requests, which llm.max_requests lacks.")
    return lines


def _split_lines(dataset: Dataset) -> list[str]:
    summary = dataset.summary
    sizes = f"{summary['train']:,} training, {summary['valid']:,} validation, {summary['test']:,} test"
    lines = [f"Split ({summary['split']}): {sizes}."]
    if summary["cuts"]:
        periods = Calendar.of(summary["cuts"], test_file=dataset.given_test is not None)
        lines.append(f"  Validation: {periods.validation}. Test: {periods.test or 'the events of data.test'}.")
    return lines


def _repeats_line(dataset: Dataset, settings: DataSettings) -> str:
    if settings.repeats != "auto":
        why = "as data.repeats asks"
    elif settings.split == "last":
        why = "as is usual under data.split=last; data.repeats changes it"
    else:
        why = f"since users {'often' if dataset.repeats else 'seldom'} go back to an item; data.repeats changes it"
    if dataset.repeats:
        return f"Repeats are kept ({why}): a list may hold the user's own items."
    return f"Repeats are merged ({why}): a list holds only items that are new to the user."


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
    dataset = data.dataset.get()
    summary = dataset.summary
    lines = check_lines(summary) if detailed else data_lines(summary)
    lines += [*_split_lines(dataset), _repeats_line(dataset, config.data), _evaluated(splits)]
    if data.ready_edges is not None:
        used = "" if needs.wants_edges(config) else ", but only votegcl uses them"
        lines.append(f"Ready-made edges: {len(data.ready_edges.get()):,}{used}.")
    work = llm_work(config, splits, llm)
    lines += _work_lines(work, llm)
    return {"data": summary, "llm": work, "lines": lines}
