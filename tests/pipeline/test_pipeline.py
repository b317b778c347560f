"""Whole runs on real Ray. The LLM is real, except where its prompts are inspected or its faults are staged."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import ray

import recray
from recray.base.files import Location
from recray.store import Entry
from tests.support import QUICK, SMALL, by_title, candidates, command, completion, wait_for, words

pytestmark = pytest.mark.usefixtures("ray_cluster")
VOTES = {"augment": {"quantile": 0.2, "votes": 3, "history": 4, "candidates": 4}}


@pytest.fixture
def run(sample, tmp_path):
    def go(*changes):
        return recray.run(QUICK, {"data.interactions": sample, "out": tmp_path / "run", "llm.engine": "none"}, *changes)

    return go


def served(server):
    return VOTES | {"llm": {"engine": "server", "url": server.url, "retries": 2}}


def actor_classes():
    return {actor["ActorClassName"] for actor in ray._private.state.actors().values()}


def test_a_default_run_goes_through_ray_data_ray_train_and_dgl(sample, tmp_path, llm_model):
    job = {"data.interactions": sample, "out": tmp_path, "llm.model": llm_model, "model": SMALL, "retriever": SMALL}
    job |= {"augment": {"quantile": 0.05, "votes": 2, "history": 3}, "rerank": {"users": 4, "history": 2, "top": 10}}
    metrics = recray.run(job).metrics
    assert {"MapWorker(MapBatches(LlmWorker))", "RayTrainWorker"} <= actor_classes()
    assert metrics["training"]["votegcl"]["kernel"] == "dgl"
    assert (metrics["llm"]["engine"], metrics["llm"]["failed"]) == ("embedded", 0)
    assert metrics["edges"]["count"] == metrics["votes"]["users"] > 0
    results = metrics["results"]
    assert {
        "popularity",
        "ease",
        "ease-recent",
        "lightgcn",
        "votegcl",
        "votegcl-no-edges",
        "votegcl-retriever-edges",
    } < set(results)
    assert metrics["selected"] == max(results, key=lambda name: results[name]["valid"]["ndcg@10"]) == "irl"
    assert results["irl"]["test"]["ndcg@10"] > 1.3 * results["ease-recent"]["test"]["ndcg@10"]
    assert json.loads((tmp_path / "metrics.json").read_text()) == metrics
    assert "irl won on validation" in (tmp_path / "report.html").read_text()

    again = recray.run(job).metrics
    assert (again["llm"]["requests"], again["results"], list(again["seconds"])) == (0, results, ["read"])
    assert recray.run(tmp_path / "config.yaml").metrics["results"] == results


def test_a_run_from_0_1_0_is_repeated_from_its_config_without_training(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored/format-1/run", tmp_path / "run")
    metrics = recray.run(folder / "config.yaml", interactions=folder / "log.csv", out=folder).metrics
    assert "train" not in metrics["seconds"]
    found = {name: row["valid"]["ndcg@10"] for name, row in metrics["results"].items()}
    assert found == pytest.approx({"lightgcn": 0.4454, "votegcl": 0.4011}, abs=1e-4)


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
    assert (
        run(served(server), {"data.interactions": marked, "augment.quantile": 1, "augment.history": 99}).metrics[
            "votes"
        ]["users"]
        == 120
    )
    assert all("rated" in prompt and "9.75" not in prompt for prompt in server.prompts)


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


def test_two_workers_train_the_same_model_as_one(run, tmp_path):
    one, two = (
        run({"train.workers": n, "out": tmp_path / str(n), "model.batch_size": 256}).metrics["training"]["votegcl"]
        for n in (1, 2)
    )
    assert (one["workers"], two["workers"]) == (1, 2)
    assert [point["loss"] for point in two["curve"]] == pytest.approx(
        [point["loss"] for point in one["curve"]], rel=1e-3
    )


def test_the_second_papers_table_and_the_llm_rivals(sample, server, tmp_path, encoder_model):
    systems = ["random", "logreg", "irl-linear", "irl-mlp-graph", "rlmrec", "kar", "llmrec", "graphda"]
    job = {
        "data.interactions": sample,
        "out": tmp_path,
        "evaluation.protocol": "sampled",
        "baselines": systems,
        "refit": False,
    }
    job |= {"ranker": {"name": "irl", "members": ["sasrec"]}, "profiles.limit": 20}
    experiment = {
        "seeds": [0],
        "variants": {"<b>|no contrast": {"model.cl_weight": 0, "ranker.name": "none"}},
        "published": {"logreg": 0.223},
    }
    table = recray.compare(QUICK, served(server), job, experiment=experiment).set_index("system")
    assert table["ndcg@10"].idxmax() == "irl"
    assert set(systems) < set(table.index)
    assert (table["low"] < table["ndcg@10"]).all()
    assert table.loc["logreg", "published"] == 0.223
    assert "| \\<b>\\|no contrast |" in (tmp_path / "table.md").read_text()


def test_a_log_too_thin_to_give_the_ranker_examples_still_runs(run):
    log = pd.DataFrame([(user, (user + step) % 5) for user in range(10) for step in range(3)], columns=["user", "item"])
    found = run({"data.interactions": log, "ranker.name": "irl", "baselines": ["ease"]}).load().recommend()
    assert (len(found), len(found.merge(log.astype(str)))) == (20, 0)


def test_what_can_never_work_is_refused_before_training(run, tmp_path):
    for change, message in (
        ({"llm": {"engine": "vllm", "command": ["no-such-vllm"]}}, "pip install"),
        ({"train": {"device": "cuda", "workers": 999}}, "can't be placed"),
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


def test_a_killed_run_resumes_and_equals_an_uninterrupted_one(run, sample, server, tmp_path):
    """The killed runs have a private Ray, the first of them on one core."""
    job = served(server) | {
        "augment": {"quantile": 1, "votes": 2},
        "llm.concurrency": 4,
        "model": {"epochs": 400, "patience": None},
    }
    expected = run(job, {"out": tmp_path / "whole"})
    total, out = len(server.bodies), tmp_path / "run"
    server.bodies.clear()

    def kill_when(condition, one_core=False):
        arguments = words(QUICK) + words(job) + [f"data.interactions={sample}", f"out={out}"]
        pin = (
            (lambda: os.sched_setaffinity(0, {min(os.sched_getaffinity(0))}))
            if hasattr(os, "sched_setaffinity")
            else None
        )
        process = subprocess.Popen(command("run", *arguments), preexec_fn=pin if one_core else None)
        try:
            wait_for(condition)
        finally:
            family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
            for member in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.send_signal(signal.SIGKILL)
            process.wait()

    kill_when(lambda: len(server.bodies) > total / 2, one_core=True)
    kill_when(
        lambda: (
            len(server.bodies) >= total
            and any(Entry(Location.of(f)).find() for f in out.glob("store/stages/fit-*/checkpoints"))
        )
    )
    resumed = run(job)
    assert len(server.bodies) <= total + 8  # those in flight, or being written
    assert resumed.metrics["training"]["votegcl"]["resumed_at"] > 0
    assert resumed.metrics["results"] == expected.metrics["results"]
    pd.testing.assert_frame_equal(resumed.load().recommend(), expected.load().recommend())
