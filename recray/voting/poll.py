"""One user's votes on one shortlist."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from recray.base.codec import record
from recray.base.seeds import seed_for
from recray.llm.messages import LETTERS, Answers, Request
from recray.voting import tally
from recray.voting.ballots import FORMS, read

PILOT_USERS = 32  # their first votes measure the model's liking for each letter
MIN_PILOT_BALLOTS = 8


@record
class Question:
    """A prompt, apart from the order of its candidates."""

    name: str
    before: str
    lines: list[str]
    after: str

    def prompt(self, order: Iterable[int]) -> str:
        listed = "\n".join(f"{letter}. {self.lines[at]}" for letter, at in zip(LETTERS, order, strict=False))
        return self.before + listed + self.after


@dataclass(frozen=True)
class Poll:
    question: Question
    form: str
    seed: int
    votes: int = 1
    temperature: float = 0.0
    top: int | None = None  # stops once this many winners are settled; None asks every vote
    letter_bias: np.ndarray | None = None

    @property
    def name(self) -> str:
        return self.question.name

    @cached_property
    def orders(self) -> list[np.ndarray]:
        return [tally.shown_order(self.seed, self.name, len(self.question.lines), vote) for vote in range(self.votes)]

    @cached_property
    def requests(self) -> list[Request]:
        form, count = FORMS[self.form], len(self.question.lines)
        temperature = self.temperature if form.sampled else 0.0
        return [
            Request(
                self.question.prompt(order),
                self.form,
                count,
                form.max_tokens(count),
                temperature,
                seed_for(self.seed, self.name, vote) if temperature else 0,
                vote,
            )
            for vote, order in enumerate(self.orders)
        ]

    def strengths(self, vote: int, answers: Answers) -> np.ndarray | None:
        """One vote's strength for each candidate, in the shortlist's order; None if it abstains."""
        reading = read(self.requests[vote], answers[self.requests[vote].key])
        if isinstance(reading, str):
            return None
        if self.letter_bias is not None:
            reading = (reading - self.letter_bias[: len(reading)]).round(6)
        return reading[np.argsort(self.orders[vote])]

    def _count(self, answers: Answers) -> tuple[int, np.ndarray]:
        """How many votes are needed so far, and the valid ballots among them. Later stored votes are ignored."""
        ballots = np.zeros((0, len(self.question.lines)))
        first = self.votes if self.top is None else min(tally.FIRST_VOTES, self.votes)
        for vote, request in enumerate(self.requests):
            if request.key not in answers:
                return max(vote + 1, first), ballots
            if (strengths := self.strengths(vote, answers)) is not None:
                ballots = np.vstack([ballots, tally.points(strengths)])
            may_stop = self.top is not None and vote + 1 >= first
            if may_stop and tally.settled(ballots, self.votes - vote - 1, self.top or 1, tally.SAFE_LEAD[self.form]):
                return vote + 1, ballots
        return self.votes, ballots

    def needed(self, answers: Answers) -> list[Request]:
        return self.requests[: self._count(answers)[0]]

    def ballots(self, answers: Answers) -> np.ndarray:
        return self._count(answers)[1]


def pilot(polls: list[Poll]) -> list[Poll]:
    return [replace(poll, votes=min(poll.votes, tally.FIRST_VOTES), top=None) for poll in polls[:PILOT_USERS]]


def debiased(polls: list[Poll], answers: Answers) -> list[Poll]:
    """`answers` must hold the pilot's."""
    bias = letter_bias(pilot(polls), answers)
    return [replace(poll, letter_bias=bias) for poll in polls]


def letter_bias(polls: list[Poll], answers: Answers) -> np.ndarray | None:
    """The mean log-probability of each letter. Candidates are shuffled, so it is the model's bias alone."""
    requests = [r for poll in polls for r in poll.requests[: tally.FIRST_VOTES] if r.form == "token"]
    count = max((request.letters for request in requests), default=0)
    readings = [read(request, answers[request.key]) for request in requests if request.letters == count]
    whole = [reading for reading in readings if not isinstance(reading, str) and np.isfinite(reading).all()]
    return np.mean(whole, 0) if len(whole) >= MIN_PILOT_BALLOTS else None
