"""The server engine rides out faults, and learns what each server takes."""

import asyncio
import time
from collections import Counter

import pytest

import recray
from recray.llm.choice import Choice
from recray.llm.engine import Runner, Unreachable
from recray.llm.messages import Reply
from recray.llm.settings import LlmSettings
from recray.voting.ballots import kind
from tests.llm.support import ask, poll, served
from tests.support import FakeServer, completion, free_port


def kinds(choice, polls):
    requests = [request for one in polls for request in one.requests]
    return {kind(request, reply) for request, reply in zip(requests, ask(choice.open(), polls), strict=True)}


def refusal(parameter, message):
    return 400, {"error": {"message": message, "type": "invalid_request_error", "param": parameter}}


@pytest.mark.parametrize("fault", [429, 500, 200, "slow"])
def test_passing_faults_are_retried(server, fault):
    def first_fails(body):
        if len(server.bodies) == 1:
            return time.sleep(3) if fault == "slow" else (fault, {})

    server.fault = first_fails
    assert kinds(served(server.url, timeout=1 if fault == "slow" else 60), [poll(votes=1)]) == {"valid"}
    assert len(server.bodies) >= 2


def test_a_lasting_fault_is_a_failure_and_is_not_kept(server):
    server.fault, kept, answers = lambda body: (500, {"error": "broken"}), [], {}
    runner = Runner(served(server.url, retries=1).open())
    asyncio.run(runner.run([poll(votes=1)], answers, lambda *reply: kept.append(reply)))
    assert ([answer.kind for answer in answers.values()], kept, len(server.bodies)) == (["server error"], [], 2)


@pytest.mark.parametrize("vllm", [True, False])
def test_vllm_gets_a_grammar_and_other_servers_a_seed(server, vllm):
    ask(Choice.served(LlmSettings(url=server.url), "fake", None, vllm).open(), [poll("order", votes=1)])
    assert {"structured_outputs", "seed"} & set(server.bodies[0]) == {"structured_outputs" if vllm else "seed"}


def test_vllm_is_left_no_sampling_field_to_fill_from_the_model_and_does_not_think(server):
    ask(Choice.served(LlmSettings(url=server.url), "fake", None, True).open(), [poll("order", votes=1)])
    plain = {"temperature": 0.8, "top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1}
    assert {name: server.bodies[0][name] for name in plain} == plain
    assert server.bodies[0]["chat_template_kwargs"] == {"enable_thinking": False}


@pytest.mark.parametrize("form", ["token", "order"])
def test_a_reasoning_model_that_refuses_the_usual_fields_votes(server, form):
    def as_gpt_5(body):
        if "max_tokens" in body:
            return refusal("max_tokens", "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        for name in {"temperature", "top_p"} & set(body):
            return refusal(name, f"Unsupported parameter: '{name}' is not supported with this model.")
        if "logprobs" in body:
            return 403, {"error": {"message": "You are not allowed to request logprobs from this model"}}
        if body.get("reasoning_effort") == "none":
            return refusal("reasoning_effort", "Unsupported value: 'reasoning_effort' does not support 'none'.")
        if body["max_completion_tokens"] < 64:  # all spent on reasoning
            return 200, completion("")
        return (200, completion("B.")) if form == "token" else None

    server.fault, choice = as_gpt_5, served(server.url, concurrency=2)
    assert kinds(choice, [poll(form, f"u{at}") for at in range(10)]) == {"valid"}
    assert server.bodies[-1]["reasoning_effort"] == "minimal"
    assert len(server.bodies) <= 20 + 2 * 5  # only the first requests meet the refusals


def test_a_prompt_that_is_too_long_teaches_nothing_about_the_server(server):
    server.fault = lambda body: refusal("messages", "The prompt plus max_tokens exceeds the context length.")
    assert (kinds(served(server.url), [poll(votes=1)]), len(server.bodies)) == ({"refused"}, 1)


@pytest.mark.parametrize(("has_switch", "expected"), [(True, "valid"), (False, "still thinking")])
def test_a_thinking_model_is_told_not_to_or_abstains(server, has_switch, expected):
    def thinks(body):
        if "chat_template_kwargs" not in body:
            return 200, completion("<think>", {"<think>": 0.0, "A": -30, "B": -31})
        return None if has_switch else refusal(None, "Unrecognized request argument: chat_template_kwargs")

    server.fault = thinks
    assert kinds(served(server.url), [poll()]) == {expected}


def test_a_server_that_is_not_vllm_is_known_not_to_score_without_a_request(server):
    assert (served(server.url).scores, server.bodies) == (False, [])


def test_a_users_votes_stay_on_one_replica_until_it_is_down(server):
    polls = [poll(name=f"u{at}", votes=3) for at in range(12)]
    with FakeServer() as other:
        choice = served(server.url, other.url)
        ask(choice.open(), polls)
    homes = [Counter(prompt.split()[1] for prompt in replica.prompts) for replica in (server, other)]
    assert [set(home.values()) for home in homes] == [{3}, {3}]
    assert all(isinstance(reply, Reply) for reply in ask(choice.open(), polls))


def test_a_dead_server_or_a_wrong_key_stops_the_work(server):
    choice = Choice.served(LlmSettings(url=f"http://127.0.0.1:{free_port()}", retries=0), "fake", None, False)
    with pytest.raises(Unreachable, match="resume"):
        ask(choice.open(), [poll()])
    server.fault = lambda body: (401, {})
    with pytest.raises(recray.InputError, match="RECRAY_API_KEY"):
        ask(served(server.url).open(), [poll()])
