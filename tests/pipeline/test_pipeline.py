"""Whole runs in this process, with no Ray. A server stands in for the LLM, so that its prompts can be inspected."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recray
from recray.base.files import Location
from tests.pipeline.support import served
from tests.support import QUICK, by_title, candidates, completion, run_locally


@pytest.fixture
def run(sample, tmp_path):
    def go(*changes):
        return run_locally(
            QUICK, {"data.interactions": sample, "out": tmp_path / "run", "llm.engine": "none"}, *changes
        )

    return go


def test_only_new_votes_are_paid_for(run, server):
    job = served(server) | {"augment.early_stop": False}
    first = run(job).metrics
    assert first["llm"]["requests"] == len(server.bodies) == 3 * first["votes"]["users"]
    assert not any({"structured_outputs", "logprob_token_ids"} & set(body) for body in server.bodies)
    for change in ("model.cl_weight=0.2", "augment.votes=2"):
        metrics = run(job, change).metrics
        assert (metrics["llm"]["requests"], "retriever" in metrics["seconds"]) == (0, False)
    wider = run(job, "augment.votes=4", "augment.quantile=0.5").metrics
    assert wider["llm"]["cached"] == first["llm"]["requests"]
    assert len(server.bodies) == 4 * wider["votes"]["users"]
    assert run(job, "llm.max_requests=10", "store=" + str(Path(run(job).out) / "other")).metrics["llm"]["requests"] == 9


def test_another_test_set_changes_no_validation_figure_choice_or_vote_prompt(run, sample, server, tmp_path):
    log = pd.read_csv(sample / "interactions.csv").drop_duplicates(["user", "item"])
    log = log[log.groupby("user")["item"].transform("size") > 2].reset_index(drop=True)
    back, found = log.groupby("user").cumcount(ascending=False), []
    fresh = [
        next(item for item in log["item"] if item not in set(own)) for _, own in log.groupby("user", sort=False)["item"]
    ]
    other = log.copy()
    other.loc[back == 0, "item"] = ["unheard-of", *fresh[1:]]
    job = served(server) | {
        "ranker.name": "irl",
        "baselines": ["ease"],
        "data.items": sample / "items.csv",
        "rerank.alpha": None,
    }
    for at, frame in enumerate((log, other)):
        server.bodies.clear()
        metrics = run(job, {"data.interactions": frame, "out": tmp_path / str(at)}).metrics
        valid = {name: row["valid"] for name, row in metrics["results"].items()}
        choices = (
            metrics["selected"],
            metrics["training"]["votegcl"]["best_epoch"],
            metrics["rerank"][0]["ndcg@10_by_alpha"],
        )
        found.append((valid, choices, sorted(server.prompts), metrics["results"]["irl"]["test"]))
    assert found[0][:3] == found[1][:3]
    assert found[0][3] != found[1][3]


def test_no_held_out_event_reaches_a_prompt(run, sample, server):
    log = pd.read_csv(sample / "interactions.csv").drop_duplicates(["user", "item"])
    held = (log.groupby("user").cumcount(ascending=False) < 2) & (log.groupby("user")["item"].transform("size") > 2)
    marked = log.assign(rating=log["rating"].where(~held, 9.75))
    job = {"data.interactions": marked, "augment.quantile": 1, "augment.history": 99}
    assert run(served(server), job).metrics["votes"]["users"] == 120
    assert all("rated" in prompt and "9.75" not in prompt for prompt in server.prompts)

    # The rerank's test prompts may show the validation event, and never the test event.
    server.bodies.clear()
    is_test = held & (log.groupby("user").cumcount(ascending=False) == 0)
    marked = marked.assign(rating=marked["rating"].where(~is_test, 8.25))
    job = {"data.interactions": marked, "model.name": "lightgcn", "rerank": {"alpha": 0.5, "history": 99}}
    reranked = run(served(server), job).metrics["rerank"][0]
    on_validation, on_test = (cost["replies"] for cost in reranked["cost"])
    assert on_validation > 0
    assert ["9.75" in prompt for prompt in server.prompts] == [False] * on_validation + [True] * on_test
    assert not any("8.25" in prompt for prompt in server.prompts)


def test_a_useful_rerank_earns_weight_and_is_served(run, sample, server, tmp_path):
    def next_in_series(prompt):
        last = [line for line in prompt.splitlines() if line.startswith("- ")][-1]
        wanted = f"{last[2 : last.index(', Book ')]}, Book {int(last.split(', Book ')[1][0]) + 1}"
        return {letter: -float(not line.startswith(wanted)) for letter, line in candidates(prompt).items()}

    server.taste = next_in_series
    big = {"data.interactions": "sample", "model.name": "lightgcn", "rerank.alpha": None}
    result = run(served(server), big)
    assert result.metrics["served_alpha"] > 0
    assert result.metrics["rerank"][0]["test"]["effect"]["gain"] > 0
    model, asked = result.load(), len(server.bodies)
    assert not model.recommend(model.users[:30]).equals(model.recommend(model.users[:30], rerank=False))
    assert len(server.bodies) == asked + 30

    server.taste = by_title
    weak = run(
        served(server), big, "llm.model=weak", "rerank.compare=[[graph,plain],[blend,persona],[random,plain]]"
    ).metrics
    recalls = [row["test"]["shortlist_recall"] for row in weak["rerank"]]
    assert (weak["served_alpha"], len(recalls), np.argmin(recalls)) == (0, 4, 3)


def test_unusable_replies_stop_the_run_and_say_why(run, server):
    server.fault = lambda body: (200, completion("I would rather not."))
    with pytest.raises(recray.RecrayError, match=r"unusable.*no letter"):
        run(served(server))


def test_a_failed_request_is_asked_again_next_time_and_the_key_is_never_stored(
    run, server, monkeypatch, tmp_path, capfd
):
    monkeypatch.setenv("RECRAY_API_KEY", "sesame-1234")
    server.fault = lambda body: (400, {"error": "sesame-1234"}) if body is server.bodies[0] else None
    job = served(server) | {"augment.early_stop": False, "augment.votes": 2}
    first, second = run(job).metrics, run(job).metrics
    assert (first["llm"]["failed"], first["votes"]["kinds"]["refused"], second["llm"]["requests"]) == (1, 1, 1)
    assert server.keys == {"Bearer sesame-1234"}
    assert not any(b"sesame" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert "sesame" not in "".join(capfd.readouterr())


def test_a_log_too_thin_to_give_the_ranker_examples_still_runs(run):
    log = pd.DataFrame([(user, (user + step) % 5) for user in range(10) for step in range(3)], columns=["user", "item"])
    found = run({"data.interactions": log, "ranker.name": "irl", "baselines": ["ease"]}).load().recommend()
    assert (len(found), len(found.merge(log.astype(str)))) == (20, 0)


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
