"""The server on real Ray Serve."""

import contextlib
import ipaddress
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pandas as pd
import psutil
import pytest
import yaml

import recray
from recray.api import recommend_to
from recray.cluster.serve import ServeSettings, replicas_running
from recray.cluster.session import Cluster, environment, local_cpus
from recray.serving.batching import Call
from tests.serving.shop import ONCE, after, lists
from tests.support import command, free_port, wait_for

pytestmark = pytest.mark.slow


def ask(client, user, **options):
    response = client.post("/recommend", json={"users": [user]}, **options)
    return [row["item"] for row in response.raise_for_status().json()["recommendations"]]


def replicas_of(server):
    found = []
    for child in server.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [child] if "ServeReplica" in " ".join(child.cmdline()) else []
    return found


def listening_addresses(processes):
    for process in processes:
        with contextlib.suppress(psutil.Error):
            for connection in process.net_connections("tcp"):
                if connection.status == psutil.CONN_LISTEN:
                    yield ipaddress.ip_address(connection.laddr.ip.removeprefix("::ffff:"))


def test_no_request_is_lost_to_a_new_model_or_a_killed_replica(copied, tmp_path):
    folder, log = copied("graph"), tmp_path / "log"
    old, done = lists(recray.load(folder).recommend()), threading.Event()
    users = list(after(ONCE)["user"].unique())

    def keep_asking(url):
        answers = []
        with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
            while not done.wait(0.02):
                answers.append((user := users[len(answers) % len(users)], ask(client, user)))
        return answers

    with open(log, "w") as stream, psutil.Popen(command("serve", folder, "--port", 0), stderr=stream) as server:
        try:
            wait_for(lambda: "Serving at" in log.read_text() or server.poll() is not None)
            assert server.poll() is None, log.read_text()
            url = re.search(r"Serving at (\S+)\.", log.read_text())[1]
            family = [server, *server.children(recursive=True)]
            assert all(address.is_loopback for address in listening_addresses(family))
            with ThreadPoolExecutor(3) as pool, httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                try:
                    clients = [pool.submit(keep_asking, url) for _ in range(3)]
                    first, _ = replicas_of(server)
                    first.kill()
                    recray.update(folder, after(ONCE))
                    new = lists(recray.load(folder).recommend())
                    wait_for(lambda: all(ask(client, user) == new[user] for user in users[:10]))
                    wait_for(lambda: len(set(replicas_of(server)) - {first}) == 2)
                finally:
                    done.set()
                answers = [answer for one in clients for answer in one.result()]
            assert answers and all(items in (old[user], new[user]) for user, items in answers)
            family = server.children(recursive=True)
        finally:
            server.terminate()
    assert server.returncode == 0, log.read_text()
    wait_for(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in family))


@pytest.fixture(scope="module")
def cluster():
    """A running cluster whose processes have a token."""
    with environment({"RECRAY_SERVE_TOKEN": "right"}), Cluster(None) as running:
        running.nodes()
        yield running


@pytest.mark.skipif(local_cpus() < 2, reason="two replicas book a CPU each")
@pytest.mark.filterwarnings("ignore::pydantic.PydanticDeprecatedSince20")  # Serve's own
def test_the_job_file_deploys_and_the_command_shares_its_cluster(cluster, trained, loaded):
    from ray import serve
    from ray._common.utils import import_attr
    from ray.serve.schema import ServeDeploySchema

    config = ServeDeploySchema(**yaml.safe_load((Path(recray.__file__).parents[1] / "jobs/serve.yaml").read_text()))
    [application], port = config.applications, free_port()
    arguments = application.args | {"run": trained("graph").out, "replicas": 1}
    expected = loaded("graph").recommend("u5")["item"].tolist()
    with contextlib.ExitStack() as stack:
        stack.callback(serve.shutdown)
        serve.start(http_options={"host": "127.0.0.1", "port": port})
        serve.run(import_attr(application.import_path)(arguments), name=application.name)
        deployed = serve.status().applications[application.name].deployments
        assert {deployment.name for deployment in application.deployments} < set(deployed)
        assert all(address.is_loopback for address in listening_addresses(psutil.Process().children(recursive=True)))

        with replicas_running(ServeSettings(**arguments)) as handle:
            [reply] = handle.answer.remote([Call("recommend", {"users": ["u5"], "k": 10})]).result().replies
        assert [row["item"] for row in json.loads(reply.body)["recommendations"]] == expected

        client = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60))
        assert client.post("/recommend", json={"users": ["u5"]}).status_code == 401
        assert ask(client, "u5", headers={"Authorization": "Bearer right"}) == expected
        assert list(serve.status().applications) == [application.name]


def test_recommending_on_a_cluster_gives_the_same_lists(cluster, loaded, tmp_path):
    recommend_to(str(tmp_path / "all.parquet"), loaded("graph"), on_cluster=True, k=5, cap=3)
    assert lists(pd.read_parquet(tmp_path / "all.parquet")) == lists(loaded("graph").recommend(k=5, cap=3))
