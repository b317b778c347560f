"""Holds a stage's audition within the budget, and says what came of it."""

from __future__ import annotations

import numpy as np

from recray.base.console import say
from recray.llm.budget import Cost
from recray.pipeline.llm import Llm
from recray.report.verdict import audition_line
from recray.voting.audition import LOOK, MAX_REQUESTS, Audition
from recray.voting.poll import Poll

AUDITION_POOL = 4000  # users among whom those whose shortlist holds a validation item are sought
BUDGET_SHARE = 0.5  # of a stage's, that its audition may take
FIRST_FORM_SHARE = 0.75  # of the audition's tokens and time, for the cheapest form if it has rivals


def _within_budget(
    llm: Llm, stage: str, polls: dict[str, list[Poll]], wanted: np.ndarray
) -> tuple[Audition, str | None]:
    """With it comes the cap that shortens it, if one does."""
    room = llm.budget.room(stage) * BUDGET_SHARE
    limit, cap = int(min(MAX_REQUESTS, room.requests)), None
    left, entered = Cost(np.inf, room.tokens, room.seconds), {}
    for place, (form, own) in enumerate(polls.items()):
        has_rivals = place + 1 < len(polls)
        count, reached = llm.budget.fit(own, left * FIRST_FORM_SHARE if has_rivals else left)
        if not place or count >= min(LOOK, len(own)):
            entered[form] = own[:count]
            left -= sum(map(llm.budget.limits.reserve, own[:count]), Cost())
        cap = cap if place else reached
    return Audition(stage, entered, wanted, limit), "llm.max_requests" if limit < MAX_REQUESTS else cap


def hold_audition(llm: Llm, stage: str, polls: dict[str, list[Poll]], wanted: np.ndarray, at_stake: int) -> str | None:
    """The form of ballot that passed, or None if the stage is to be skipped.

    Args:
        llm: The candidate. It keeps the report.
        stage: `votes` or `rerank`.
        polls: For each form on offer, the cheapest first: a poll of one vote for each user.
        wanted: Users x places, in the order that we have: flags the items that each took next.
        at_stake: About how many requests the stage would make.
    """
    audition, cap = _within_budget(llm, stage, polls, wanted)
    say(f"Auditioning the LLM for the {stage}, with at most {audition.limit} requests.")
    report = audition.report(llm.hear(audition))
    if not report["passed"]:
        undecided = not report["forms"] or any(form["finding"] == "can't tell" for form in report["forms"].values())
        if cap and undecided:
            llm.caps[f"audition for the {stage}"] = cap
        room, some = llm.budget.room(stage), next(iter(polls.values()))[:LOOK]
        each = sum(map(llm.budget.limits.reserve, some), Cost()) * (1 / max(len(some), 1))
        affordable = [room.requests, room.tokens / (each.tokens or 1), room.seconds / (each.seconds or 1)]
        saved = max(int(min(at_stake, *affordable)), 0)
        report |= {"saved_requests": saved, "saved_seconds": saved * each.seconds}
    llm.auditions.setdefault(stage, report)
    say(audition_line(stage, report))
    return report["ballot"]
