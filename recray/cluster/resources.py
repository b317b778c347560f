"""What a stage may ask of the cluster. A request that can never be met is refused at once."""

from __future__ import annotations

import math
from dataclasses import dataclass

from recray.base.errors import InputError
from recray.cluster.autoscaler import HEAD, Resources
from recray.cluster.session import Cluster, local_cpus
from recray.llm.choice import Hardware

LEAST_CPUS = 0.01
TOKEN_MEMORY = 2**20  # bytes
MOST_UNASKED = 8  # GPU workers that nodes are started for when no setting gives their number


@dataclass(frozen=True)
class Share:
    """One worker's part of a node: the `threads` that it may run, and the `cpus` and `gpus` that it books."""

    threads: int
    cpus: float
    gpus: int

    @property
    def bundle(self) -> Resources:
        """The share as a request to Ray."""
        wanted = {resource: amount for resource, amount in (("CPU", self.cpus), ("GPU", self.gpus)) if amount}
        # Ray refuses a request for nothing. But a node type that lists no memory is never started for one that has any.
        return wanted or {"memory": float(TOKEN_MEMORY)}

    def __str__(self) -> str:
        return f"{self.gpus} GPU(s)" if self.gpus else f"{self.cpus:g} CPU(s)"


def _total(machines: list[Resources], resource: str) -> float:
    return sum(machine.get(resource, 0) for machine in machines)


def _live(cluster: Cluster) -> list[Resources]:
    return [node["Resources"] for node in cluster.nodes()]


def _machines(cluster: Cluster, resource: str) -> list[Resources]:
    """The nodes at hand, or those of the fully grown cluster if that has more of `resource`."""
    live = _live(cluster)
    grown = cluster.autoscaling.largest(resource) + [node for node in live if HEAD in node]
    return grown if _total(grown, resource) > _total(live, resource) else live


def _places(machines: list[Resources], gpus_each: int) -> int:
    return sum(int(machine.get("GPU", 0)) // gpus_each for machine in machines)


def capacity(cluster: Cluster) -> Hardware:
    """The CPUs and GPUs that `cluster` has or can grow to. It starts nothing, so it leaves the GPUs' memory out."""
    if not cluster.joined:
        import torch

        return Hardware(cpus=local_cpus(), gpus=torch.cuda.device_count())  # counting does not initialise CUDA
    cpus, gpus = (_total(_machines(cluster, resource), resource) for resource in ("CPU", "GPU"))
    return Hardware(cpus=max(cpus, 1), gpus=int(gpus))


def hardware(cluster: Cluster) -> Hardware:
    """The `capacity` of `cluster`, with what its GPU nodes say of their cards. If none is up, one is started."""
    from recray.cluster.survey import with_cards

    found = capacity(cluster)
    if found.gpus and cluster.surveyed is None:
        cluster.surveyed = with_cards(cluster, found)
    return cluster.surveyed or found


def wants_gpu(cluster: Cluster, device: str) -> int:
    """The GPUs that a worker books, 0 or 1, when `device` is "auto", "cpu" or "cuda"."""
    if device != "auto":
        return int(device == "cuda")
    return int(gpu_places(cluster, 1) > 0 and capacity(cluster).gpus > 0)


def gpu_places(cluster: Cluster, gpus_each: int) -> int:
    """How many workers of `gpus_each` GPUs fit on `cluster` when it is fully grown and idle."""
    return _places(_machines(cluster, "GPU"), gpus_each)


def gpu_workers(cluster: Cluster, gpus_each: int) -> int:
    """How many workers of `gpus_each` GPUs to ask `cluster` for, when no setting says."""
    at_hand = _places(_live(cluster), gpus_each)
    return max(at_hand, min(gpu_places(cluster, gpus_each), MOST_UNASKED), 1)


def gpus_to_come(cluster: Cluster) -> int:
    """The GPUs of the nodes that the autoscaler of `cluster` has yet to start."""
    return int(_total(_machines(cluster, "GPU"), "GPU") - _total(_live(cluster), "GPU"))


def free_gpus(cluster: Cluster) -> int:
    """The GPUs of `cluster` that nobody has booked, those of nodes to come included."""
    return int(cluster.ray.available_resources().get("GPU", 0)) + gpus_to_come(cluster)


def cpu_nodes(cluster: Cluster) -> int:
    """How many live nodes of `cluster` offer CPUs; 1 if none does yet."""
    return max(sum(machine.get("CPU", 0) > 0 for machine in _live(cluster)), 1)


def share(cluster: Cluster, workers: int, gpus_each: int, key: str) -> Share:
    """Each worker's share when `workers` of them, with `gpus_each` GPUs, run on `cluster`.

    Raises an InputError that names the setting `key` if they can never be placed.
    """
    if gpus_each and (places := gpu_places(cluster, gpus_each)) < workers:
        raise InputError(f"{key}: {workers} worker(s) with {gpus_each} GPU(s) each can't be placed; {places} can.")
    live, machines = _live(cluster), _machines(cluster, "GPU" if gpus_each else "CPU")
    hosts = [machine for machine in machines if machine.get("CPU", 0) > 0 and machine.get("GPU", 0) >= gpus_each]
    if not hosts:
        return Share(threads=1, cpus=0, gpus=gpus_each)
    cores = min(host["CPU"] for host in hosts) / math.ceil(workers / len(hosts))
    threads = max(int(cores), 1)
    if gpus_each:  # the GPU picks the node. CPUs would only be one more thing to wait for
        return Share(threads=threads, cpus=0, gpus=gpus_each)

    # At most half is booked, so that the work still fits if a node dies or the caller holds some CPUs.
    free = cluster.ray.available_resources().get("CPU", 0) + _total(machines, "CPU") - _total(live, "CPU")
    cpus = min(cores / 2, free / (workers + len(hosts)), 1)
    cpus = math.floor(cpus / LEAST_CPUS) * LEAST_CPUS
    if any(not machine.get("CPU") for machine in live):  # with no CPUs booked, the work could land on such a head
        cpus = max(cpus, LEAST_CPUS)
    return Share(threads=threads, cpus=round(cpus, 2), gpus=0)
