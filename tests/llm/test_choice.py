"""The default engine and model, and settings that keep no secret."""

import pickle
import shlex
import sys

import pytest

import recray
from recray.config import Config
from recray.llm.choice import Hardware, pick
from recray.llm.redaction import secrets_in
from recray.llm.settings import LlmSettings


def test_auto_picks_by_the_hardware():
    with_vllm, without = LlmSettings(command=[sys.executable]), LlmSettings(command=["no-such-vllm"])
    assert pick(with_vllm, Hardware(8)) == ("embedded", "Qwen/Qwen2.5-0.5B-Instruct")
    assert pick(with_vllm, Hardware(8, 1, 22)) == ("vllm", "Qwen/Qwen2.5-7B-Instruct")
    assert pick(without, Hardware(8, 2, 80)) == ("embedded", "Qwen/Qwen2.5-32B-Instruct")
    assert [pick(LlmSettings(), Hardware(8, 1, 22, vllm))[0] for vllm in (True, False)] == ["vllm", "embedded"]


def test_every_default_model_is_under_apache_2():
    sizes = {pick(LlmSettings(), Hardware(8, 1, memory, True))[1].split("-")[1] for memory in range(300)}
    assert sizes == {"0.5B", "1.5B", "7B", "14B", "32B"}


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("--hf-token s3cr3t --dtype half", "--dtype half"),
        ("--hf_token=s3cr3t --seed 1", "--seed 1"),
        ("--api-key s3cr3t s3cr3t2 --enforce-eager", "--enforce-eager"),
        ("--hf-token --enforce-eager --password s3cr3t", "--enforce-eager"),
        ("env HF_TOKEN=s3cr3t AWS_SECRET_ACCESS_KEY=s3cr3t vllm serve", "env vllm serve"),
        ("docker run -e HF_TOKEN=s3cr3t image", "docker run -e HF_TOKEN image"),
        ("sh -c 'A=1 HF_TOKEN=s3cr3t vllm --api-key s3cr3t2'", "sh -c 'A=1 HF_TOKEN=*** vllm --api-key ***'"),
        ("""--config '{"api_key": "s3cr3t", "a": 1}'""", """--config '{"api_key": "***", "a": 1}'"""),
        ("--traces=https://me:s3cr3t@host/v1?token=s3cr3t2", "--traces=https://***@host/v1?token=***"),
        ("--header 'Authorization: Bearer s3cr3t'", "--header 'Authorization: *** ***'"),
        ("--other hf_s3cr3tabcdefghijklmnopq", "--other ***"),
    ],
)
def test_a_secret_in_a_command_is_used_but_not_stored(given, stored):
    words = shlex.split(given)
    config = Config().changed({"llm.arguments": words, "llm.command": words})
    assert (
        config.llm.model_dump()["arguments"] == config.model_dump(mode="json")["llm"]["command"] == shlex.split(stored)
    )
    assert pickle.loads(pickle.dumps(config.changed("seed=1"))).llm.arguments == words
    assert any("s3cr3t" in secret for secret in secrets_in(words))


def test_options_that_only_sound_like_secrets_are_stored():
    words = shlex.split("--tokenizer a/b --max-num-batched-tokens 512 --ssl-keyfile k.pem --tokenizer-mode=auto")
    assert LlmSettings(arguments=words).model_dump()["arguments"] == words


@pytest.mark.parametrize("key", ["sk-proj-abc123", "hf_AbCdEfGh12", "0f3a9c5e7b", "AKIAIOSFODNN7EXAMPLE", "hunter2"])
def test_a_key_given_as_key_env_is_refused_and_not_shown(key):
    with pytest.raises(recray.InputError, match=r"llm\.key_env") as refused:
        Config().changed(f"llm.key_env={key}")
    assert key not in str(refused.value)


def test_key_env_takes_the_usual_names_and_any_that_is_set(monkeypatch):
    monkeypatch.setenv("my_key", "x")
    for name in ("OPENAI_API_KEY", "KEY2", "GPT_5_KEY", "my_key"):
        assert LlmSettings(key_env=name).key_env == name
