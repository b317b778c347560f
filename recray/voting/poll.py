"""One user's votes on one shortlist."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recray.base.seeds import seed_for
from recray.llm.messages import LIKELIHOOD, Answers, Request
from recray.voting import tally
from recray.voting.ballots import FORMS, read
from recray.voting.questions import ListQuestion, Question

PILOT_USERS = 32  # their first votes measure the model's liking for each letter
MIN_PILOT_BALLOTS = 8


class _Count(NamedTuple):
    needed: int  # votes, so far
    ballots: np.ndarray  # the valid ones among them x candidates: points


@dataclass(frozen=True)
class Poll:
    """A group of requests, which stops asking once its verdict is safe.

    Attributes:
        question: A `ListQuestion` for the `likelihood` form, else a `Question`.
        form: The ballot's name.
        seed: The run's.
        votes: The most that are asked.
        temperature: For the forms that are sampled.
        top: Stops once this many winners are settled. None asks every vote.
        letter_bias: What to take off each letter's log-probability.
    """

    question: Question | ListQuestion
    form: str
    seed: int
    votes: int = 1
    temperature: float = 0.0
    top: int | None = None
    letter_bias: np.ndarray | None = None

    @property
    def name(self) -> str:
        """The user's."""
        return self.question.name

    @cached_property
    def orders(self) -> list[np.ndarray]:
        """For each vote, the candidate under each letter. A `likelihood` ballot shows no order, so it needs none."""
        count = len(self.question.lines)
        if self.form == LIKELIHOOD:
            return [np.arange(count)] * self.votes
        return [tally.shown_order(self.seed, self.name, count, vote) for vote in range(self.votes)]

    @cached_property
    def requests(self) -> list[Request]:
        """One for each vote. Two `likelihood` votes that draw the same sample are one request, and paid for once."""
        return [self._request(vote) for vote in range(self.votes)]

    def _request(self, vote: int) -> Request:
        question, form, count = self.question, FORMS[self.form], len(self.question.lines)
        if isinstance(question, ListQuestion):
            prompt = question.prompt(question.sample(self.seed, vote))
            return Request(prompt, self.form, count, form.max_tokens(count), options=question.options)
        temperature = self.temperature if form.sampled else 0.0
        seed = seed_for(self.seed, self.name, vote) if temperature else 0
        prompt = question.prompt(self.orders[vote])
        return Request(prompt, self.form, count, form.max_tokens(count), temperature, seed, vote)

    def strengths(self, vote: int, answers: Answers) -> np.ndarray | None:
        """Each candidate's strength in the `answers` to one `vote`, in the shortlist's order; None if it abstains."""
        reading = read(self.requests[vote], answers[self.requests[vote].key])
        if isinstance(reading, str):
            return None
        if self.letter_bias is not None:
            reading = _without_bias(reading, self.letter_bias[: len(reading)])
        return reading[np.argsort(self.orders[vote])]

    def _count(self, answers: Answers) -> _Count:
        """Stored votes after the one that settled it are ignored."""
        ballots = np.zeros((0, len(self.question.lines)))
        first = 1 if self.form == LIKELIHOOD else tally.FIRST_VOTES
        together = self.votes if self.top is None else min(first, self.votes)
        for vote, request in enumerate(self.requests):
            if request.key not in answers:
                return _Count(max(vote + 1, together), ballots)
            if (strengths := self.strengths(vote, answers)) is not None:
                ballots = np.vstack([ballots, tally.points(strengths)])
            if self.top is None or vote + 1 < together:
                continue
            clear_at_once = self.form == LIKELIHOOD and vote == 0 and tally.clear(strengths, self.top)
            if clear_at_once or tally.settled(ballots, self.votes - vote - 1, self.top, tally.SAFE_LEAD[self.form]):
                return _Count(vote + 1, ballots)
        return _Count(self.votes, ballots)

    def needed(self, answers: Answers) -> list[Request]:
        """The first requests: those that count, as far as the `answers` so far can tell."""
        return self.requests[: self._count(answers).needed]

    def ballots(self, answers: Answers) -> np.ndarray:
        """Votes x candidates: the points of the valid ballots among the `answers` that count."""
        return self._count(answers).ballots


def _capped(reading: np.ndarray) -> np.ndarray:
    """A letter that a server left out of its top tokens is at most as likely as the last that it named."""
    named = np.isfinite(reading)
    return np.where(named, reading, reading[named].min())


def _without_bias(reading: np.ndarray, bias: np.ndarray) -> np.ndarray:
    named = np.isfinite(reading)
    if named.sum() < 2:
        return reading
    corrected = _capped(reading) - bias
    # That bound can make an unnamed letter look weak, but it is no evidence that the letter is strong.
    return np.where(named, corrected, np.minimum(corrected, np.median(corrected[named]))).round(6)


def pilot(polls: list[Poll]) -> list[Poll]:
    """The first votes of the first `polls`, from which the letter bias is measured."""
    return [replace(poll, votes=min(poll.votes, tally.FIRST_VOTES), top=None) for poll in polls[:PILOT_USERS]]


def debiased(polls: list[Poll], answers: Answers) -> list[Poll]:
    """The `polls` with the model's bias for each letter. `answers` must hold the pilot's."""
    bias = letter_bias(pilot(polls), answers)
    return polls if bias is None else [replace(poll, letter_bias=bias) for poll in polls]


def letter_bias(polls: list[Poll], answers: Answers) -> np.ndarray | None:
    """The mean log-probability of each letter in the `answers` to the `polls`' first `token` ballots.

    Candidates are shuffled, so it is the model's bias alone. None if there are too few ballots to tell.
    """
    requests = [request for poll in polls if poll.form == "token" for request in poll.requests[: tally.FIRST_VOTES]]
    count = max((request.letters for request in requests), default=0)
    readings = [read(request, answers[request.key]) for request in requests if request.letters == count]
    graded = [reading for reading in readings if not isinstance(reading, str) and np.isfinite(reading).sum() > 1]
    return np.mean([_capped(reading) for reading in graded], 0) if len(graded) >= MIN_PILOT_BALLOTS else None
