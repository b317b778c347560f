"""Asks the GPU nodes what they have: their cards' memory, and vLLM."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass, replace

from recray.base.console import say
from recray.base.errors import RecrayError
from recray.cluster import card
from recray.cluster.autoscaler import ANSWER_SECONDS
from recray.cluster.booking import Booking
from recray.cluster.devices import DRIVER_ADVICE
from recray.cluster.resources import Share
from recray.cluster.session import Cluster
from recray.cluster.waiting import Wait
from recray.llm.choice import Hardware
from recray.llm.replica import vllm_command
from recray.llm.settings import LlmSettings


@dataclass(frozen=True)
class GpuNode:
    """The GiB of `memory` of a machine's smallest card, or 0 if torch can use none; and whether it has `vllm`."""

    memory: float
    vllm: bool


def ask_this_machine() -> GpuNode:
    """Reads the cards' properties in a short process, which allocates nothing on them."""
    environment = dict(os.environ)
    if not environment.get("CUDA_VISIBLE_DEVICES"):  # Ray may hide the cards from a task that books none
        environment.pop("CUDA_VISIBLE_DEVICES", None)
    command = [sys.executable, "-P", card.__file__]
    try:
        answer = subprocess.run(command, env=environment, capture_output=True, check=True, timeout=ANSWER_SECONDS)
        memories = json.loads(answer.stdout.splitlines()[-1])
    except subprocess.SubprocessError:
        memories = []
    return GpuNode(memory=min(memories, default=0), vllm=vllm_command(LlmSettings()) is not None)


def _gpu_node_ids(cluster: Cluster) -> list[str]:
    return [node["NodeID"] for node in cluster.nodes() if node["Resources"].get("GPU")]


def _ask_nodes(cluster: Cluster) -> list[GpuNode]:
    """The answers of the live GPU nodes. Asking needs no free GPU, so it never waits for another job."""
    ray = cluster.ray
    ask = ray.remote(num_cpus=0)(ask_this_machine)
    on_node = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
    asked = [ask.options(scheduling_strategy=on_node(node, soft=False)).remote() for node in _gpu_node_ids(cluster)]
    answers, fault = [], "they were stopped"
    for answer in asked:
        try:
            answers.append(ray.get(answer, timeout=2 * ANSWER_SECONDS))
        except ray.exceptions.RayError as error:  # an idle node may be stopped at any moment
            fault = str(error)
    if not answers:
        raise RecrayError(f"None of the cluster's GPU nodes said what card it has: {fault}")
    return answers


def _ask_cluster(cluster: Cluster) -> list[GpuNode]:
    with contextlib.ExitStack() as held:
        if not _gpu_node_ids(cluster):
            say("Starting a GPU node, to size the work by its card.")
            held.enter_context(Booking(cluster, Share(threads=1, cpus=0, gpus=1), count=1))
            wait = Wait("the autoscaler to start a GPU node")
            while not _gpu_node_ids(cluster):
                wait.pause()
        return _ask_nodes(cluster)


def with_cards(cluster: Cluster, counted: Hardware) -> Hardware:
    """`counted`, with the memory of the smallest card on `cluster`, and whether all its GPU nodes have vLLM."""
    nodes = _ask_cluster(cluster) if cluster.joined else [ask_this_machine()]
    memory = min(node.memory for node in nodes)
    if not memory:
        say(f"torch can't read a GPU's memory, so the work is sized as for a CPU. {DRIVER_ADVICE}")
    return replace(counted, gpu_memory=memory, vllm=all(node.vllm for node in nodes) if cluster.joined else None)
