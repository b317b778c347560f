"""What goes to an LLM and what comes back."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from recray.base.seeds import digest

LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
MARKER = "Ranking:"
REASON_LENGTH = 300  # characters, where decoding can be constrained
LIKELIHOOD = "likelihood"  # the form in which the model writes nothing, and scores given text


@dataclass(frozen=True)
class Request:
    """One question to a model.

    Attributes:
        prompt: A user's message; for `likelihood`, plain text that no chat template wraps.
        form: A ballot's name, or "text".
        letters: How many candidates there are.
        max_tokens: The most to write; for `likelihood`, how many tokens of each option are scored.
        temperature: 0 takes the likeliest token.
        seed: For the sampling.
        vote: Tells apart requests that are otherwise the same.
        options: For `likelihood`, the texts that might follow the prompt. An empty one gets no score.
    """

    prompt: str
    form: str
    letters: int
    max_tokens: int
    temperature: float = 0.0
    seed: int = 0
    vote: int = 0
    options: tuple[str, ...] = ()

    @property
    def messages(self) -> list[dict[str, str]]:
        """The prompt as a chat."""
        return [{"role": "user", "content": self.prompt}]

    @cached_property
    def key(self) -> str:
        """With the model's name, this finds a stored reply. It is part of the stored format."""
        sampling = self.max_tokens, self.temperature, self.seed, self.vote
        return digest(self.prompt, self.form, self.letters, *sampling, *self.options)


@dataclass(frozen=True)
class Reply:
    """What a model answered, as it is stored.

    Attributes:
        text: What it wrote.
        logprobs: Of the first token's alternatives; for `likelihood`, of each option, under the option's letter.
        cut_off: Whether it ran into `max_tokens`.
        prompt_tokens: Read, those from a prefix cache included.
        cached_tokens: Served from a prefix cache.
        reply_tokens: Written.
        seconds: This request's share of the time that its engine was busy.
    """

    text: str
    logprobs: dict[str, float] | None = None
    cut_off: bool = False
    prompt_tokens: int = 0
    cached_tokens: int = 0
    reply_tokens: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class Failure:
    """No reply came, for a `kind` of reason that `detail` spells out. Never stored, so the next run asks again."""

    kind: str
    detail: str


Answers = dict[str, Reply | Failure]  # by the requests' keys


class RequestGroup(Protocol):
    """Requests that go to one replica, since they share a prefix or since each depends on the answers before it."""

    @property
    def name(self) -> str:
        """Decides the replica."""

    @property
    def requests(self) -> list[Request]:
        """All that it could ask."""

    def needed(self, answers: Answers) -> list[Request]:
        """The requests that count, as far as the `answers` so far can tell."""


@dataclass(frozen=True)
class Batch:
    """A group called `name`, all of whose `requests` are needed."""

    name: str
    requests: list[Request]

    def needed(self, answers: Answers) -> list[Request]:
        """All of them, whatever the `answers`."""
        return self.requests


def unanswered(group: RequestGroup, answers: Answers) -> list[Request]:
    """The requests that `group` needs and `answers` lacks, each once."""
    return list({request.key: request for request in group.needed(answers) if request.key not in answers}.values())
