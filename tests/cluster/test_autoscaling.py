"""A rehearsal of cluster.yaml: Ray's real autoscaler starts its node types as processes, whose GPUs are numbers."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import recray
from recray.base.files import Location
from tests.cluster.nodes import BIN, autoscaling_head, gone, s3_bucket
from tests.llm.hub import StandInHub, write_small_qwen
from tests.support import QUICK, command, wait_for, words

pytestmark = pytest.mark.slow

# No llm.engine, llm.model or train.device.
JOB = QUICK | {"augment": {"quantile": 0.2, "votes": 2}, "refit": False}
JOB |= {"llm.verdict_seeds": 1, "llm.audition": False}  # the stand-in for vLLM would not pass it
JOB |= {"augment.ballot": "token"}  # nor can it give a text's likelihood
GRID = {"study.sampler": "grid", "study.search.model.cl_weight": [0.01, 0.1]}
MODEL = "Qwen/Qwen2.5-32B-Instruct"  # for the 80 GiB of the pretend card


@pytest.fixture(scope="module")
def bucket(sample):
    with s3_bucket(sample) as uri:
        yield uri


@pytest.fixture(scope="module")
def server_starts(tmp_path_factory):
    return tmp_path_factory.mktemp("starts")


@pytest.fixture(scope="module")
def head(bucket, server_starts, tmp_path_factory):
    """Two GPU nodes at most, so that two jobs compete for them."""
    with StandInHub(write_small_qwen(tmp_path_factory.mktemp("qwen"))) as hub:
        env = hub.new_machine(tmp_path_factory.mktemp("caches")) | {"STAND_IN_LOG": str(server_starts)}
        del env["NUMBA_CACHE_DIR"]  # compiling everything again would only cost time
        with autoscaling_head(env, max_workers=2) as running:
            yield running


def test_a_local_out_is_refused_before_any_node_starts(head, sample, tmp_path):
    job = command("run", *words(JOB | {"data.interactions": sample, "out": tmp_path}))
    result = subprocess.run(job, env=head.env | {"RAY_ADDRESS": head.address}, capture_output=True, text=True)
    assert (result.returncode, "not every node of the cluster can reach" in result.stderr) == (2, True), result.stderr
    assert len(head.listed("nodes")) == 1


def test_a_job_and_a_study_start_gpu_nodes_share_them_and_give_them_back(head, bucket, server_starts):
    def submit(verb, settings):
        # With no working folder: the nodes share one disk, and each new one would delete it.
        job = ["recray", verb, *words(settings | {"data.interactions": bucket("data"), "out": bucket(verb)})]
        subprocess.run(
            [BIN / "ray", "job", "submit", f"--address={head.dashboard}", "--", *job], env=head.env, check=True
        )

    assert head.live_workers() == []
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(submit, ["run", "tune"], [JOB, JOB | GRID]))

    for verb in ("run", "tune"):
        llm = json.loads((Location.of(bucket(verb)) / "metrics.json").read())["llm"]
        assert (llm["engine"], llm["model"], llm["failed"], llm["requests"] > 0) == ("vllm", MODEL, 0, True)
    assert len(recray.load(bucket("tune/best")).recommend("u1")) == 10

    starts = [json.loads(file.read_text()) for file in server_starts.iterdir()]
    assert {(start["model"], start["node"], start["gpus"]) for start in starts} == {(MODEL, "gpu", "0")}
    assert all(not psutil.pid_exists(start["pid"]) or gone(psutil.Process(start["pid"])) for start in starts)

    gpu_nodes = {node["node_id"] for node in head.listed("nodes") if node["resources_total"].get("GPU")}
    actors = [actor for actor in head.listed("actors") if actor["pid"]]
    for kind, jobs in (("ReplicaActor", 2), ("RayTrainWorker", 2), ("ImplicitFunc", 1)):  # the last runs Tune's trials
        some = [actor for actor in actors if actor["class_name"] == kind]
        assert len({actor["job_id"] for actor in some}) == jobs, kind
        assert {actor["node_id"] for actor in some} <= gpu_nodes, kind
        assert all(any(name.startswith("GPU") for name in actor["required_resources"]) for actor in some), kind

    head.stop_idle_nodes_soon()
    wait_for(lambda: time.sleep(1) or not head.live_workers(), 120)
