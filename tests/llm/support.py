"""Polls about four books, and the calls that ask them."""

import asyncio

from recray.llm.choice import Choice, endpoint_of
from recray.llm.engine import Runner
from recray.llm.settings import LlmSettings
from recray.voting.ballots import FORMS
from recray.voting.poll import Poll
from recray.voting.questions import ListQuestion, Question

BOOKS = ["Dune", "Emma", "Dracula", "The Hobbit"]
LIKED = ["Foundation", "Hyperion", "Solaris"]


def poll(form="token", name="u", votes=2):
    if form == "likelihood":
        return Poll(ListQuestion(name, f"Books that {name} has read:\n", LIKED, BOOKS), form, 0, votes)
    before = f"Reader {name} liked {', '.join(LIKED)}. Which book is next? {FORMS[form].instruction}\n\n"
    return Poll(Question(name, before, BOOKS, ""), form, 0, votes, 0.8)


def ask(engine, groups):
    asyncio.run(Runner(engine).run(groups, answers := {}))
    return [answers[request.key] for group in groups for request in group.requests]


def served(*urls, **settings):
    own = LlmSettings(url=list(urls), **settings)
    return Choice.served(own, **endpoint_of(own).describe())
