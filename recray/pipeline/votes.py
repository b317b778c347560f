"""From the retriever's shortlists to voted edges, and the edges that stand in for them in the controls."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from recray.base.codec import record
from recray.base.seeds import rng_for
from recray.cluster.data import spread
from recray.data.dataset import TRAIN
from recray.data.interactions import Interactions
from recray.evaluation.metrics import hits
from recray.evaluation.protocol import draw_negatives
from recray.evaluation.significance import paired
from recray.pipeline import fits
from recray.pipeline.job import Job
from recray.pipeline.llm import Llm
from recray.pipeline.profiles import extras_for
from recray.store import Ref
from recray.voting import diagnostics, tally
from recray.voting.poll import Poll, Question
from recray.voting.shortlists import Shortlists, make_shortlists, sparse_users, vote_question


@record
class Votes:
    users: np.ndarray
    winners: np.ndarray  # users x top; -1 where every ballot abstained
    report: dict[str, Any]


@dataclass(frozen=True)
class Gathered:
    """What a study has voted for. A trial's users are the first of those."""

    quantile: float
    users: int


def retriever_fit(job: Job, llm: Llm) -> fits.Fit:
    settings = job.config.retriever
    return fits.plan(job, "retriever", settings, TRAIN, extras=extras_for(job, llm, settings))


def shortlists(job: Job, llm: Llm, users: np.ndarray, size: int) -> Ref[Shortlists]:
    fit = retriever_fit(job, llm)

    def make() -> Shortlists:
        llm.release()
        fits.run_fits(job, [fit], "retriever")
        events, scorer = job.window(TRAIN).events, fit.entry.require().get().scorer
        parts = spread(job.cluster, lambda rows: make_shortlists(events, scorer, users[rows], size), len(users))
        return Shortlists(users, np.vstack([p.items for p in parts]), np.concatenate([p.neighbours for p in parts]))

    return job.store.stage("shortlists", [fit.entry, job.store.digest(users), size], make)


def questions(job: Job, llm: Llm, lists: Ref[Shortlists]) -> Ref[list[Question | None]]:
    """None for a user who has no choice to make."""
    settings, window, prompter = job.config.augment, job.window(TRAIN), llm.prompter("vote")

    def make() -> list[Question | None]:
        found = lists.get()
        return [
            vote_question(window, user, items, neighbour, settings, prompter)
            if items[settings.top :].max(initial=-1) >= 0
            else None
            for user, items, neighbour in zip(found.users, found.items, found.neighbours, strict=True)
        ]

    wording = settings.model_dump(include={"ballot", "few_shot", "candidate_categories", "history", "top"})
    key = lists, job.texts(TRAIN), wording, prompter.template, prompter.domain, llm.chosen.model, llm.chosen.context
    return job.store.stage("questions", key, make)


def gather(job: Job, llm: Llm, gathered: Gathered | None = None) -> Votes:
    settings, seed, events = job.config.augment, job.config.seed, job.window(TRAIN).events
    lists = shortlists(job, llm, sparse_users(events, (gathered or settings).quantile, seed), settings.candidates)
    asked = questions(job, llm, lists).get()[: len(sparse_users(events, settings.quantile, seed))]
    top = settings.top if settings.early_stop else None
    polls = [Poll(q, settings.ballot, seed, settings.votes, settings.temperature, top) for q in asked if q]
    polls, answers = llm.poll(polls[: gathered.users if gathered else llm.afford(polls)], "Voting")
    rows = np.flatnonzero([question is not None for question in asked])[: len(polls)]
    users, items = lists.get().users[rows], lists.get().items[rows]
    winners = np.full((len(polls), settings.top), -1)
    for row, poll in enumerate(polls):
        if len(ballots := poll.ballots(answers)):
            winners[row] = items[row, tally.verdict(ballots, seed, poll.name)[: settings.top]]
    report = {"users": len(polls), "ballot": settings.ballot} | diagnostics.cost(polls, answers)
    report |= diagnostics.reliability(polls, answers, settings.top)
    if len(polls):
        wanted = job.stop_on(TRAIN).get().matrix[users]
        voted, first = (hits(some[:, :1], wanted)[:, 0].astype(float) for some in (winners, items))
        rates = {"voted": voted.mean(), "retriever": first.mean(), "shortlist": hits(items, wanted).any(1).mean()}
        report["validation_hits"] = {name: float(rate) for name, rate in rates.items()} | paired(voted, first)
    return Votes(users, winners, report)


def as_edges(job: Job, users: np.ndarray, items: np.ndarray) -> Ref[Interactions] | None:
    rows, places = np.nonzero(items >= 0)
    edges = Interactions.of_pairs(users[rows], items[rows, places], *job.data.get().size(TRAIN))
    return job.store.put("edges", edges) if len(edges) else None


def control_edges(job: Job, llm: Llm, edges: Interactions, kind: str) -> Ref[Interactions] | None:
    """As many edges for the same users: the retriever's first choices, or unseen items at random."""
    events, seed, settings = job.window(TRAIN).events, job.config.seed, job.config.augment
    users, most = np.flatnonzero(edges.lengths), int(edges.lengths.max())
    if kind == "random":
        pool = rng_for(seed, "random edges").permutation(np.flatnonzero(events.popularity))
        items = draw_negatives(events.queries(users), np.full(len(users), -1), pool, most, seed)
    else:
        items = shortlists(job, llm, users, max(most, settings.top)).get().items
    return as_edges(job, users, np.where(np.arange(items.shape[1]) < edges.lengths[users, None], items, -1))
