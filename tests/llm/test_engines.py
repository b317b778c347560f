"""Real engines give valid ballots, with the values that plain transformers gives.

RECRAY_TEST_VLLM_URL names a running vLLM server.
"""

import os

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recray.llm import likelihood, pretrained
from recray.llm.choice import Choice
from recray.llm.embedded import EmbeddedEngine
from recray.llm.messages import Batch, Failure, Reply, Request
from recray.llm.settings import LlmSettings
from recray.voting.ballots import FORMS, kind
from tests.llm.support import BOOKS, ask, poll, served

TOOLS = (
    "Digital Caliper, 6 inch\n",
    "Digital Caliper\n",
    "",
    "Nitrile Gloves, Größe L ✓, powder free, box of 100, for the workshop, the laboratory and the kitchen\n",
)


@pytest.fixture(scope="module")
def local(llm_model):
    return EmbeddedEngine(llm_model, dtype=torch.float32)


@pytest.fixture(scope="module")
def small(small_qwen):
    return EmbeddedEngine(str(small_qwen), dtype=torch.float32)


@pytest.fixture(params=["embedded", "vllm"])
def real(request, llm_model):
    if request.param == "embedded":
        choice = Choice.local(LlmSettings(), "embedded", llm_model)
    elif url := os.environ.get("RECRAY_TEST_VLLM_URL"):
        choice = served(url)
    else:
        pytest.skip("RECRAY_TEST_VLLM_URL is not set")
    return choice


def plain_likelihood(model, text, continuation):
    with torch.no_grad():
        logprobs = model(torch.tensor([text + continuation])).logits[0].log_softmax(1)
    return sum(logprobs[len(text) + at - 1, token].item() for at, token in enumerate(continuation))


@pytest.mark.parametrize("form", FORMS)
def test_a_tiny_model_gives_valid_ballots(real, form):
    own = poll(form)
    replies = ask(real.open(), [own])
    assert [kind(request, reply) for request, reply in zip(own.requests, replies, strict=True)] == ["valid"] * 2
    assert all(np.isfinite(FORMS[form].read(reply, 4)).all() and reply.prompt_tokens > 12 for reply in replies)


def test_an_overlong_prompt_fails_alone_and_is_known_not_to_fit(real):
    long = [Request("word " * 9000, "token", 2, 1), Request("word " * 9000, "likelihood", 2, 16, options=("a", "b"))]
    replies = ask(real.open(), [Batch("b", [*long, *poll(votes=1).requests, *poll("likelihood", votes=1).requests])])
    assert [type(reply) for reply in replies] == [Failure, Failure, Reply, Reply]
    assert (real.fits(long[0].prompt, 1), real.fits("word " * 2000, 1)) == (False, True)


def test_each_engines_likelihoods_are_those_of_plain_transformers(real, local):
    request = Request("A list of tools:\nSteel Ruler, 12 inch\nMicrometer\n", "likelihood", 4, 16, options=TOOLS)
    text = local.tokeniser.encode(request.prompt)
    expected = {
        letter: plain_likelihood(local.model, text, local.tokeniser.encode(option)[:16])
        for letter, option in zip("ABCD", TOOLS, strict=True)
        if option
    }
    assert real.scores
    assert ask(local, [Batch("b", [request])])[0].logprobs == pytest.approx(expected, abs=1e-3)
    assert ask(real.open(), [Batch("b", [request])])[0].logprobs == pytest.approx(expected, rel=0.03)  # in bfloat16


few_tokens = st.lists(st.integers(0, 2), min_size=1, max_size=4)  # so few that continuations often start alike


@given(st.lists(st.tuples(few_tokens, st.lists(few_tokens, min_size=1, max_size=4)), min_size=1, max_size=3))
def test_a_batch_of_trees_gives_each_continuation_its_own_likelihood(small, rows):
    trees = [likelihood.Tree.of(text, continuations) for text, continuations in rows]
    for (text, continuations), found in zip(
        rows, likelihood.likelihoods(small.model, trees, small.device), strict=True
    ):
        assert found == pytest.approx([plain_likelihood(small.model, text, one) for one in continuations], abs=1e-4)


def test_several_users_share_a_pass(small):
    rows, polls = [], [poll("likelihood", f"u{at}", votes=1) for at in range(8)]
    with small.model.register_forward_pre_hook(lambda model, arguments: rows.append(len(arguments[0]))):
        together = ask(small, polls)
    assert rows == [8]
    assert together[3].logprobs == pytest.approx(ask(small, polls[3:4])[0].logprobs, abs=1e-4)


def test_a_chat_template_is_told_not_to_think(small):
    tokens = pretrained.prompt_tokens(small.name, poll().requests[0].messages)
    assert small.tokeniser.decode(tokens).endswith("assistant\n<think></think>")


def test_packed_requests_match_transformers_one_at_a_time(local, llm_model):
    votes, texts = poll(votes=4).requests, [Request(f"Describe {book}.", "text", 0, 6) for book in BOOKS[:3]]
    waves = [votes[:2], votes[2:3], texts, votes[3:]]
    replies = ask(local, [Batch(str(at), wave) for at, wave in enumerate(waves)])
    assert replies[2].cached_tokens > 30
    for request, reply in zip([request for wave in waves for request in wave], replies, strict=True):
        tokens = torch.tensor([pretrained.prompt_tokens(llm_model, request.messages)])
        if request.form == "token":
            expected = local.model(tokens).logits[0, -1].log_softmax(0)[local.letters[:4]]
            assert list(reply.logprobs.values()) == pytest.approx(expected.tolist(), abs=1e-3)
        else:
            written = local.model.generate(tokens, max_new_tokens=6, do_sample=False)[0, tokens.shape[1] :]
            assert reply.text == local.tokeniser.decode(written, skip_special_tokens=True)
