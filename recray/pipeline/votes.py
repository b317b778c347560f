"""From the retriever's shortlists to voted edges, and the edges that stand in for them in the controls."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from recray.base.seeds import rng_for
from recray.config import ControlEdges
from recray.data.interactions import Interactions
from recray.data.window import Window
from recray.evaluation.metrics import hits
from recray.evaluation.protocol import draw_negatives
from recray.evaluation.significance import paired
from recray.pipeline.auditions import AUDITION_POOL, hold_audition
from recray.pipeline.fits import train_missing, trained_model
from recray.pipeline.folds import Fold
from recray.pipeline.llm import Llm
from recray.pipeline.workspace import Workspace
from recray.store import Ref
from recray.training.fit import Fit
from recray.voting import diagnostics, tally
from recray.voting.audition import MAX_REQUESTS
from recray.voting.forms import ballots_on_offer
from recray.voting.poll import Poll
from recray.voting.prompts import has_text
from recray.voting.questions import AnyQuestion
from recray.voting.settings import AugmentSettings
from recray.voting.shortlists import Shortlists, make_shortlists, sparse_users, vote_question

USUAL_VOTES = 2  # for a user, with early stopping


@dataclass(frozen=True)
class Votes:
    """The `users` who were voted for, their `winners` (users x top; -1 if all abstained), and a `report`."""

    users: np.ndarray
    winners: np.ndarray
    report: dict[str, Any]


@dataclass(frozen=True)
class Gathered:
    """What a study has voted for: its widest `quantile`, how many `users`, and by which `ballot`, if by any."""

    quantile: float
    users: int
    ballot: str | None = None


def shortlists(space: Workspace, fold: Fold, retriever: Fit, users: np.ndarray, size: int) -> Ref[Shortlists]:
    """The `retriever`'s best `size` unseen items for each of `users`. It is trained first, if need be."""

    def make() -> Shortlists:
        train_missing(space, [retriever], "retriever")
        events, model = fold.window.events, trained_model(retriever)
        parts = space.compute.spread(lambda rows: make_shortlists(events, model, users[rows], size), len(users))
        return Shortlists(users, np.vstack([p.items for p in parts]), np.concatenate([p.neighbours for p in parts]))

    return space.store.stage("shortlists", [retriever.entry, space.store.digest(users), size], make)


def _questions(llm: Llm, fold: Fold, lists: Ref[Shortlists], settings: AugmentSettings) -> list[AnyQuestion | None]:
    """None for a user who has no choice to make."""
    prompter = llm.prompter("vote")

    def make() -> list[AnyQuestion | None]:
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


def vote_ballots(llm: Llm, window: Window, settings: AugmentSettings) -> list[str]:
    """The forms of ballot that the `llm` can cast about the items of a `window`, under these `settings`."""
    return ballots_on_offer(settings.ballot, llm.chosen, needs_prompt=bool(settings.template) or not has_text(window))


def _audition(space: Workspace, llm: Llm, fold: Fold, retriever: Fit, settings: AugmentSettings) -> str | None:
    """On the sparsest users whose shortlist holds a validation item: no ballot can be right about the others."""
    seed, window, later = retriever.seed, fold.window, fold.next_events.get()
    users = sparse_users(window.events, 1, seed)
    at_stake = len(sparse_users(window.events, settings.quantile, seed)) * min(settings.votes, USUAL_VOTES)
    users = users[later.lengths[users] > 0][:AUDITION_POOL]
    if not len(users):
        return hold_audition(llm, "votes", {settings.ballot: []}, np.zeros((0, settings.candidates), bool), at_stake)
    lists = shortlists(space, fold, retriever, users, settings.candidates).get()
    wanted = hits(lists.items, later.matrix[users]) > 0
    rows = np.flatnonzero(wanted.any(1) & (lists.items[:, 1:] >= 0).any(1))[:MAX_REQUESTS]
    rows = rng_for(seed, "audition").permutation(rows)

    def poll(row: int, form: str) -> Poll:
        worded = settings.model_copy(update={"ballot": form})
        question = vote_question(window, users[row], lists.items[row], lists.neighbours[row], worded, prompter)
        return Poll(question, form, seed, temperature=settings.temperature)

    prompter = llm.prompter("vote")
    polls = {form: [poll(row, form) for row in rows] for form in vote_ballots(llm, window, settings)}
    return hold_audition(llm, "votes", polls, wanted[rows], at_stake)


def _poll_users(
    space: Workspace, llm: Llm, fold: Fold, retriever: Fit, settings: AugmentSettings, gathered: Gathered | None
) -> Votes:
    seed, events = retriever.seed, fold.window.events
    listed_users = sparse_users(events, (gathered or settings).quantile, seed)
    lists = shortlists(space, fold, retriever, listed_users, settings.candidates)
    questions = _questions(llm, fold, lists, settings)[: len(sparse_users(events, settings.quantile, seed))]
    stop_at, usual = (settings.top, USUAL_VOTES) if settings.early_stop else (None, None)
    polls = [Poll(q, settings.ballot, seed, settings.votes, settings.temperature, stop_at) for q in questions if q]
    count = gathered.users if gathered else llm.afford("votes", polls, usual=usual)
    polls, answers = llm.poll(polls[:count], "Voting")

    rows = np.flatnonzero([question is not None for question in questions])[: len(polls)]
    users, items = lists.get().users[rows], lists.get().items[rows]
    winners = np.full((len(polls), settings.top), -1)
    for row, poll in enumerate(polls):
        if len(ballots := poll.ballots(answers)):
            winners[row] = items[row, tally.verdict(ballots, seed, poll.name)[: settings.top]]

    report = {"users": len(polls), "ballot": settings.ballot} | diagnostics.cost(polls, answers)
    report |= diagnostics.reliability(polls, answers, settings.top)
    if len(polls):
        report["validation_hits"] = _validation_hits(fold, users, items, winners)
    return Votes(users, winners, report)


def vote(
    space: Workspace, llm: Llm, fold: Fold, retriever: Fit, settings: AugmentSettings, gathered: Gathered | None = None
) -> Votes | None:
    """Has the LLM vote on the shortlists of the sparsest users. None if it fails its audition.

    Args:
        space: Where the work is done.
        llm: The voter.
        fold: The training events.
        retriever: Makes the shortlists. Its seed also orders the candidates.
        settings: The `augment` section.
        gathered: In a study's trial, what the study has voted for.
    """
    with space.clock("votes"):
        if gathered:
            ballot = gathered.ballot
        elif llm.holds_auditions:
            ballot = _audition(space, llm, fold, retriever, settings)
        else:
            ballot = vote_ballots(llm, fold.window, settings)[0]
        if ballot is None:
            return None
        return _poll_users(space, llm, fold, retriever, settings.model_copy(update={"ballot": ballot}), gathered)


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
