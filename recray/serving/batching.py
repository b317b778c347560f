"""Gathers the requests that arrive while the replicas are busy, so that each replica takes many at a time."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

BATCH_LISTS = 128  # a batch takes no further request once it asks for this many lists
MAX_WAITING = 256  # requests
MAX_WAITING_LISTS = 4_000
DEADLINE = 30.0  # seconds: long enough for a lone replica to be started again


@dataclass(frozen=True)
class Call:
    """A checked request: the model's `method`, its `arguments`, and how many `lists` it asks for."""

    method: str
    arguments: dict[str, Any]
    lists: int = 1


@dataclass(frozen=True)
class Reply:
    """The HTTP `status` and JSON `body` for one call, and how many of its users got less than the full model."""

    status: int
    body: bytes
    popular_only: int = 0
    without_llm: int = 0


@dataclass(frozen=True)
class Replies:
    """A replica's `replies` to a batch, the `model` that gave them, and the `problem` with a newer one, if any."""

    replies: list[Reply] = field(default_factory=list)
    model: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None


Backend = Callable[[list[Call]], Awaitable[Replies]]


class Unavailable(Exception):
    """The request was not answered, and may be sent again."""


class Batcher:
    """Sends calls to `backend`, with at most `lanes` batches under way. A call never waits for others to come."""

    def __init__(self, backend: Backend, lanes: int) -> None:
        self._backend, self._free_lanes = backend, lanes
        self._waiting: deque[tuple[Call, asyncio.Future[Reply]]] = deque()
        self._waiting_lists = 0
        self._tasks: set[asyncio.Task[None]] = set()  # the loop itself holds tasks only weakly

    def __len__(self) -> int:
        return len(self._waiting)

    async def submit(self, call: Call) -> Reply:
        """The reply to `call`. Raises `Unavailable` at once if too many are waiting, or else at the deadline."""
        if len(self._waiting) >= MAX_WAITING or self._waiting_lists + call.lists > MAX_WAITING_LISTS:
            raise Unavailable("The server is overloaded.")
        reply: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._waiting.append((call, reply))
        self._waiting_lists += call.lists
        if self._free_lanes:
            self._free_lanes -= 1
            task = asyncio.create_task(self._drain())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        try:
            async with asyncio.timeout(DEADLINE):
                return await reply
        except TimeoutError:
            raise Unavailable(f"No replica answered within {DEADLINE:.0f} s.") from None

    async def _drain(self) -> None:
        try:
            while batch := self._take():
                await self._send(batch)
        finally:
            self._free_lanes += 1

    def _take(self) -> dict[asyncio.Future[Reply], Call]:
        batch, lists = {}, 0
        while self._waiting and lists < BATCH_LISTS:
            call, reply = self._waiting.popleft()
            self._waiting_lists -= call.lists
            if not reply.done():  # or else its deadline has passed
                batch[reply] = call
                lists += call.lists
        return batch

    async def _send(self, batch: dict[asyncio.Future[Reply], Call]) -> None:
        try:
            async with asyncio.timeout(DEADLINE):
                answered = await self._backend(list(batch.values()))
        except Exception as error:
            for future in batch:
                if not future.done():
                    future.set_exception(Unavailable(f"No replica answered ({type(error).__name__})."))
            return
        for future, reply in zip(batch, answered.replies, strict=True):
            if not future.done():
                future.set_result(reply)
