"""A new user's machine: empty model and compile caches, and a stand-in hub that serves the default model."""

import json
import subprocess
import sys

import pytest

from recray import InputError
from recray.llm import hub, pretrained
from tests.llm.hub import COMMIT, StandInHub
from tests.support import SMALL, cli, words

DEFAULT = "Qwen/Qwen2.5-0.5B-Instruct"
pytestmark = pytest.mark.slow

# The hub's client reads its settings on import, so this runs in a process of its own. Each case has its own name.
LOAD_EACH = """
import json, sys
from recray import InputError
from recray.llm import pretrained
for name in sys.argv[1:]:
    try:
        tokens = pretrained.prompt_tokens(name, [{"role": "user", "content": "The first run"}])
        weights = pretrained.language_model(name, "auto").lm_head.weight.sum().item()
        print(json.dumps([pretrained.context_length(name), tokens, weights]))
    except InputError as error:
        print(json.dumps(str(error)))
"""
HALF_FILLED = {
    "Qwen/Qwen2.5-empty": [],
    "Qwen/Qwen2.5-config": ["config.json"],
    "Qwen/Qwen2.5-no-vocabulary": ["config.json", "tokenizer_config.json", "model.safetensors"],
    "Qwen/Qwen2.5-no-merges": ["config.json", "tokenizer_config.json", "vocab.json", "model.safetensors"],
    "Qwen/Qwen2.5-no-template": ["config.json", "tokenizer.json", "model.safetensors"],
    "Qwen/Qwen2.5-no-weights": ["config.json", "tokenizer_config.json", "tokenizer.json"],
}


@pytest.fixture
def stand_in(small_qwen):
    with StandInHub(small_qwen) as server:
        yield server


def fill_cache(home, name, files, source):
    folder = home / "huggingface/hub" / f"models--{name.replace('/', '--')}"
    (folder / "snapshots" / COMMIT).mkdir(parents=True)
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text(COMMIT)
    for file in files:
        (folder / "snapshots" / COMMIT / file).write_bytes((source / file).read_bytes())


def load_each(environment, *names):
    done = subprocess.run([sys.executable, "-c", LOAD_EACH, *names], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_a_half_filled_cache_is_completed_or_refused_and_a_whole_one_needs_no_network(stand_in, small_qwen, tmp_path):
    for name, files in HALF_FILLED.items():
        fill_cache(tmp_path, name, files, small_qwen)
    machine = stand_in.new_machine(tmp_path)
    offline = load_each(machine | {"HF_HUB_OFFLINE": "1"}, *HALF_FILLED)
    assert all(str(outcome).startswith("llm.model: can't load") for outcome in offline), offline

    expected, *loaded, unknown = load_each(machine, str(small_qwen), *HALF_FILLED, "no/such-model")
    assert loaded == [expected] * len(HALF_FILLED)
    assert unknown.startswith("llm.model: can't load no/such-model")

    asked = stand_in.requests
    assert load_each(machine, *HALF_FILLED) == loaded
    assert stand_in.requests == asked


def test_a_folder_with_damaged_weights_is_named(small_qwen, tmp_path):
    (tmp_path / "config.json").write_bytes((small_qwen / "config.json").read_bytes())
    (tmp_path / hub.WEIGHTS).write_bytes((small_qwen / hub.WEIGHTS).read_bytes()[:1000])
    with pytest.raises(InputError, match=f"llm.model: can't load {tmp_path}"):
        pretrained.language_model(str(tmp_path), "auto")


def test_the_first_run_downloads_votes_trains_and_recommends(stand_in, sample, tmp_path):
    machine, out = stand_in.new_machine(tmp_path), tmp_path / "run"
    few_fits = {"model": SMALL, "retriever": SMALL, "baselines": [], "refit": "false", "llm.verdict_seeds": 1}
    run = cli("run", f"data.interactions={sample}", "llm.max_requests=60", f"out={out}", *words(few_fits), env=machine)
    assert run.returncode == 0, run.stderr
    assert stand_in.downloads.count((DEFAULT, hub.WEIGHTS)) == 1
    assert f"Downloading {DEFAULT}" in run.stderr

    metrics = json.loads((out / "metrics.json").read_text())
    assert (metrics["llm"]["engine"], metrics["llm"]["model"], metrics["llm"]["failed"]) == ("embedded", DEFAULT, 0)
    assert metrics["edges"]["count"] == metrics["votes"]["users"] > 0
    assert "votegcl" in metrics["results"]
    listed = cli("recommend", out, env=machine)
    assert (listed.returncode, listed.stdout.count("\nu1,")) == (0, 10), listed.stderr
