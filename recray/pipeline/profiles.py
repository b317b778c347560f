"""What the LLM-enhanced rivals train on: profiles and picks, from the training events only."""

from __future__ import annotations

from typing import Any

import numpy as np

from recray.base.errors import InputError
from recray.data.dataset import TRAIN
from recray.graph.models import model_class
from recray.graph.models.profiled import Profiles
from recray.graph.settings import ModelSettings
from recray.llm import hub
from recray.llm.messages import Batch, Reply, Request
from recray.models.item_item import fit_item_item
from recray.pipeline.job import Job
from recray.pipeline.llm import Llm
from recray.store import Ref
from recray.voting import diagnostics
from recray.voting.poll import Poll
from recray.voting.prompts import describe
from recray.voting.shortlists import history_lines, make_shortlists, sparse_users, vote_question

GROUP, HISTORY = 16, 10
TEXT_NEEDS = ("profiles", "factors", "triples")


def _encoder(name: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise InputError('This model reads profiles. In recray\'s folder, run: pip install ".[profiles]"') from None
    return hub.load(SentenceTransformer, name, "profiles.encoder", device="cpu")


def _users(job: Job) -> np.ndarray:
    return sparse_users(job.window(TRAIN).events, 1, job.config.seed)[: job.config.profiles.limit]


def _profiles(job: Job, llm: Llm, with_factors: bool) -> Profiles:
    """With `profiles.limit`, only the sparsest users and the most popular items get one."""
    settings, window, prompter = job.config.profiles, job.window(TRAIN), llm.prompter("profile")
    events, encoder = window.events, _encoder(settings.encoder)
    items = np.argsort(-events.popularity, kind="stable")[: np.count_nonzero(events.popularity)][: settings.limit]
    nodes = np.concatenate([_users(job), items + events.n_users])

    def request(node: int) -> Request:
        def content(count: int, width: int) -> dict[str, Any]:
            values: dict[str, Any] = {"factors": settings.factors if with_factors else [], "item": None}
            if node >= events.n_users:
                return values | {"item": describe(window, node - events.n_users, width)}
            start, end = events.indptr[node : node + 2]
            return values | {"history": history_lines(window, events, start, end, count, width)}

        return Request(prompter.question("", HISTORY, settings.tokens, content).before, "text", 0, settings.tokens)

    requests = [request(node) for node in nodes]
    distinct = list(dict.fromkeys(requests))
    batches = [Batch(str(first), distinct[first : first + GROUP]) for first in range(0, len(distinct), GROUP)]
    batches = batches[: llm.afford(batches)]
    answers = llm.ask(batches, "Writing profiles")
    llm.spent.append(diagnostics.cost(batches, answers))
    texts = {
        n: reply.text for n, r in zip(nodes, requests, strict=True) if isinstance(reply := answers.get(r.key), Reply)
    }
    if not texts:
        raise InputError("The LLM budget covers no profile. Raise llm.max_requests or llm.max_tokens.")

    def embed() -> np.ndarray:
        return np.asarray(encoder.encode(list(texts.values()), normalize_embeddings=True, show_progress_bar=False))

    embedded = job.store.stage("embedded", [settings.encoder, list(texts.values())], embed).get()
    vectors = np.zeros((events.n_users + events.n_items, embedded.shape[1]), np.float32)
    vectors[list(texts)] = embedded
    return Profiles(vectors[: events.n_users], vectors[events.n_users :])


def _triples(job: Job, llm: Llm) -> np.ndarray:
    """LLMRec's rows of user, liked item and disliked item: the first and last of one ballot on EASE's shortlist."""
    settings, window = job.config.augment.model_copy(update={"few_shot": False}), job.window(TRAIN)
    lists = make_shortlists(window.events, fit_item_item(window.events), _users(job), settings.candidates)
    rows = [
        (user, items) for user, items in zip(lists.users, lists.items, strict=True) if items[1:].max(initial=-1) >= 0
    ]
    prompter = llm.prompter("vote")
    polls = [
        Poll(vote_question(window, *row, -1, settings, prompter), settings.ballot, job.config.seed) for row in rows
    ]
    polls, answers = llm.poll(polls[: llm.afford(polls)], "Picking triples")
    llm.spent.append(diagnostics.cost(polls, answers))
    picks = [(row, poll.strengths(0, answers)) for row, poll in zip(rows, polls, strict=False)]
    triples = [(user, items[s.argmax()], items[s.argmin()]) for (user, items), s in picks if s is not None]
    return np.array(triples, int).reshape(-1, 3)


def extras_for(job: Job, llm: Llm, settings: ModelSettings) -> dict[str, Ref[Any]]:
    def make(need: str) -> Ref[Any]:
        with job.clock("profiles"):
            return job.store.put(
                need, _triples(job, llm) if need == "triples" else _profiles(job, llm, need == "factors")
            )

    needs = [need for need in model_class(settings).needs if need in TEXT_NEEDS]
    return {need: job.once(need, lambda need=need: make(need)) for need in needs}  # type: ignore[misc]
