"""Templates filled with users' text, and trimmed to the model's context."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib import resources
from typing import Any

import jinja2
import numpy as np
from jinja2.sandbox import ImmutableSandboxedEnvironment

from recray.base.errors import InputError
from recray.base.files import Location
from recray.data.window import CATEGORY_SEPARATOR, Window
from recray.llm.messages import MARKER
from recray.voting.ballots import SCORED_TOKENS
from recray.voting.questions import LIST_LENGTH, ListQuestion, Question

Fits = Callable[[str, int], bool]  # whether a prompt leaves room for a reply of this many tokens
TITLE_WIDTH, MIN_WIDTH, MAX_CATEGORIES = 120, 12, 4
LIST_WIDTH = 80  # of a line in a list; a candidate's scored tokens end sooner
LIST_POOL = 2 * LIST_LENGTH  # the newest events, of which the votes see samples
_SLOT = "\x00"  # where the candidates go; `plain` keeps it out of users' text
_DISARMED = str.maketrans({"<": "(", ">": ")", "[": "(", "]": ")", '"': "'"})


def plain(text: str, width: int = TITLE_WIDTH) -> str:
    """Text that stays on its line and inside its quotes, and that no tokeniser takes for a control token."""
    text = " ".join(unicodedata.normalize("NFKC", text[: 4 * width]).split()).translate(_DISARMED)
    text = text if text.isprintable() else "".join(filter(str.isprintable, text))
    return re.sub(rf"(?i)({MARKER[:-1]})\s*:", r"\1", text)[:width]


def describe(window: Window, item: int, width: int = TITLE_WIDTH, categories: bool = True) -> str:
    """An item with no title shows its id, and its categories in any case."""
    title = plain(window.titles[item] or window.item_ids[item], width)
    kinds = plain(", ".join(window.categories[item].split(CATEGORY_SEPARATOR)[:MAX_CATEGORIES]), width // 2)
    return f'"{title}" {kinds if categories or not window.titles[item] else ""}'.rstrip()


def has_text(window: Window) -> bool:
    """Whether any item of the `window` has a title or a category."""
    return any(window.titles) or any(window.categories)


def list_line(window: Window, item: int, width: int = LIST_WIDTH) -> str:
    """An `item` of the `window` as a line of a list: its title, else its categories, else nothing."""
    return plain(window.titles[item] or window.categories[item].replace(CATEGORY_SEPARATOR, ", "), width).rstrip()


def template_text(name: str, own: str | None = None) -> str:
    """The built-in template called `name`, or the text of the user's `own` file."""
    if own is None:
        return (resources.files(__package__) / "templates" / f"{name}.jinja").read_text()
    try:
        return Location.of(own).read().decode("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"Can't read the template {own}: {error}") from None


@dataclass(frozen=True)
class Prompter:
    """Fills in a `template` about items of this `domain`, such as "books", until the prompt `fits`."""

    template: str
    domain: str
    fits: Fits

    @cached_property
    def _compiled(self) -> jinja2.Template:
        environment = ImmutableSandboxedEnvironment(
            undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        return environment.from_string(self.template)

    def render(self, **values: Any) -> str:
        """The template with these `values`, and a mark where the candidates go."""
        try:
            return self._compiled.render(domain=self.domain, candidates=_SLOT, **values)
        except jinja2.TemplateError as error:
            raise InputError(f"The prompt template can't be filled in: {error}") from None

    def question(
        self, name: str, history: int, reply_tokens: int, content: Callable[[int, int], dict[str, Any]]
    ) -> Question:
        """A question with lettered candidates that fits the context.

        The oldest events go first; once few are left, titles are cut as well. A prompt that still does not
        fit is sent, and fails alone.

        Args:
            name: The user's.
            history: The most events to show.
            reply_tokens: The room to leave.
            content: For a number of events and a width of titles: the template's values and the candidates' `lines`.
        """
        width = TITLE_WIDTH
        while True:
            values = content(history, width)
            lines = values.pop("lines", [])
            before, slot, after = self.render(**values).partition(_SLOT)
            if bool(slot) != bool(lines) or _SLOT in after:
                raise InputError("The prompt template must hold {{ candidates }} exactly once.")
            question = Question(name, before, lines, after)
            # The margin covers other orders of the candidates, which may split into tokens differently.
            if self.fits(question.prompt(range(len(lines))), reply_tokens + 8) or (history, width) == (1, MIN_WIDTH):
                return question
            if history <= 4:
                width = max(width * 2 // 3, MIN_WIDTH)
            history = max(history * 3 // 4, 1)

    def list_question(self, name: str, window: Window, history: np.ndarray, candidates: np.ndarray) -> ListQuestion:
        """A question for the `likelihood` ballot, which has no template. The oldest events go until it fits.

        Args:
            name: The user's.
            window: For the items' text.
            history: The user's items, oldest first.
            candidates: The items to score. If hardly any has text, all items go by their ids.
        """
        history = history[-LIST_POOL:]
        lines, events = ([list_line(window, item) for item in items] for items in (candidates, history))
        if sum(map(bool, lines)) < 2:
            lines, events = ([plain(window.item_ids[item]) for item in items] for items in (candidates, history))
        events = [line for line in events if line]
        heading = f"{self.domain[:1].upper()}{self.domain[1:]} that one person picked, in order:\n"
        while True:
            question = ListQuestion(name, heading, events, lines)
            longest = sorted(events, key=len)[-LIST_LENGTH:]
            if len(events) <= 1 or self.fits(question.prompt(longest), SCORED_TOKENS):
                return question
            events = events[len(events) // 4 + 1 :]
