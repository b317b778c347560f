"""Tests an LLM on validation users before a stage pays for it, and picks the form of ballot.

The forms race on the same users, a few at a time. A form drops out once it is found useless, and the race ends as soon
as one is found to add to the order that we have. The whole of it is one group of requests, so one worker sees it
through, and a second run follows the same course through the stored replies.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from recray.llm.messages import Answers, Request
from recray.voting import evidence
from recray.voting.poll import Poll, letter_bias

MAX_REQUESTS = 300
LOOK = 16  # users between two looks at the evidence
UNUSABLE = "unusable"  # the finding for a form most of whose ballots abstain


@dataclass
class Tryout:
    """How one form has done so far.

    Attributes:
        form: The ballot's name.
        users: How many have been asked about.
        abstained: How many of their ballots were unusable.
        hits: How many of the others put a wanted item first. A tie counts in part.
        totals: Of `evidence.log_factors`.
        finding: An `evidence.Finding`, or `UNUSABLE`.
        bias: The letter bias. It is fixed at the first look, so that no later ballot changes an earlier factor.
    """

    form: str
    users: int = 0
    abstained: int = 0
    hits: float = 0
    totals: np.ndarray = field(default_factory=lambda: np.zeros(len(evidence.TRUSTS)))
    finding: str = "can't tell"
    bias: np.ndarray | None = None


@dataclass(frozen=True)
class Audition:
    """A group of requests that ends once it is clear whether the LLM adds to an order.

    Attributes:
        name: The stage's.
        polls: For each form, a poll of one vote for each user, or for as many of the first users as it may ask about.
        wanted: Users x places, in the order that we have: flags the items that each took. Each row has one at least.
        limit: The most requests, of all forms together. What one form leaves, the others may use.
    """

    name: str
    polls: dict[str, list[Poll]]
    wanted: np.ndarray
    limit: int = MAX_REQUESTS

    @cached_property
    def requests(self) -> list[Request]:
        """All that it could ask. It never asks more than `limit` of them."""
        return [poll.requests[0] for polls in self.polls.values() for poll in polls]

    def _look(self, tryout: Tryout, polls: list[Poll], answers: Answers) -> None:
        if not tryout.users:
            tryout.bias = letter_bias(polls, answers)
        chances = evidence.place_chances(self.wanted)
        for poll, wanted in zip(polls, self.wanted[tryout.users :], strict=False):
            debiased = poll if tryout.bias is None else replace(poll, letter_bias=tryout.bias)
            strengths = debiased.strengths(0, answers)
            tryout.totals += evidence.log_factors(strengths, wanted, chances)
            if strengths is None:
                tryout.abstained += 1
            else:
                tryout.hits += float(wanted[: len(strengths)][strengths == strengths.max()].mean())
        tryout.users += len(polls)
        mostly_abstains = tryout.abstained > tryout.users / 2
        tryout.finding = UNUSABLE if mostly_abstains else evidence.finding(tryout.totals, rivals=len(self.polls))

    def _race(self, answers: Answers) -> tuple[list[Tryout], list[Request]]:
        """The forms' standing as far as the answers reach, and the requests up to the first look that lacks some."""
        tryouts = [Tryout(form) for form in self.polls]
        needed: list[Request] = []
        while running := [one for one in tryouts if one.finding == "can't tell" and self.polls[one.form][one.users :]]:
            if not (users := min(LOOK, (self.limit - len(needed)) // len(running))):
                break
            turns = [(tryout, self.polls[tryout.form][tryout.users :][:users]) for tryout in running]
            requests = [poll.requests[0] for _, polls in turns for poll in polls]
            needed += requests
            if any(request.key not in answers for request in requests):
                break
            for tryout, polls in turns:
                self._look(tryout, polls, answers)
            if any(tryout.finding == "adds" for tryout in tryouts):
                break
        return tryouts, needed

    def needed(self, answers: Answers) -> list[Request]:
        """The requests that count, as far as the `answers` so far can tell."""
        return self._race(answers)[1]

    def tryouts(self, answers: Answers) -> list[Tryout]:
        """How each form did, given all the `answers` that were needed."""
        return self._race(answers)[0]

    def winner(self, answers: Answers) -> str | None:
        """Of the forms that passed on these `answers`, the one with the most evidence."""
        passed = [tryout for tryout in self.tryouts(answers) if tryout.finding == "adds"]
        return max(passed, key=lambda tryout: evidence.log_evidence(tryout.totals)).form if passed else None

    def report(self, answers: Answers) -> dict[str, Any]:
        """What was measured on these `answers`, for `metrics.json`."""
        forms = {}
        for tryout in self.tryouts(answers):
            if tryout.users:
                wanted, polls = self.wanted[: tryout.users], self.polls[tryout.form]
                lengths = [len(poll.question.lines) for poll in polls[: tryout.users]]
                forms[tryout.form] = {
                    "users": tryout.users,
                    "finding": tryout.finding,
                    "log_evidence": evidence.log_evidence(tryout.totals),
                    "hit_rate": tryout.hits / tryout.users,
                    "hit_rate_by_chance": float(np.mean(wanted.sum(1) / lengths)),
                    "hit_rate_without": float(wanted[:, 0].mean()),
                }
        winner = self.winner(answers)
        return {"passed": winner is not None, "ballot": winner, "requests": len(self.needed(answers)), "forms": forms}
