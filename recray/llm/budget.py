"""What requests cost, and how a run's caps are shared between its stages.

Costs are worked out from the requests' text, never from a clock or from what is stored. So a second run, or a run that
is resumed, covers the same users.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from recray.llm.choice import BYTES_PER_TOKEN, CHAT_TOKENS, Choice, Hardware
from recray.llm.messages import LIKELIHOOD, Request, RequestGroup

CPU_SECONDS = 600  # the cap on a CPU, if nothing else is set
TYPICAL_BYTES = 3.2  # to a token
DECODE_COST = 6  # prompt tokens that take as long as one written token
TYPICAL_REPLY = 100  # tokens, at most


@dataclass(frozen=True)
class Cost:
    """So many `requests`, at most so many `tokens`, and about so many `seconds`."""

    requests: float = 0
    tokens: float = 0
    seconds: float = 0

    def __add__(self, other: Cost) -> Cost:
        return Cost(self.requests + other.requests, self.tokens + other.tokens, self.seconds + other.seconds)

    def __sub__(self, other: Cost) -> Cost:
        return self + other * -1

    def __mul__(self, factor: float) -> Cost:
        return Cost(self.requests * factor, self.tokens * factor, self.seconds * factor)

    def over(self, room: Cost) -> str | None:
        """The name of a cap of which this takes more than the `room`, if there is one."""
        exceeded = {
            "llm.max_requests": self.requests > room.requests,
            "llm.max_tokens": self.tokens > room.tokens,
            f"the cap of {CPU_SECONDS // 60} minutes on a CPU": self.seconds > room.seconds,
        }
        return next((name for name, is_over in exceeded.items() if is_over), None)


UNLIMITED = Cost(math.inf, math.inf, math.inf)


@dataclass(frozen=True)
class Limits:
    """A run's caps, and its prices.

    Attributes:
        total: For all the stages together.
        stages: Those that will ask, in their order.
        rate: Prompt tokens a second.
        rereads: Whether the engine reads a `likelihood` prompt again for each option, as vLLM does.
    """

    total: Cost = UNLIMITED
    stages: tuple[str, ...] = ()
    rate: float = math.inf
    rereads: bool = False

    @staticmethod
    def of(choice: Choice, hardware: Hardware, stages: Sequence[str]) -> Limits:
        """For the `stages` of a run whose LLM is `choice`, on this `hardware`."""
        settings = choice.settings
        requests, tokens = (math.inf if cap is None else cap for cap in (settings.max_requests, settings.max_tokens))
        nothing_set = settings.audition and requests == tokens == math.inf
        on_cpu = choice.engine != "server" and not hardware.gpus
        total = Cost(requests, tokens, CPU_SECONDS if nothing_set and on_cpu else math.inf)
        return Limits(total, tuple(stages), choice.tokens_per_second(hardware), rereads=choice.vllm)

    def _tokens(self, request: Request, bytes_per_token: float) -> float:
        """That are read."""
        prompt = len(request.prompt.encode()) / bytes_per_token
        if request.form != LIKELIHOOD:
            return prompt + CHAT_TOKENS
        options = [min(len(option.encode()) / bytes_per_token + 1, request.max_tokens) for option in request.options]
        return prompt * (len(options) if self.rereads else 1) + sum(options)

    def price(self, requests: Iterable[Request]) -> Cost:
        """Of one group's `requests`. A prefix that they share is charged for each, but takes its time once."""
        total, previous = Cost(), ""
        for request in dict.fromkeys(requests):
            written = shared = 0
            if request.form != LIKELIHOOD:
                written = request.max_tokens
                shared = len(os.path.commonprefix([previous, request.prompt]))  # noqa: RUF071 (text, not paths)
            computed = self._tokens(request, TYPICAL_BYTES) - shared / TYPICAL_BYTES
            seconds = (computed + DECODE_COST * min(written, TYPICAL_REPLY)) / self.rate
            total += Cost(1, self._tokens(request, BYTES_PER_TOKEN) + written, seconds)
            previous = request.prompt
        return total

    def reserve(self, group: RequestGroup, usual: int | None = None) -> Cost:
        """The most requests and tokens that a `group` can take, and the time of its first, `usual`, requests."""
        most = self.price(group.requests)
        return most if usual is None else Cost(most.requests, most.tokens, self.price(group.requests[:usual]).seconds)


class Budget:
    """What is left of a run's `limits`. A stage gets an equal share of what the earlier ones have not used."""

    def __init__(self, limits: Limits) -> None:
        self.limits, self.spent = limits, Cost()
        self._ceilings: dict[str, Cost] = {}
        self._paid: set[str] = set()

    def room(self, stage: str) -> Cost:
        """What the `stage` may still spend."""
        if stage not in self._ceilings:
            stages = self.limits.stages
            to_come = len(stages) - stages.index(stage) if stage in stages else 1
            self._ceilings[stage] = self.spent + (self.limits.total - self.spent) * (1 / to_come)
        return self._ceilings[stage] - self.spent

    def fit(self, groups: Sequence[RequestGroup], room: Cost, usual: int | None = None) -> tuple[int, str | None]:
        """How many of the first `groups` fit in the `room`, and the cap that stops the next. See `Limits.reserve`."""
        total = Cost()
        for count, group in enumerate(groups if room != UNLIMITED else ()):
            paid_for = all(request.key in self._paid for request in group.requests)
            total += Cost() if paid_for else self.limits.reserve(group, usual)
            if cap := total.over(room):
                return count, cap
        return len(groups), None

    def spend(self, requests: Sequence[Request]) -> None:
        """Counts the `requests` that one group needed, whether this run or an earlier one asked them."""
        self.spent += self.limits.price(request for request in requests if request.key not in self._paid)
        self._paid |= {request.key for request in requests}
