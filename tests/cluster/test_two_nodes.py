"""A job over S3 on two worker nodes, which die in the middle of it."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import psutil
import pytest
from typer.testing import CliRunner

import recray
from recray.base.files import Location
from recray.cli import app
from recray.cluster import data
from tests.cluster.nodes import fixed_nodes, kill, s3_bucket
from tests.support import QUICK, FakeServer, wait_for

pytestmark = pytest.mark.slow
IN_FLIGHT = 4


@pytest.fixture(scope="module")
def bucket(sample):
    with s3_bucket(sample) as uri:
        yield uri


@pytest.fixture(scope="module")
def nodes(bucket):
    with fixed_nodes() as running:
        running.add(num_cpus=1)
        running.add(num_cpus=1)
        yield running


@pytest.fixture(scope="module")
def server():
    with FakeServer() as fake:
        yield fake


@pytest.fixture(scope="module")
def job(bucket, server):
    return QUICK | {
        "data.interactions": bucket("data"),
        "llm": {"url": server.url, "concurrency": IN_FLIGHT, "audition": False, "verdict_seeds": 1},
        "augment": {"quantile": 0.5, "votes": 2},
        "model": {"dim": 16, "epochs": 200, "patience": None},
        "train.workers": 2,
        "refit": False,
    }


@pytest.fixture(scope="module")
def undisturbed(nodes, bucket, job):
    return recray.run(job, out=bucket("whole"))


def processes_named(part):
    found = []
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if part in " ".join(process.cmdline()[:1]):
                found.append(process)
    return found


def test_deaths_during_the_votes_and_during_training_change_no_result(nodes, bucket, job, server, undisturbed):
    total, store, killed = len(server.bodies), Location.of(bucket("hit/store")), threading.Event()
    server.bodies.clear()
    server.fault = lambda body: None if len(server.bodies) < total / 2 or killed.wait(120) else (500, {})

    def has_checkpoint():
        time.sleep(0.3)
        return any("checkpoints" in file.path and file.name.endswith("json") for file in store.files(recursive=True))

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(recray.run, job, out=bucket("hit"))
        wait_for(lambda: running.done() or len(server.bodies) >= total / 2)
        askers = processes_named("LlmWorker")
        kill(askers)
        killed.set()
        wait_for(lambda: running.done() or len(server.bodies) >= total)
        wait_for(lambda: running.done() or has_checkpoint())
        nodes.kill(next(iter(nodes.cluster.worker_nodes)))
        found = running.result().metrics
    assert askers
    assert found["results"] == undisturbed.metrics["results"]
    assert (found["training"]["votegcl"]["workers"], found["training"]["votegcl"]["resumed_at"] > 0) == (2, True)
    assert total <= len(server.bodies) <= total + 2 * IN_FLIGHT  # those in flight, or being written


def test_recommend_on_ray_gives_the_lists_of_one_process(nodes, bucket, undisturbed, tmp_path, monkeypatch):
    import ray

    def block_workers():
        return sum("BlockWorker" in actor["ActorClassName"] for actor in ray._private.state.actors().values())

    monkeypatch.setattr(data, "SPREAD_BLOCK", 50)
    before = block_workers()
    for name, options in (("here.csv", []), ("spread.csv", ["--ray"])):
        result = CliRunner().invoke(app, ["recommend", bucket("whole"), "--out", str(tmp_path / name), *options])
        assert result.exit_code == 0, result.output
    here = pd.read_csv(tmp_path / "here.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "spread.csv"), here, rtol=1e-5)
    assert (len(here), block_workers() > before) == (120 * 10, True)
