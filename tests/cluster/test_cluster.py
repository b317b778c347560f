"""Submitted jobs, two nodes over S3, and the cluster files."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

import recray
from recray.base.files import Location
from recray.cluster import data
from recray.cluster.session import LOOPBACK, QUIET, Cluster, environment, quiet_home
from tests.support import QUICK, free_port, wait_for, words

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
GRID = {"study.sampler": "grid", "study.search.model.cl_weight": [0.01, 0.1]}


def test_cluster_yaml_fits_rays_schema_and_is_closed():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = yaml.safe_load((ROOT / "cluster.yaml").read_text())
    validate_config(prepare_config(config))
    rules = config["provider"]["security_group"]["IpPermissions"]
    assert config["provider"]["use_internal_ips"]
    assert all(cidr["CidrIp"].startswith("10.") for rule in rules for cidr in rule["IpRanges"])
    starts = [line for key in ("head", "worker") for line in config[f"{key}_start_ray_commands"] if "ray start" in line]
    assert [("RAY_AUTH_MODE=token" in line, "0.0.0.0" in line) for line in starts] == [(True, False)] * 2


def test_a_private_cluster_listens_on_loopback_and_does_not_probe():
    with Cluster(None) as cluster:
        assert [node["NodeManagerAddress"] for node in cluster.nodes()] == ["127.0.0.1"]
        family = psutil.Process().children(recursive=True)
        sockets = [c for process in family for c in process.net_connections("inet")]
        addresses = {c.laddr.ip for c in sockets if c.status == "LISTEN"} | {c.raddr.ip for c in sockets if c.raddr}
        assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
        homes = {process.environ()["HOME"] for process in family if "gcs_server" in process.name()}
        assert [(Path(home) / "ray_bootstrap_config.yaml").exists() for home in homes] == [True]


def answers(url):
    with contextlib.suppress(httpx.HTTPError):
        return httpx.get(url, trust_env=False).status_code < 500


def test_ray_job_submit_runs_a_job_and_a_study(sample, tmp_path):
    port, dashboard = free_port(), free_port()
    with quiet_home() as home:
        env = (
            os.environ
            | LOOPBACK
            | {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0", "PATH": f"{BIN}:{os.environ['PATH']}"}
        )
        env |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16), "RAY_TMPDIR": home}
        start = (
            f"start --head --block --num-cpus=2 --node-ip-address=127.0.0.1 --port={port} --dashboard-port={dashboard}"
        )
        ports = [f"--dashboard-agent-listen-port={free_port()}", f"--ray-client-server-port={free_port()}"]
        with subprocess.Popen(
            [BIN / "ray", *start.split(), *ports], env=env, stdout=subprocess.PIPE, text=True
        ) as head:
            try:
                assert any("--block" in line for line in head.stdout)
                submit = [
                    BIN / "ray",
                    "job",
                    "submit",
                    f"--address=http://127.0.0.1:{dashboard}",
                    f"--working-dir={sample}",
                    "--",
                ]
                for verb, extra in (("run", {}), ("tune", GRID)):
                    settings = QUICK | extra | {"data.interactions": ".", "llm.engine": "none", "out": tmp_path / verb}
                    subprocess.run([*submit, "recray", verb, *words(settings)], env=env, check=True)
            finally:
                head.terminate()
    assert json.loads((tmp_path / "run/metrics.json").read_text())["data"]["users"] == 120
    assert len(recray.load(tmp_path / "tune/best").recommend("u1")) == 10


@pytest.fixture
def bucket():
    port = free_port()
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_DEFAULT_REGION": "us-east-1"}
    moto = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with environment(keys), subprocess.Popen(moto, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: answers(f"http://127.0.0.1:{port}"))
            httpx.put(f"http://127.0.0.1:{port}/runs", trust_env=False).raise_for_status()
            yield f"s3://runs/{{}}?scheme=http&endpoint_override=127.0.0.1:{port}&region=us-east-1".format
        finally:
            server.terminate()


@pytest.fixture
def nodes(bucket):
    """A head with no CPUs, so that all the work is on the node that gets killed."""
    with quiet_home() as home, environment(QUIET | LOOPBACK | {"HOME": home}):
        import ray
        from ray._private import ray_constants
        from ray.cluster_utils import Cluster as Nodes

        ray_constants.ENABLE_RAY_CLUSTER = False
        small = {"object_store_memory": 2**28, "node_ip_address": "127.0.0.1"}
        cluster = Nodes(initialize_head=True, head_node_args=small | {"num_cpus": 0, "include_dashboard": False})

        def replace_worker():
            for node in list(cluster.worker_nodes):
                raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
                for process in raylet.children(recursive=True):
                    with contextlib.suppress(psutil.NoSuchProcess):
                        process.kill()
                cluster.remove_node(node, allow_graceful=False)
            cluster.add_node(num_cpus=2, **small)

        try:
            replace_worker()
            ray.init(cluster.address, log_to_driver=False)
            yield replace_worker
        finally:
            ray.shutdown()
            cluster.shutdown()


def test_two_nodes_over_s3_survive_the_death_of_the_worker(nodes, bucket, sample, server, monkeypatch):
    for file in sample.iterdir():
        Location.of(bucket(f"data/{file.name}")).write(file.read_bytes())
    job = QUICK | {
        "data.interactions": bucket("data"),
        "llm": {"url": server.url, "concurrency": 4},
        "train.workers": 2,
        "refit": False,
    }
    job |= {"augment": {"quantile": 0.5, "votes": 2}, "model": {"dim": 16, "epochs": 150, "patience": None}}
    monkeypatch.setattr(data, "SPREAD_BLOCK", 100)
    expected = recray.run(job, out=bucket("whole")).metrics
    total, stages, killed = len(server.bodies), Location.of(bucket("hit/store/stages")), threading.Event()
    server.bodies.clear()
    server.fault = lambda body: None if len(server.bodies) < total / 2 or killed.wait(120) else (500, {})
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(recray.run, job, out=bucket("hit"))
        wait_for(lambda: running.done() or len(server.bodies) >= total / 2)
        nodes()
        killed.set()
        wait_for(lambda: running.done() or len(server.bodies) >= total)
        wait_for(
            lambda: (
                time.sleep(0.3)
                or running.done()
                or any("checkpoints" in f.path and f.name.endswith("json") for f in stages.files(True))
            )
        )
        nodes()
        found = running.result().metrics
    assert found["results"] == expected["results"]
    assert (found["training"]["votegcl"]["workers"], found["training"]["votegcl"]["resumed_at"] > 0) == (2, True)
    assert total <= len(server.bodies) <= total + 8  # those in flight, or being written

    study = recray.tune(job, GRID, "model.epochs=4", "train.workers=1", out=bucket("study"), store=bucket("hit/store"))
    assert study.trials["status"].tolist() == ["finished"] * 2
    assert len(recray.load(study).recommend("u1")) == 10


def test_a_folder_that_another_node_lacks_is_refused(nodes, sample, tmp_path, monkeypatch):
    """The nodes share this machine's disk, so the probe's file is taken away in place of that."""
    monkeypatch.setattr(Location, "write", lambda self, content: None)
    with pytest.raises(recray.InputError, match="not every node"):
        recray.run(QUICK, interactions=sample, out=tmp_path)
