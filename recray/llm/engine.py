"""The engine protocol, and the loop that sees groups through on any engine."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Protocol

from recray.base.errors import RecrayError
from recray.llm.messages import Answers, Failure, Reply, Request, RequestGroup, unanswered

Deliver = Callable[[Request, Reply | Failure], Awaitable[None]]


class Unreachable(RecrayError):
    """No request can succeed, so there is no point in going on."""


class Engine(Protocol):
    concurrency: int  # groups that it can work on at once

    async def ask(self, name: str, requests: list[Request], deliver: Deliver) -> None:
        """Delivers one answer to each request, as soon as it has it. Requests of one name share a prefix."""


class Runner:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self._slots = asyncio.Semaphore(engine.concurrency)
        self._clock: float | None = None

    async def run(
        self,
        groups: Sequence[RequestGroup],
        answers: Answers,
        keep: Callable[[str, Reply], Awaitable[None]] | None = None,
    ) -> None:
        """Adds to `answers` until no group needs more. `keep` sees each reply before the next is asked for."""
        self._clock = self._clock or time.perf_counter()

        async def deliver(request: Request, answer: Reply | Failure) -> None:
            if isinstance(answer, Reply):
                # Requests overlap, so each is charged the time since the one before it; the sum is the wall time.
                now = time.perf_counter()
                answer, self._clock = replace(answer, seconds=now - (self._clock or now)), now
                if keep:
                    await keep(request.key, answer)
            answers[request.key] = answer

        async def see_through(group: RequestGroup) -> None:
            async with self._slots:
                while requests := unanswered(group, answers):
                    await self.engine.ask(group.name, requests, deliver)

        for outcome in await asyncio.gather(*map(see_through, groups), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome


def judge(kinds: Counter[str], answers: Answers) -> None:
    """Stops the work if most replies are unusable."""
    if kinds["valid"] >= kinds.total() / 2:
        return
    counts = ", ".join(f"{count:,} {name}" for name, count in kinds.most_common())
    detail = next((answer.detail for answer in answers.values() if isinstance(answer, Failure)), None)
    advice = f"One said: {detail}" if detail else "Try another model, or another augment.ballot or rerank.ballot."
    raise RecrayError(f"Most of the LLM's replies are unusable ({counts}). {advice}")
