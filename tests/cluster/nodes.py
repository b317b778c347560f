"""Ray clusters and an S3 server for the tests, all on loopback."""

import contextlib
import json
import os
import secrets
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import httpx
import psutil
import yaml

from recray.base.files import Location
from recray.cluster.session import LOOPBACK, QUIET, environment, quiet_home
from tests.support import free_port, wait_for

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
GPU_NODE = Path(__file__).parent / "gpu_node"
STAND_IN = [sys.executable, str(GPU_NODE / "bin/vllm"), "serve"]
OBJECT_STORE = 2**27
# Ray would start an idle Python process for each of a node's CPUs.
NO_IDLE_WORKERS = {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
# Many nodes share a few cores, so Ray must not take a slow one for dead, nor spend those cores on metrics.
PATIENT = {"RAY_raylet_start_wait_time_s": "300", "RAY_agent_register_timeout_ms": "300000"}
PATIENT |= {"RAY_worker_register_timeout_seconds": "300", "RAY_health_check_timeout_ms": "60000"}
PATIENT |= {"RAY_enable_metrics_collection": "0", "REPORTER_UPDATE_INTERVAL_MS": "60000"}


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def python_path(*folders):
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get("PYTHONPATH")]))


def answers(url):
    with contextlib.suppress(httpx.HTTPError):
        return httpx.get(url, trust_env=False).status_code < 500


@contextlib.contextmanager
def s3_bucket(data):
    """Yields a function from a name to its URI. The files of the folder `data` are under the name "data"."""
    port = free_port()
    keys = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_DEFAULT_REGION": "us-east-1"}
    moto = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with environment(keys), subprocess.Popen(moto, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: answers(f"http://127.0.0.1:{port}"))
            httpx.put(f"http://127.0.0.1:{port}/runs", trust_env=False).raise_for_status()
            uri = f"s3://runs/{{}}?scheme=http&endpoint_override=127.0.0.1:{port}&region=us-east-1".format
            for file in data.iterdir():
                Location.of(uri(f"data/{file.name}")).write(file.read_bytes())
            yield uri
        finally:
            server.terminate()


class FixedNodes:
    """A head with no CPUs, and workers that the test adds and kills."""

    def __init__(self):
        from ray.cluster_utils import Cluster

        self._small = {"object_store_memory": OBJECT_STORE, "node_ip_address": "127.0.0.1"}
        head = self._small | {"num_cpus": 0, "include_dashboard": False}
        self.cluster = Cluster(initialize_head=True, head_node_args=head)

    def add(self, **resources):
        return self.cluster.add_node(**resources, **self._small)

    def kill(self, node):
        kill(psutil.Process(node.all_processes["raylet"][0].process.pid).children(recursive=True))
        self.cluster.remove_node(node, allow_graceful=False)


@contextlib.contextmanager
def fixed_nodes():
    """Yields `FixedNodes` that this process has joined."""
    with quiet_home() as home, environment(QUIET | LOOPBACK | NO_IDLE_WORKERS | PATIENT | {"HOME": home}):
        import ray
        from ray._private import ray_constants

        ray_constants.ENABLE_RAY_CLUSTER = False
        nodes = FixedNodes()
        try:
            ray.init(nodes.cluster.address, log_to_driver=False)
            yield nodes
        finally:
            ray.shutdown()
            nodes.cluster.shutdown()


@dataclass
class Head:
    """An autoscaling cluster, as its user reaches it: by its address or its dashboard."""

    address: str
    dashboard: str
    env: dict

    def listed(self, kind):
        """Ray's records of all the "nodes", "actors" or "placement_groups" that there have been."""
        response = httpx.get(
            f"{self.dashboard}/api/v0/{kind}?detail=1&limit=1000",
            headers={"Authorization": f"Bearer {self.env['RAY_AUTH_TOKEN']}"},
            trust_env=False,
            timeout=60,
        )
        return response.raise_for_status().json()["data"]["result"]["result"]

    def stop_idle_nodes_soon(self):
        """The autoscaler reads its file again at each turn."""
        file = Path(self.env["HOME"], "ray_bootstrap_config.yaml")
        file.with_suffix(".new").write_text(json.dumps(json.loads(file.read_text()) | {"idle_timeout_minutes": 0.02}))
        file.with_suffix(".new").replace(file)

    def live_workers(self):
        return [node for node in self.listed("nodes") if node["state"] == "ALIVE" and not node["is_head_node"]]


def _on_fake_provider(config, address):
    """`config`, a cluster.yaml, with its cloud replaced by processes on this machine."""
    from ray.autoscaler._private.fake_multi_node import node_provider as fake

    types = dict(config["available_node_types"])
    types[fake.FAKE_HEAD_NODE_TYPE] = types.pop(config["head_node_type"]) | {"max_workers": 0}
    for node_type in types.values():
        node_type["node_config"] = {}
        node_type["resources"]["object_store_memory"] = OBJECT_STORE
    provider = {
        "type": "external",
        "module": f"{fake.__name__}.FakeMultiNodeProvider",
        "head_node_id": fake.FAKE_HEAD_NODE_ID,
        "gcs_address": address,
        "launch_multiple": True,
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
    }
    kept = {key: config[key] for key in ("cluster_name", "max_workers", "idle_timeout_minutes")}
    for step in ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray"):
        kept[f"{step}_commands"] = []
    kept |= {"auth": {}, "docker": {}, "file_mounts": {}, "cluster_synced_files": [], "upscaling_speed": 1.0}
    return kept | {"provider": provider, "available_node_types": types, "head_node_type": fake.FAKE_HEAD_NODE_TYPE}


@contextlib.contextmanager
def autoscaling_head(env, **changes):
    """Ray's real autoscaler over cluster.yaml's node types, with `changes` to that file's top-level keys."""
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

    port, dashboard = free_port(), free_port()
    config = yaml.safe_load((ROOT / "cluster.yaml").read_text()) | changes
    head_cpus = config["available_node_types"][config["head_node_type"]]["resources"]["CPU"]
    for node_type in config["available_node_types"].values():
        node_type["max_workers"] = min(node_type.get("max_workers", 0), config["max_workers"])
    with quiet_home() as home:
        # Where `ray up` leaves it. Because it is there, Ray does not ask a metadata service which cloud this is.
        file = Path(home) / "ray_bootstrap_config.yaml"
        file.write_text(json.dumps(_on_fake_provider(config, f"127.0.0.1:{port}")))
        env = env | LOOPBACK | NO_IDLE_WORKERS | {"HOME": home, "RAY_TMPDIR": home, "RAY_USAGE_STATS_ENABLED": "0"}
        env |= PATIENT | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        env |= {"PATH": f"{BIN}:{os.environ['PATH']}", "PYTHONPATH": python_path(GPU_NODE)}
        env |= {"OMP_WAIT_POLICY": "PASSIVE"}  # each node claims 16 cores
        fake = {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "2"}
        fake |= {"RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID}
        options = {
            "autoscaling-config": "~/ray_bootstrap_config.yaml",
            "num-cpus": head_cpus,
            "object-store-memory": OBJECT_STORE,
            "node-ip-address": "127.0.0.1",
            "port": port,
            "dashboard-port": dashboard,
            "dashboard-agent-listen-port": free_port(),
            "ray-client-server-port": free_port(),
        }
        command = [BIN / "ray", "start", "--head", "--block", *(f"--{key}={value}" for key, value in options.items())]
        with subprocess.Popen(command, env=env | fake, stdout=subprocess.PIPE, text=True) as head:
            try:
                assert any("--block" in line for line in head.stdout), "the head did not start"
                yield Head(f"127.0.0.1:{port}", f"http://127.0.0.1:{dashboard}", env)
            finally:
                family = psutil.Process(head.pid).children(recursive=True)  # the worker nodes among them
                head.kill()
                kill(family)
