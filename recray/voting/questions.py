"""What a poll asks: a choice between lettered candidates, or which line would come next in a list."""

from collections.abc import Iterable

import numpy as np

from recray.base.codec import record
from recray.base.seeds import rng_for
from recray.llm.messages import LETTERS

LIST_LENGTH = 10  # events of a history that one `likelihood` vote sees
BULLET = "-"  # the space after it goes with the title, as tokenisers have it
KEEP_CHANCE = 0.7  # of each event, in the samples of the votes after the first


@record
class Question:
    """A prompt about the user `name`: the text `before` the candidates' `lines`, and `after`. Their order is open."""

    name: str
    before: str
    lines: list[str]
    after: str

    def prompt(self, order: Iterable[int]) -> str:
        """With the candidates in this `order`, under letters."""
        listed = "\n".join(f"{letter}. {self.lines[at]}" for letter, at in zip(LETTERS, order, strict=False))
        return self.before + listed + self.after


@record
class ListQuestion:
    """A user's history as a plain list, which each candidate might continue.

    Attributes:
        name: The user's.
        heading: The text above the list.
        history: A line for each event, oldest first.
        lines: A line for each candidate; empty for one that has no text.
    """

    name: str
    heading: str
    history: list[str]
    lines: list[str]

    def sample(self, seed: int, vote: int) -> list[str]:
        """The lines that this `vote` sees: the newest for the first, and then the newest of a random part."""
        if vote == 0 or len(self.history) < 2:
            return self.history[-LIST_LENGTH:]
        draws = rng_for(seed, "history", self.name, vote).random(len(self.history))
        kept = np.flatnonzero((draws < KEEP_CHANCE) | (draws == draws.min()))
        return [self.history[at] for at in kept[-LIST_LENGTH:]]

    def prompt(self, events: list[str]) -> str:
        """The text that the candidates continue, with these lines for the `events`."""
        return self.heading + "".join(f"{BULLET} {line}\n" for line in events) + BULLET

    @property
    def options(self) -> tuple[str, ...]:
        """Each ends its line, so that a title does not pass for the start of a longer one."""
        return tuple(line and f" {line}\n" for line in self.lines)


AnyQuestion = Question | ListQuestion
