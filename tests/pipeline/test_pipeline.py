"""Whole runs in this process, with no Ray."""

import shutil

import pandas as pd
import pytest

import recray
from recray.base.files import Location


def test_a_log_too_thin_to_give_the_ranker_examples_still_runs(run):
    log = pd.DataFrame([(user, (user + step) % 5) for user in range(10) for step in range(3)], columns=["user", "item"])
    found = run({"data.interactions": log, "ranker.name": "irl", "baselines": ["ease"]}).load().recommend()
    assert (len(found), len(found.merge(log))) == (20, 0)


def test_what_can_never_work_is_refused_before_training(run, tmp_path):
    for change, message in (
        ({"llm": {"engine": "vllm", "command": ["no-such-vllm"]}}, "pip install"),
        ({"ranker.members": ["ease"]}, "ranker.members takes trained models"),
        ({"model.name": "kar"}, "needs an LLM"),
        ({"data.interactions": pd.DataFrame({"user": ["u"], "item": ["a"]})}, "nothing to validate"),
    ):
        with pytest.raises(recray.InputError, match=message):
            run(change)
    assert not list(tmp_path.rglob("fit-*/*.safetensors"))
    shutil.rmtree(tmp_path / "run")
    Location.of(tmp_path / "run/config.yaml").write("mine")
    with pytest.raises(recray.InputError, match="did not write"):
        run()
