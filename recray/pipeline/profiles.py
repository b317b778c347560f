"""What the LLM-enhanced rivals train on: profiles and picks, from the training events only."""

from __future__ import annotations

from typing import Any

import numpy as np

from recray.base.errors import InputError
from recray.data.window import Window
from recray.graph.models.profiled import Profiles
from recray.llm import hub
from recray.llm.messages import Batch, Reply, Request
from recray.models.item_item import fit_item_item
from recray.pipeline.folds import Fold
from recray.pipeline.llm import Llm
from recray.pipeline.votes import vote_ballots
from recray.pipeline.workspace import Workspace
from recray.store import Ref
from recray.voting.ballots import after_thinking
from recray.voting.poll import Poll
from recray.voting.prompts import describe
from recray.voting.settings import AugmentSettings, ProfileSettings
from recray.voting.shortlists import history_lines, make_shortlists, sparse_users, vote_question

GROUP, HISTORY = 16, 10
LEAST_VOCABULARY = 100  # a tokeniser that was built without its files has its special tokens only
ENCODER_FILES = [["modules.json", *files] for files in hub.TOKENISER]


def _encoder(name: str) -> Any:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise InputError('This model reads profiles. In recray\'s folder, run: pip install ".[profiles]"') from None
    return hub.load(
        SentenceTransformer,
        name,
        "profiles.encoder",
        part=ENCODER_FILES,
        required=False,  # it also takes plain transformers models, and names without their owner
        is_whole=lambda encoder: len(encoder.tokenizer.get_vocab()) > LEAST_VOCABULARY,
        trust_remote_code=False,
        device="cpu",
    )


def _profiles(llm: Llm, fold: Fold, users: np.ndarray, settings: ProfileSettings, with_factors: bool) -> Profiles:
    """With `profiles.limit`, only the sparsest users and the most popular items get one."""
    window, prompter = fold.window, llm.prompter("profile")
    events, encoder = window.events, _encoder(settings.encoder)
    items = np.argsort(-events.popularity, kind="stable")[: np.count_nonzero(events.popularity)][: settings.limit]
    nodes = np.concatenate([users, items + events.n_users])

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
    batches = batches[: llm.afford("factors" if with_factors else "profiles", batches)]
    answers = llm.ask(batches, "Writing profiles")
    asked = {request.key for batch in batches for request in batch.requests}
    texts = {}
    for node, own in zip(nodes, requests, strict=True):
        if own.key in asked and isinstance(reply := answers[own.key], Reply) and (text := after_thinking(reply.text)):
            texts[node] = text
    if not texts:
        raise InputError("The LLM budget covers no profile. Raise llm.max_requests or llm.max_tokens.")

    def embed() -> np.ndarray:
        return np.asarray(encoder.encode(list(texts.values()), normalize_embeddings=True, show_progress_bar=False))

    embedded = fold.store.stage("embedded", [settings.encoder, list(texts.values())], embed).get()
    vectors = np.zeros((events.n_users + events.n_items, embedded.shape[1]), np.float32)
    vectors[list(texts)] = embedded
    return Profiles(vectors[: events.n_users], vectors[events.n_users :])


def _triples(llm: Llm, window: Window, users: np.ndarray, voting: AugmentSettings, seed: int) -> np.ndarray:
    """LLMRec's rows of user, liked item and disliked item: the first and last of one ballot on EASE's shortlist."""
    settings = voting.model_copy(update={"few_shot": False, "ballot": vote_ballots(llm, window, voting)[0]})
    lists = make_shortlists(window.events, fit_item_item(window.events), users, settings.candidates)
    rows = [
        (user, items) for user, items in zip(lists.users, lists.items, strict=True) if items[1:].max(initial=-1) >= 0
    ]
    prompter = llm.prompter("vote")
    polls = [Poll(vote_question(window, *row, -1, settings, prompter), settings.ballot, seed) for row in rows]
    polls, answers = llm.poll(polls[: llm.afford("triples", polls)], "Picking triples")
    picks = [(row, poll.strengths(0, answers)) for row, poll in zip(rows, polls, strict=False)]
    triples = [(user, items[s.argmax()], items[s.argmin()]) for (user, items), s in picks if s is not None]
    return np.array(triples, int).reshape(-1, 3)


def make_llm_input(
    space: Workspace, llm: Llm, fold: Fold, need: str, settings: ProfileSettings, voting: AugmentSettings, seed: int
) -> Ref[Any]:
    """One of the things that a model may need from the LLM.

    Args:
        space: Where the work is done.
        llm: Writes or picks it.
        fold: The training events.
        need: `profiles`, `factors` or `triples`.
        settings: The `profiles` section.
        voting: The `augment` section, by which the triples are picked.
        seed: The run's.
    """
    users = sparse_users(fold.window.events, 1, seed)[: settings.limit]
    with space.clock("profiles"):
        if need == "triples":
            return space.store.put(need, _triples(llm, fold.window, users, voting, seed))
        return space.store.put(need, _profiles(llm, fold, users, settings, with_factors=need == "factors"))
