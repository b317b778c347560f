"""A cluster of one machine: Train workers and an embedded LLM are kept between stages, and vLLM is hosted."""

import os
import shlex
from functools import partial
from types import SimpleNamespace

import httpx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components

import recray
from recray.base.files import Location
from recray.cluster import data
from recray.cluster.fits import chains
from recray.cluster.replicas import Replicas
from recray.cluster.session import Cluster
from recray.cluster.train import train, train_each
from recray.graph.settings import TrainSettings
from recray.llm.choice import Choice
from recray.llm.messages import Reply
from recray.llm.replies import ReplyStore
from recray.llm.settings import LlmSettings
from tests.llm.hub import write_small_qwen
from tests.llm.support import poll

ONE_CPU_WORKER = TrainSettings(device="cpu")


def nothing(*arguments):
    pass


def test_workers_start_once_outlive_a_crash_and_pass_on_a_refusal(ray_cluster, tmp_path):
    def note_process(name, shard, device):
        (tmp_path / name).write_text(f"{os.getpid()} {shard.rank} {shard.size} {device}")

    def crash_once(shard, device):
        if not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os._exit(1)

    def refuse(shard, device):
        raise recray.InputError("model.lr: too high")

    with Cluster(Location.of(tmp_path)) as cluster:
        train(cluster, ONE_CPU_WORKER, partial(note_process, "first"), nothing)
        works = [partial(note_process, "second"), crash_once, partial(note_process, "third")]
        train_each(cluster, ONE_CPU_WORKER, works, nothing)
        first, second, third = ((tmp_path / name).read_text() for name in ("first", "second", "third"))
        assert first == second != third
        assert first.endswith(" 0 1 cpu")
        with pytest.raises(recray.InputError, match=r"^model.lr: too high$"):
            train(cluster, ONE_CPU_WORKER, refuse, nothing)
        assert {group["state"] for group in cluster.ray.util.placement_group_table().values()} == {"REMOVED"}


def test_workers_that_can_never_start_end_the_run(ray_cluster, tmp_path):
    (tmp_path / "env.yaml").write_text(f"py_modules: [file://{tmp_path}/missing.zip]")
    settings = TrainSettings(device="cpu", runtime_env=str(tmp_path / "env.yaml"))
    with Cluster(Location.of(tmp_path)) as cluster, pytest.raises(recray.RecrayError, match=r"missing.zip"):
        train(cluster, settings, lambda shard, device: None, nothing)


def answers_to(cluster, choice, endpoint, user):
    replies = ReplyStore.of(cluster.store, choice.model)
    batches = data.ask(cluster, choice, endpoint, replies, [poll(name=user, votes=2)], {})
    return [answer for _, answers in batches for answer in answers.values()]


def test_an_embedded_model_is_loaded_once_for_several_stages(ray_cluster, tmp_path):
    folder = write_small_qwen(tmp_path / "model")
    choice = Choice.local(LlmSettings(), "embedded", str(folder))
    with Cluster(Location.of(tmp_path)) as cluster:
        first = answers_to(cluster, choice, None, "Ann")
        (folder / "model.safetensors").unlink()
        second = answers_to(cluster, choice, None, "Bo")
    assert [type(answer) for answer in first + second] == [Reply] * 4


@pytest.mark.skipif(not os.environ.get("RECRAY_TEST_VLLM"), reason="RECRAY_TEST_VLLM is not set")
def test_a_real_vllm_is_hosted_behind_a_key_and_stops(ray_cluster, llm_model, tmp_path):
    """RECRAY_TEST_VLLM is the command that starts a server, up to the model's name."""
    arguments = ["--enforce-eager", "--dtype", "float32"]  # many CPUs only emulate bfloat16
    settings = LlmSettings(command=shlex.split(os.environ["RECRAY_TEST_VLLM"]), arguments=arguments)
    choice = Choice.local(settings, "vllm", llm_model)
    with Cluster(Location.of(tmp_path)) as cluster:
        endpoint = Replicas(cluster, choice).endpoint()
        models = f"{endpoint.urls[0]}/models"
        assert httpx.get(models, trust_env=False).status_code == 401
        assert [type(answer) for answer in answers_to(cluster, choice, endpoint, "Ann")] == [Reply] * 2
        cluster.release_idle()
        with pytest.raises(httpx.ConnectError):
            httpx.get(models, trust_env=False)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=12))
def test_chains_are_the_connected_groups_of_fits_in_a_workable_order(links):
    fits, graph = [], np.zeros((len(links), len(links)))
    for number, starts_from in enumerate(links):
        earlier, teacher = (fits[other] if other < number else None for other in starts_from)
        fits.append(SimpleNamespace(entry=number, earlier=earlier, teacher=teacher))
        graph[number, [other for other in starts_from if other < number]] = 1
    found = chains(fits)
    assert sorted(fit.entry for chain in found for fit in chain) == list(range(len(fits)))
    assert len(found) == connected_components(graph, directed=False)[0]
    for chain in found:
        for place, fit in enumerate(chain):
            assert all(other in chain[:place] for other in (fit.earlier, fit.teacher) if other)
