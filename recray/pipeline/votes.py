"""From the retriever's shortlists to voted edges, and the edges that stand in for them in the controls."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from recray.base.seeds import rng_for
from recray.config import ControlEdges
from recray.data.interactions import Interactions
from recray.evaluation.metrics import hits
from recray.evaluation.protocol import draw_negatives
from recray.evaluation.significance import paired
from recray.pipeline.fits import train_missing, trained_model
from recray.pipeline.folds import Fold
from recray.pipeline.llm import Llm
from recray.pipeline.workspace import Workspace
from recray.store import Ref
from recray.training.fit import Fit
from recray.voting import diagnostics, tally
from recray.voting.poll import Poll, Question
from recray.voting.settings import AugmentSettings
from recray.voting.shortlists import Shortlists, make_shortlists, sparse_users, vote_question


@dataclass(frozen=True)
class Votes:
    """The `users` who were voted for, their `winners` (users x top; -1 if all abstained), and a `report`."""

    users: np.ndarray
    winners: np.ndarray
    report: dict[str, Any]


@dataclass(frozen=True)
class Gathered:
    """What a study has voted for: its widest `quantile`, and how many `users`. A trial's are the first of those."""

    quantile: float
    users: int


def shortlists(space: Workspace, fold: Fold, retriever: Fit, users: np.ndarray, size: int) -> Ref[Shortlists]:
    """The `retriever`'s best `size` unseen items for each of `users`. It is trained first, if need be."""

    def make() -> Shortlists:
        train_missing(space, [retriever], "retriever")
        events, model = fold.window.events, trained_model(retriever)
        parts = space.compute.spread(lambda rows: make_shortlists(events, model, users[rows], size), len(users))
        return Shortlists(users, np.vstack([p.items for p in parts]), np.concatenate([p.neighbours for p in parts]))

    return space.store.stage("shortlists", [retriever.entry, space.store.digest(users), size], make)


def _questions(llm: Llm, fold: Fold, lists: Ref[Shortlists], settings: AugmentSettings) -> list[Question | None]:
    """None for a user who has no choice to make."""
    prompter = llm.prompter("vote")

    def make() -> list[Question | None]:
        found, questions = lists.get(), []
        for user, items, neighbour in zip(found.users, found.items, found.neighbours, strict=True):
            has_choice = items[settings.top :].max(initial=-1) >= 0
            questions.append(
                vote_question(fold.window, user, items, neighbour, settings, prompter) if has_choice else None
            )
        return questions

    wording = settings.model_dump(include={"ballot", "few_shot", "candidate_categories", "history", "top"})
    key = lists, fold.key, wording, prompter.template, prompter.domain, llm.chosen.model, llm.chosen.context
    return fold.store.stage("questions", key, make).get()


def _validation_hits(fold: Fold, users: np.ndarray, items: np.ndarray, winners: np.ndarray) -> dict[str, Any]:
    wanted = fold.next_events.get().matrix[users]
    voted, first = (hits(some[:, :1], wanted)[:, 0].astype(float) for some in (winners, items))
    rates = {"voted": voted.mean(), "retriever": first.mean(), "shortlist": hits(items, wanted).any(1).mean()}
    return {name: float(rate) for name, rate in rates.items()} | paired(voted, first)


def vote(
    space: Workspace, llm: Llm, fold: Fold, retriever: Fit, settings: AugmentSettings, gathered: Gathered | None = None
) -> Votes:
    """Has the LLM vote on the shortlists of the sparsest users.

    Args:
        space: Where the work is done.
        llm: The voter.
        fold: The training events.
        retriever: Makes the shortlists. Its seed also orders the candidates.
        settings: The `augment` section.
        gathered: In a study's trial, what the study has voted for.
    """
    seed, events = retriever.seed, fold.window.events
    with space.clock("votes"):
        listed_users = sparse_users(events, (gathered or settings).quantile, seed)
        lists = shortlists(space, fold, retriever, listed_users, settings.candidates)
        questions = _questions(llm, fold, lists, settings)[: len(sparse_users(events, settings.quantile, seed))]
        stop_at = settings.top if settings.early_stop else None
        polls = [Poll(q, settings.ballot, seed, settings.votes, settings.temperature, stop_at) for q in questions if q]
        polls, answers = llm.poll(polls[: gathered.users if gathered else llm.afford(polls)], "Voting")

        rows = np.flatnonzero([question is not None for question in questions])[: len(polls)]
        users, items = lists.get().users[rows], lists.get().items[rows]
        winners = np.full((len(polls), settings.top), -1)
        for row, poll in enumerate(polls):
            if len(ballots := poll.ballots(answers)):
                winners[row] = items[row, tally.verdict(ballots, seed, poll.name)[: settings.top]]

        report = {"users": len(polls), "ballot": settings.ballot} | llm.charge(polls, answers)
        report |= diagnostics.reliability(polls, answers, settings.top)
        if len(polls):
            report["validation_hits"] = _validation_hits(fold, users, items, winners)
    return Votes(users, winners, report)


def as_edges(fold: Fold, users: np.ndarray, items: np.ndarray) -> Ref[Interactions] | None:
    """Edges from each of `users` to its row of `items`, in which -1 is no item. None if there are none."""
    rows, places = np.nonzero(items >= 0)
    events = fold.window.events
    edges = Interactions.of_pairs(users[rows], items[rows, places], events.n_users, events.n_items)
    return fold.store.put("edges", edges) if len(edges) else None


def control_edges(
    space: Workspace, fold: Fold, retriever: Fit, edges: Interactions, kind: ControlEdges
) -> Ref[Interactions] | None:
    """No edges, or as many for the same users as `edges` has: the `retriever`'s first choices, or random ones."""
    if kind == ControlEdges.NONE:
        return None
    events = fold.window.events
    users, most = np.flatnonzero(edges.lengths), int(edges.lengths.max())
    if kind == ControlEdges.RANDOM:
        pool = rng_for(retriever.seed, "random edges").permutation(np.flatnonzero(events.popularity))
        items = draw_negatives(events.queries(users), np.full(len(users), -1), pool, most)
    else:
        items = shortlists(space, fold, retriever, users, most).get().items
    wanted = np.arange(items.shape[1]) < edges.lengths[users, None]
    return as_edges(fold, users, np.where(wanted, items, -1))
