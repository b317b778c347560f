"""Real engines give valid ballots, and the server engine rides out faults.

RECRAY_TEST_VLLM_URL names a running vLLM server. RECRAY_TEST_VLLM is a command that starts one, up to the model's name.
"""

import asyncio
import os
import shlex
import signal
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
import torch

import recray
from recray.base.files import Location
from recray.llm import embedded
from recray.llm.choice import Choice, Hardware, endpoint_of, pick
from recray.llm.engine import Runner, Unreachable
from recray.llm.messages import Batch, Failure, Reply, Request
from recray.llm.replica import Replica
from recray.llm.replies import ReplyStore
from recray.llm.settings import LlmSettings
from recray.voting.ballots import FORMS, kind
from recray.voting.poll import Poll, Question
from tests.support import QUICK, FakeServer, free_port, wait_for

BOOKS = ["Dune", "Emma", "Dracula", "The Hobbit"]


def poll(form="token", name="u", votes=2):
    before = f"Reader {name} liked Foundation, Hyperion and Solaris. Which book is next? {FORMS[form].instruction}\n\n"
    return Poll(Question(name, before, BOOKS, ""), form, 0, votes, 0.8)


def ask(choice, groups, engine=None):
    asyncio.run(Runner(engine or choice.open()).run(groups, answers := {}))
    return [answers[request.key] for group in groups for request in group.requests]


def served(*urls, **settings):
    own = LlmSettings(url=list(urls), **settings)
    return Choice.served(own, **endpoint_of(own).describe())


@pytest.fixture(scope="module")
def local(llm_model):
    return embedded.EmbeddedEngine(llm_model)


@pytest.fixture(params=["embedded", "vllm"])
def real(request, llm_model):
    if request.param == "embedded":
        return Choice.local(LlmSettings(), "embedded", llm_model), request.getfixturevalue("local")
    if not (url := os.environ.get("RECRAY_TEST_VLLM_URL")):
        pytest.skip("RECRAY_TEST_VLLM_URL is not set")
    return served(url), None


@pytest.mark.parametrize("form", FORMS)
def test_a_tiny_model_gives_valid_ballots(real, form):
    own = poll(form)
    replies = ask(real[0], [own], real[1])
    assert [kind(request, reply) for request, reply in zip(own.requests, replies, strict=True)] == ["valid"] * 2
    assert all(np.isfinite(FORMS[form].read(reply, 4)).all() and reply.prompt_tokens > 40 for reply in replies)


def test_an_overlong_prompt_fails_alone_and_is_known_not_to_fit(real):
    long = Request("word " * 9000, "token", 2, 1)
    replies = ask(real[0], [Batch("b", [long, *poll().requests])], real[1])
    assert [type(reply) for reply in replies] == [Failure, Reply, Reply]
    assert (real[0].fits(long.prompt, 1), real[0].fits("word " * 2000, 1)) == (False, True)


def test_packed_requests_match_transformers_one_at_a_time(local, llm_model):
    votes, texts = poll(votes=4).requests, [Request(f"Describe {book}.", "text", 0, 6) for book in BOOKS[:3]]
    waves = [votes[:2], votes[2:3], texts, votes[3:]]
    replies = ask(None, [Batch(str(at), wave) for at, wave in enumerate(waves)], local)
    assert replies[2].cached_tokens > 30
    for request, reply in zip([request for wave in waves for request in wave], replies, strict=True):
        tokens = torch.tensor([embedded.prompt_tokens(llm_model, request.messages)], device=local.device)
        if request.form == "token":
            expected = local.model(tokens).logits[0, -1].float().log_softmax(0)[local.letters[:4]]
            assert list(reply.logprobs.values()) == pytest.approx(expected.tolist(), abs=1e-3 if tokens.is_cpu else 0.3)
        else:
            written = local.model.generate(tokens, max_new_tokens=6, do_sample=False)[0, tokens.shape[1] :]
            assert reply.text == local.tokeniser.decode(written, skip_special_tokens=True)


@pytest.mark.parametrize("fault", [429, 500, 503, "slow"])
def test_passing_faults_are_retried(server, fault):
    def first_fails(body):
        if len(server.bodies) == 1:
            return time.sleep(3) if fault == "slow" else (fault, {})

    server.fault = first_fails
    assert [type(reply) for reply in ask(served(server.url, timeout=1), [poll(votes=1)])] == [Reply]
    assert len(server.bodies) == 2


def test_a_lasting_fault_is_a_failure_and_is_not_kept(server):
    server.fault, kept = lambda body: (500, {"error": "broken"}), []
    asyncio.run(
        Runner(served(server.url, retries=1).open()).run(
            [poll(votes=1)], answers := {}, lambda *reply: kept.append(reply)
        )
    )
    assert ([answer.kind for answer in answers.values()], kept, len(server.bodies)) == (["server error"], [], 2)


@pytest.mark.parametrize("vllm", [True, False])
def test_vllm_gets_a_grammar_and_other_servers_a_seed(server, vllm):
    ask(Choice.served(LlmSettings(url=server.url), "fake", None, vllm), [poll("order", votes=1)])
    assert {"structured_outputs", "seed"} & set(server.bodies[0]) == {"structured_outputs" if vllm else "seed"}


def test_a_users_votes_stay_on_one_replica_until_it_is_down(server):
    polls = [poll(name=f"u{at}", votes=3) for at in range(12)]
    with FakeServer() as other:
        choice = served(server.url, other.url)
        ask(choice, polls)
    homes = [Counter(prompt.split()[1] for prompt in replica.prompts) for replica in (server, other)]
    assert [set(home.values()) for home in homes] == [{3}, {3}]
    assert all(isinstance(reply, Reply) for reply in ask(choice, polls))


def test_a_dead_server_or_a_wrong_key_stops_the_work(server):
    choice = Choice.served(LlmSettings(url=f"http://127.0.0.1:{free_port()}", retries=0), "fake", None, False)
    with pytest.raises(Unreachable, match="resume"):
        ask(choice, [poll()])
    server.fault = lambda body: (401, {})
    with pytest.raises(recray.InputError, match="RECRAY_API_KEY"):
        ask(served(server.url), [poll()])


def test_the_reply_store_ignores_what_a_kill_cut_off(tmp_path):
    store = ReplyStore.of(Location.of(tmp_path), "a/model")
    store.add("batch", "joined", Reply("A", {"A": -0.5}))
    store.join()
    store.add("batch", "loose", Reply("B"))
    (store.folder / "loose/batch/cut.json").write('{"text": "')
    (store.folder / "cut.parquet").write("PAR1")
    assert store.find({"joined", "loose", "cut"}) == {"joined": Reply("A", {"A": -0.5}), "loose": Reply("B")}


def test_replies_of_format_1_are_still_found():
    store = ReplyStore.of(Location.of(Path(__file__).parents[1] / "stored/format-1"), "a/model")
    key = Request("Which one?", "token", 2, 1).key
    assert store.find({key}) == {key: Reply("A", {"A": -0.5, "B": -1.0}, prompt_tokens=9)}


def test_auto_picks_by_the_hardware():
    with_vllm, without = LlmSettings(command=[sys.executable]), LlmSettings(command=["no-such-vllm"])
    assert pick(with_vllm, Hardware(8)) == ("embedded", "Qwen/Qwen2.5-0.5B-Instruct")
    assert pick(with_vllm, Hardware(8, 1, 22)) == ("vllm", "Qwen/Qwen2.5-7B-Instruct")
    assert pick(without, Hardware(8, 2, 80)) == ("embedded", "Qwen/Qwen2.5-32B-Instruct")


# Stands in for vLLM where only its life cycle matters.
STAND_IN = """
import sys
from http.server import *
class Healthy(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
HTTPServer(("127.0.0.1", int(sys.argv[sys.argv.index("--port") + 1])), Healthy).serve_forever()
"""


def servers(parent, marker):
    def runs(process):
        try:
            return marker in process.cmdline() and not any("keeper" in part for part in process.cmdline()[:3])
        except psutil.NoSuchProcess:
            return False

    return [process for process in psutil.Process(parent).children(recursive=True) if runs(process)]


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_dead_replica_is_restarted_and_a_broken_one_is_reported():
    replica = Replica(LlmSettings(command=[sys.executable, "-c", STAND_IN]), "model", 64, "key")
    url, (first,) = replica.url(), servers(os.getpid(), STAND_IN)
    time.sleep(0.5)
    first.kill()
    wait_for(lambda: gone(first))
    assert replica.url() == url
    (second,) = servers(os.getpid(), STAND_IN)
    replica.stop()
    assert gone(second)
    with pytest.raises(recray.RecrayError, match="out of memory"):
        Replica(
            LlmSettings(command=[sys.executable, "-c", "raise SystemExit('out of memory')"]), "model", 64, "key"
        ).url()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_replica_ends_with_its_owner(how):
    code = (
        "import sys, time; from recray.llm.replica import *;"
        f"own = Replica(LlmSettings(command=[sys.executable, '-c', {STAND_IN!r}]), 'm', 64, 'k');"
        "print(own.url(), flush=True); time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as owner:
        owner.stdout.readline()
        (server,) = servers(owner.pid, STAND_IN)
        owner.send_signal(how)
    assert wait_for(lambda: gone(server), 30)


def test_hosted_vllm_votes_behind_a_key_and_is_gone_before_training(
    sample, tmp_path, llm_model, ray_cluster, monkeypatch
):
    from recray.cluster.replicas import Replicas
    from recray.pipeline import stages

    if not (program := os.environ.get("RECRAY_TEST_VLLM")):
        pytest.skip("RECRAY_TEST_VLLM is not set")
    seen, endpoint, run_fits = {}, Replicas.endpoint, stages.fits.run_fits

    def watched_endpoint(self):
        found = endpoint(self)
        seen["without key"] = httpx.get(f"{found.urls[0]}/models", trust_env=False).status_code
        seen["servers"] = servers(os.getpid(), "--tensor-parallel-size")
        return found

    def watched_fits(*arguments):
        assert all(map(gone, seen.get("servers", [])))
        run_fits(*arguments)

    monkeypatch.setattr(Replicas, "endpoint", watched_endpoint)
    monkeypatch.setattr(stages.fits, "run_fits", watched_fits)
    llm = {"engine": "vllm", "model": llm_model, "command": shlex.split(program)}
    llm["arguments"] = ["--enforce-eager", "--dtype", "float32"]  # many CPUs only emulate bfloat16
    augment = {"quantile": 0.05, "votes": 2, "history": 3}
    metrics = recray.run(QUICK, interactions=sample, out=tmp_path, llm=llm, augment=augment).metrics
    assert (metrics["llm"]["failed"], metrics["llm"]["requests"]) == (0, 2 * metrics["votes"]["users"])
    assert (seen["without key"], bool(seen["servers"])) == (401, True)
