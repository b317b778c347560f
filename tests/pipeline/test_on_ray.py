"""Whole runs on real Ray."""

import contextlib
import json
import os
import signal
import subprocess

import pandas as pd
import psutil
import pytest
import ray

import recray
from tests.pipeline.support import served
from tests.support import QUICK, SMALL, command, wait_for, words

pytestmark = pytest.mark.usefixtures("ray_cluster")


@pytest.fixture
def run(sample, tmp_path):
    def go(*changes):
        return recray.run(QUICK, {"data.interactions": sample, "out": tmp_path / "run", "llm.engine": "none"}, *changes)

    return go


def actor_classes():
    return {actor["ActorClassName"] for actor in ray._private.state.actors().values()}


def test_a_default_run_goes_through_ray_data_ray_train_and_dgl(sample, tmp_path, llm_model):
    job = {"data.interactions": sample, "out": tmp_path, "llm.model": llm_model, "model": SMALL, "retriever": SMALL}
    job |= {
        "llm.audition": False,
        "augment": {"quantile": 0.05, "votes": 2, "history": 3},
        "rerank": {"users": 4, "history": 2, "top": 10},
    }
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


def test_two_workers_train_the_same_model_as_one(run, tmp_path):
    one, two = (
        run({"train.workers": n, "out": tmp_path / str(n), "model.batch_size": 256}).metrics["training"]["votegcl"]
        for n in (1, 2)
    )
    assert (one["workers"], two["workers"]) == (1, 2)
    assert [point["loss"] for point in two["curve"]] == pytest.approx(
        [point["loss"] for point in one["curve"]], rel=1e-3
    )


def test_a_killed_run_resumes_and_equals_an_uninterrupted_one(run, sample, server, tmp_path):
    """The killed runs have a private Ray, the first of them on one core."""
    job = served(server) | {
        "augment": {"quantile": 1, "votes": 2},
        "llm.concurrency": 4,
        "model": {"epochs": 200, "patience": None},
        "refit": False,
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
    kill_when(lambda: len(server.bodies) >= total and any(out.glob("store/stages/fit-*/checkpoints/*/*.json")))
    resumed = run(job)
    assert len(server.bodies) <= total + 8  # those in flight, or being written
    assert resumed.metrics["training"]["votegcl"]["resumed_at"] > 0
    assert resumed.metrics["results"] == expected.metrics["results"]
    pd.testing.assert_frame_equal(resumed.load().recommend(), expected.load().recommend())


def test_gpus_that_can_never_be_placed_are_refused_before_training(run, tmp_path):
    with pytest.raises(recray.InputError, match="can't be placed"):
        run({"train": {"device": "cuda", "workers": 999}})
    assert not list(tmp_path.rglob("fit-*/*.safetensors"))
