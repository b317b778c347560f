"""What goes to an LLM and what comes back."""

from dataclasses import astuple, dataclass
from functools import cached_property
from typing import Protocol

from recray.base.seeds import digest

LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
MARKER = "Ranking:"
REASON_LENGTH = 300  # characters, where decoding can be constrained


@dataclass(frozen=True)
class Request:
    prompt: str
    form: str  # a ballot's name, or "text"
    letters: int
    max_tokens: int
    temperature: float = 0.0
    seed: int = 0
    vote: int = 0

    @property
    def messages(self) -> list[dict[str, str]]:
        return [{"role": "user", "content": self.prompt}]

    @cached_property
    def key(self) -> str:
        """With the model's name, this finds a stored reply. It is part of the stored format."""
        return digest(*astuple(self))


@dataclass(frozen=True)
class Reply:
    text: str
    logprobs: dict[str, float] | None = None  # of the first token's alternatives
    cut_off: bool = False
    prompt_tokens: int = 0
    cached_tokens: int = 0
    reply_tokens: int = 0
    seconds: float = 0.0  # this request's share of the time that its engine was busy


@dataclass(frozen=True)
class Failure:
    """No reply came. It is never stored, so the next run asks again."""

    kind: str
    detail: str


Answers = dict[str, Reply | Failure]


class RequestGroup(Protocol):
    """Requests that share a prefix, and so go to one replica."""

    @property
    def name(self) -> str: ...

    @property
    def requests(self) -> list[Request]:
        """All that it could ask."""

    def needed(self, answers: Answers) -> list[Request]:
        """The first requests: those that count, as far as the answers so far can tell."""


@dataclass(frozen=True)
class Batch:
    name: str
    requests: list[Request]

    def needed(self, answers: Answers) -> list[Request]:
        return self.requests


def unanswered(group: RequestGroup, answers: Answers) -> list[Request]:
    return [request for request in group.needed(answers) if request.key not in answers]
