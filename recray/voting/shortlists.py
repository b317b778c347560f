"""Who is voted for, on which candidates, and with what prompt."""

from typing import Any

import numpy as np

from recray.base.codec import record
from recray.base.seeds import mix, seed_for
from recray.data.interactions import Interactions
from recray.data.window import Window
from recray.llm.messages import LIKELIHOOD
from recray.models.nearest import nearest, unit
from recray.models.scorer import Rules, Scorer, VectorScorer
from recray.voting.ballots import FORMS
from recray.voting.prompts import Prompter, describe
from recray.voting.questions import ListQuestion, Question
from recray.voting.settings import AugmentSettings

EXAMPLE_PICKS = 3
EXAMPLE_POOL = 50_000  # users among whom the most similar one is sought


@record
class Shortlists:
    """The candidates that some users' votes choose from."""

    users: np.ndarray
    items: np.ndarray  # users x candidates, the retriever's best first; -1 where it ran out
    neighbours: np.ndarray  # the most similar other user, or -1


def sparse_users(events: Interactions, quantile: float, seed: int) -> np.ndarray:
    """Users at or below the degree quantile, sparsest first, so that a wider quantile extends a narrower one."""
    degrees = np.diff(events.matrix.indptr)
    lots = mix(np.arange(len(degrees), dtype=np.uint64) + np.uint64(seed_for(seed, "voters")))
    count = np.count_nonzero(degrees <= np.quantile(degrees, quantile))
    return np.lexsort((lots, degrees))[:count]


def make_shortlists(events: Interactions, retriever: Scorer, users: np.ndarray, candidates: int) -> Shortlists:
    """So many `candidates` for each of the `users`: the `retriever`'s best that are not among their `events`."""
    queries, neighbours = events.queries(users), np.full(len(users), -1)
    pool = np.flatnonzero(events.lengths > EXAMPLE_PICKS)
    pool = pool[:: len(pool) // EXAMPLE_POOL + 1]
    if isinstance(retriever, VectorScorer) and len(pool):
        own, others = (unit(retriever.query_vectors(events.queries(some))) for some in (users, pool))
        place = np.searchsorted(pool, users).clip(max=len(pool) - 1)
        found = nearest(own, others, 1, np.where(pool[place] == users, place, -1))[:, 0]
        neighbours = np.where(found >= 0, pool[found], -1)
    return Shortlists(users, retriever.top(queries, candidates, Rules.unseen(queries)).items, neighbours)


def history_lines(window: Window, events: Interactions, start: int, end: int, count: int, width: int) -> list[str]:
    """The newest `count` of the events from `start` to `end`, oldest first."""
    return [
        describe(window, events.items[at], width)
        + ("" if np.isnan(rating := events.ratings[at]) else f", rated {rating:g}")
        for at in range(max(start, end - count), end)
    ]


def _example(window: Window, user: int, count: int, width: int) -> dict[str, list[str]]:
    start, end = window.events.indptr[user : user + 2]
    picks = np.arange(end - EXAMPLE_PICKS, end)
    ranked = picks[np.argsort(-window.events.ratings[picks], kind="stable")]
    return {
        "history": history_lines(window, window.events, start, picks[0], count, width),
        "ranked": [describe(window, item, width) for item in window.events.items[ranked]],
    }


def vote_question(
    window: Window, user: int, items: np.ndarray, neighbour: int, settings: AugmentSettings, prompter: Prompter
) -> Question | ListQuestion:
    """What one user's votes ask, in the form of `settings.ballot`.

    Args:
        window: The events and text that the prompt may show.
        user: The user's number.
        items: Their shortlist, with -1 where it ran out.
        neighbour: The user whose events are the example, or -1.
        settings: The wording.
        prompter: Fills in the template.
    """
    form = FORMS[settings.ballot]
    start, end = window.events.indptr[user : user + 2]
    if settings.ballot == LIKELIHOOD:
        history = window.events.items[start:end][-settings.history :]
        return prompter.list_question(window.user_ids[user], window, history, items[items >= 0])

    def content(count: int, width: int) -> dict[str, Any]:
        with_example = settings.few_shot and neighbour >= 0 and count >= min(3, settings.history)
        return {
            "history": history_lines(window, window.events, start, end, count, width),
            "example": _example(window, neighbour, -(-count // 3), width) if with_example else None,
            "instruction": form.instruction,
            "lines": [describe(window, item, width, settings.candidate_categories) for item in items[items >= 0]],
        }

    return prompter.question(window.user_ids[user], settings.history, form.max_tokens(len(items)), content)
