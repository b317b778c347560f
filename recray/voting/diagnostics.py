"""What the votes decided, what they cost, and how far they can be trusted."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from recray.llm.messages import LIKELIHOOD, Answers, Failure, Reply, RequestGroup
from recray.voting import tally
from recray.voting.ballots import kind, read
from recray.voting.poll import Poll


def totals(answers: Iterable[Reply | Failure]) -> dict[str, Any]:
    """How many of the `answers` are replies, with their tokens and time."""
    replies = [answer for answer in answers if isinstance(answer, Reply)]
    fields = ("prompt_tokens", "cached_tokens", "reply_tokens", "seconds")
    return {"replies": len(replies)} | {name: sum(getattr(reply, name) for reply in replies) for name in fields}


def cost(groups: Sequence[RequestGroup], answers: Answers) -> dict[str, Any]:
    """Of the `answers` that count for the `groups`, whether this run or an earlier one paid for them."""
    requests = {request.key: request for group in groups for request in group.needed(answers)}
    kinds = Counter(kind(request, answers[key]) for key, request in requests.items())
    return totals(answers[key] for key in requests) | {"kinds": dict(kinds)}


def _first_shares(ballots: np.ndarray) -> np.ndarray:
    """Each ballot's first choice as a row of shares, split between equals."""
    firsts = ballots == ballots.max(1, keepdims=True)
    return firsts / firsts.sum(1, keepdims=True)


def reliability(polls: list[Poll], answers: Answers, top: int) -> dict[str, Any]:
    """How far the `polls`' `answers` agree, their bias by position, and the margin of the `top` winners."""
    count = max((len(poll.question.lines) for poll in polls), default=0)
    raw, corrected, agreement, bounds, votes = np.zeros(count), np.zeros(count), [], [], []
    for poll in polls:
        needed, ballots = poll.needed(answers), poll.ballots(answers)
        votes.append(len(needed))
        for vote, (request, order) in enumerate(zip(needed, poll.orders, strict=False)):
            reading, strengths = read(request, answers[request.key]), poll.strengths(vote, answers)
            if not isinstance(reading, str) and strengths is not None and poll.form != LIKELIHOOD:
                raw[: len(order)] += _first_shares(reading[None])[0]
                corrected[: len(order)] += _first_shares(strengths[order][None])[0]
        if len(ballots):
            bounds.append(tally.error_bound(ballots, top))
        # The first two only, since early stopping keeps asking just where votes disagree. A likelihood's second
        # vote is asked just where the first was close.
        if len(ballots) > 1 and not (poll.form == LIKELIHOOD and poll.top):
            first, second = _first_shares(ballots[:2])
            agreement.append(first @ second)
    return {
        "votes_per_user": float(np.mean(votes)) if votes else 0.0,
        "agreement": float(np.mean(agreement)) if agreement else None,
        "agreement_by_chance": 1 / max(count, 1),
        "first_choice_by_position": (raw / max(raw.sum(), 1)).tolist(),
        "first_choice_by_position_corrected": (corrected / max(corrected.sum(), 1)).tolist(),
        "median_error_bound": float(np.median(bounds)) if bounds else None,
    }
