"""A job on a cluster whose GPUs others hold: it makes do or waits aloud for a time, and leaves nothing booked."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import pytest

import recray
from recray.base.files import Location
from recray.cluster import data, resources
from recray.cluster.replicas import Replicas
from recray.cluster.session import Cluster
from recray.cluster.train import train, train_each
from recray.cluster.tune import Search, run_trials
from recray.graph.settings import TrainSettings
from recray.llm.choice import Choice
from recray.llm.messages import Request
from recray.llm.replies import ReplyStore
from recray.llm.settings import LlmSettings
from tests.cluster.nodes import STAND_IN, fixed_nodes
from tests.support import wait_for

pytestmark = pytest.mark.slow
GPUS = 2


@pytest.fixture(scope="module")
def nodes():
    with fixed_nodes() as running:
        running.add(num_cpus=2, num_gpus=GPUS)
        yield running


@pytest.fixture
def cluster(nodes, tmp_path):
    with Cluster(Location.of(tmp_path)) as joined:
        yield joined
        groups = joined.ray.util.placement_group_table
    wait_for(lambda: all(group["state"] == "REMOVED" for group in groups().values()), 30)


@contextlib.contextmanager
def another_job_holding(cluster, gpus):
    group = cluster.ray.util.placement_group([{"GPU": gpus}])
    assert group.wait(60)
    try:
        yield
    finally:
        cluster.ray.util.remove_placement_group(group)


def hosted(**settings):
    return Choice(LlmSettings(command=STAND_IN, **settings), "vllm", "model", 4096, True)


def nothing(*arguments):
    pass


def test_replicas_take_the_free_gpus_only(cluster):
    with another_job_holding(cluster, 1):
        replicas = Replicas(cluster, hosted())
        (url,) = replicas.endpoint().urls
        assert httpx.post(f"{url}/chat/completions", json={}, trust_env=False).status_code == 401
        replicas.stop()
        wait_for(lambda: resources.free_gpus(cluster) == 1, 60)


def host_vllm(cluster):
    Replicas(cluster, hosted(start_timeout=2)).endpoint()


def ask_embedded(cluster):
    class Group:
        requests = (Request("Which one?", "token", 2, 1),)

    choice = Choice(LlmSettings(start_timeout=2), "embedded", "model", 4096, False)
    list(data.ask(cluster, choice, None, ReplyStore.of(cluster.store, "model"), [Group()], {}))


def train_nothing(cluster):
    train(cluster, TrainSettings(), nothing, nothing)


def run_a_trial(cluster):
    search = Search(points=[{}], space={}, count=1, goals={"ndcg@10": "max"}, known=[], grace=None, seed=0)
    run_trials(cluster, cluster.store / "tune", search, nothing, nothing, None, "auto")


@pytest.mark.parametrize(
    ("stage", "awaited", "setting"),
    [
        (host_vllm, "1 GPU(s) for vLLM", "llm.start_timeout"),
        (ask_embedded, "1 GPU(s) for the embedded LLM", "llm.start_timeout"),
        (train_nothing, "1 training worker(s) with 1 GPU(s) each", "RECRAY_WAIT_SECONDS"),
        (run_a_trial, "1 GPU(s) to run a trial on", "RECRAY_WAIT_SECONDS"),
    ],
)
def test_a_wait_for_gpus_says_what_it_is_for_and_ends(cluster, capsys, monkeypatch, stage, awaited, setting):
    monkeypatch.setenv("RECRAY_WAIT_SECONDS", "2")
    with another_job_holding(cluster, GPUS), pytest.raises(recray.RecrayError, match="Gave up") as raised:
        stage(cluster)
    assert awaited in str(raised.value) and setting in str(raised.value)
    assert f"Waiting for {awaited}" in capsys.readouterr().err
    assert not [file for file in cluster.store.files(recursive=True) if file.name.endswith(".pkl")]


def test_more_gpus_than_the_cluster_has_are_refused_at_once(cluster):
    with pytest.raises(recray.InputError, match=r"train.workers: 3 worker\(s\).* 2 can"):
        train(cluster, TrainSettings(workers=3), nothing, nothing)
    with pytest.raises(recray.InputError, match=r"llm.tensor_parallel"):
        Replicas(cluster, hosted(tensor_parallel=4))


def test_fits_run_side_by_side_on_the_gpus_that_the_jobs_own_replicas_held(cluster, tmp_path, capsys):
    def meet_the_other(name, shard, device):
        import time

        import ray

        (tmp_path / f"{name}.gpu").write_text(str(ray.get_gpu_ids()[0]))
        while len(list(tmp_path.glob("*.gpu"))) < 2:
            time.sleep(0.1)

    assert len(Replicas(cluster, hosted()).endpoint().urls) == GPUS
    train_each(cluster, TrainSettings(), [partial(meet_the_other, name) for name in "ab"], nothing)
    assert {file.read_text() for file in tmp_path.glob("*.gpu")} == {"0", "1"}
    wait_for(lambda: resources.free_gpus(cluster) == GPUS, 60)


def test_a_folder_that_another_node_lacks_is_refused(nodes, tmp_path, monkeypatch):
    """The nodes share this machine's disk, so the probe's file is taken away in place of that."""
    monkeypatch.setattr(Location, "write", lambda self, content: None)
    with pytest.raises(recray.InputError, match="not every node"), Cluster(Location.of(tmp_path)) as cluster:
        cluster.nodes()


def test_ray_data_gives_up_when_its_only_node_is_lost(nodes, cluster, tmp_path, monkeypatch):
    """It comes last, since it takes the module's worker node away."""

    def endless(rows):
        import time

        (tmp_path / "started").write_text(str(os.getpid()))
        time.sleep(600)

    monkeypatch.setenv("RECRAY_WAIT_SECONDS", "3")
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(data.spread, cluster, endless, 2 * data.SPREAD_BLOCK)
        wait_for(lambda: running.done() or (tmp_path / "started").exists())
        nodes.kill(*nodes.cluster.worker_nodes)
        with pytest.raises(recray.RecrayError, match=r"Gave up .* to score users on"):
            running.result(120)
