"""The engine protocol, and the loop that sees groups through on any engine."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Protocol

from recray.base.errors import RecrayError
from recray.llm.messages import LIKELIHOOD, Answers, Failure, Reply, Request, RequestGroup, unanswered

Deliver = Callable[[Request, Reply | Failure], Awaitable[None]]
SCORED_TOGETHER = 32  # groups of `likelihood` requests, which have no prefix to keep and are batched instead


class Unreachable(RecrayError):
    """No request can succeed, so there is no point in going on."""


class Engine(Protocol):
    """Anything that answers requests. It can work on `concurrency` groups at once."""

    concurrency: int

    async def ask(self, name: str, requests: list[Request], deliver: Deliver) -> None:
        """Calls `deliver` with an answer to each of the `requests`, as soon as it has it. `name` is their group's."""


class Runner:
    """Asks an `engine` for whatever groups still need, and times its replies."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._slots = asyncio.Semaphore(engine.concurrency)
        self._scoring_slots = asyncio.Semaphore(max(engine.concurrency, SCORED_TOGETHER))
        self._clock: float | None = None

    async def run(
        self,
        groups: Sequence[RequestGroup],
        answers: Answers,
        keep: Callable[[str, Reply], Awaitable[None]] | None = None,
    ) -> None:
        """Adds to `answers` until none of the `groups` needs more. `keep` sees each reply before the next is asked."""
        self._clock = self._clock or time.perf_counter()

        async def deliver(request: Request, answer: Reply | Failure) -> None:
            if isinstance(answer, Reply):
                # Requests overlap, so each is charged the time since the one before it; the sum is the wall time.
                now = time.perf_counter()
                answer = replace(answer, seconds=now - (self._clock or now))
                self._clock = now
                if keep:
                    await keep(request.key, answer)
            answers[request.key] = answer

        async def see_through(group: RequestGroup) -> None:
            scored = all(request.form == LIKELIHOOD for request in group.requests)
            async with self._scoring_slots if scored else self._slots:
                while requests := unanswered(group, answers):
                    await self.engine.ask(group.name, requests, deliver)

        for outcome in await asyncio.gather(*map(see_through, groups), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome


def judge(kinds: Counter[str], answers: Answers) -> None:
    """Stops the work if most replies are unusable, going by their `kinds`. One of the `answers` may say why."""
    if kinds["valid"] >= kinds.total() / 2:
        return
    counts = ", ".join(f"{count:,} {name}" for name, count in kinds.most_common())
    detail = next((answer.detail for answer in answers.values() if isinstance(answer, Failure)), None)
    advice = f"One said: {detail}" if detail else "Try another model, or another augment.ballot or rerank.ballot."
    raise RecrayError(f"Most of the LLM's replies are unusable ({counts}). {advice}")
