"""The rerank at serving time: what a model folder may do, and what is served when the LLM fails."""

import subprocess
import sys

import pytest

import recray
from recray.serving.reranking import permitted
from tests.serving.shop import lists
from tests.support import completion, free_port

USERS = ["u4", "u5", "u6"]


@pytest.fixture
def own_order(loaded):
    return lists(loaded("ranker").recommend(USERS, 5))


def test_the_llm_reorders_the_head(with_llm, server, own_order):
    model = recray.load(with_llm(url=[server.url]))
    found = lists(model.recommend(USERS, 5))
    assert found != own_order and all(set(found[user]) == set(own_order[user]) for user in USERS)
    assert lists(model.recommend(USERS, 5, rerank=False)) == own_order


@pytest.mark.parametrize(
    ("options", "sent"),
    [
        ({}, None),
        ({"llm_url": True}, "Bearer the-usual-key"),
        ({"trust_model": True}, "Bearer the-named-key"),
    ],
)
def test_a_key_is_sent_only_where_the_caller_says(with_llm, server, monkeypatch, options, sent):
    monkeypatch.setenv("RECRAY_API_KEY", "the-usual-key")
    monkeypatch.setenv("SHOP_LLM_KEY", "the-named-key")
    options = {"llm_url": server.url} if "llm_url" in options else options
    recray.load(with_llm(url=[server.url], key_env="SHOP_LLM_KEY"), **options).recommend("u5")
    assert server.keys == {sent}


def test_a_stored_command_needs_trust():
    stored = {"engine": "vllm", "model": "a/model", "command": ["my-vllm"], "arguments": ["--dtype", "half"]}
    wary, trusting = permitted(stored, None, trust=False), permitted(stored, None, trust=True)
    assert (wary.command, wary.arguments, wary.model) == ([], [], "a/model")
    assert (trusting.command, trusting.arguments) == (stored["command"], stored["arguments"])
    with pytest.raises(recray.InputError, match="no model's name"):
        permitted(stored | {"model": "--help"}, None, trust=False)


@pytest.mark.parametrize("fault", [(200, completion("I would rather not.")), (500, {}), (401, {})])
def test_a_bad_reply_serves_the_models_own_order(with_llm, server, own_order, capsys, fault):
    server.fault = lambda body: fault
    assert recray.load(with_llm(url=[server.url])).recommend("u5", 5)["item"].tolist() == own_order["u5"]
    assert "own order is served" in capsys.readouterr().err


def test_a_dead_llm_serves_the_models_own_order(with_llm, own_order):
    model = recray.load(with_llm(url=[f"http://127.0.0.1:{free_port()}/v1"]))
    assert lists(model.recommend(USERS, 5)) == own_order


FORKING = """
import os, signal, sys, recray
model = recray.load(sys.argv[1])
before = model.recommend("u5")
assert not before.equals(model.recommend("u5", rerank=False))
if not os.fork():
    signal.alarm(60)
    sys.exit(not model.recommend("u5").equals(before))
sys.exit(os.wait()[1] != 0 or not model.recommend("u5").equals(before))
"""


@pytest.mark.slow
def test_parent_and_child_both_rerank_after_a_fork(with_llm, server):
    subprocess.run([sys.executable, "-c", FORKING, with_llm(url=[server.url])], check=True)
