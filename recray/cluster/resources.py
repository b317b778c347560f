"""What a stage may ask of the cluster. Ray waits for ever for a request that can't be met, so none is made."""

from __future__ import annotations

import math
from dataclasses import dataclass

from recray.base.errors import InputError
from recray.cluster.session import Cluster, local_cpus
from recray.llm.choice import Hardware

# GiB, by Ray's name for the card. An unknown one counts as the smallest.
GPU_MEMORY = {
    "T4": 16,
    "V100": 16,
    "L4": 22,
    "A10G": 22,
    "A100": 40,
    "L40S": 44,
    "A100-80G": 80,
    "H100": 80,
    "H200": 140,
}
MAX_AUTOSCALED = 1024


@dataclass(frozen=True)
class Share:
    """One worker's."""

    threads: int
    cpus: float
    gpus: int


def _machines(cluster: Cluster) -> list[dict[str, float]]:
    """The nodes at hand, or those that the autoscaler can add if they have GPUs that these lack."""
    live = [node["Resources"] for node in cluster.nodes()]
    planned = [has for has, most in cluster.worker_groups() for _ in range(most if most > 0 else MAX_AUTOSCALED)]
    more = any(sum(m.get(kind, 0) for m in planned) > sum(m.get(kind, 0) for m in live) for kind in ("GPU", "CPU"))
    return planned if more else live


def hardware(cluster: Cluster) -> Hardware:
    if not cluster.joined:
        import torch

        count = torch.cuda.device_count()
        return Hardware(local_cpus(), count, torch.cuda.get_device_properties(0).total_memory / 2**30 if count else 0)
    machines = _machines(cluster)
    kinds = [key.partition(":")[2] for machine in machines for key in machine if key.startswith("accelerator_type:")]
    gpus = int(sum(machine.get("GPU", 0) for machine in machines))
    memory = min((GPU_MEMORY.get(kind, 16) for kind in kinds), default=16) if gpus else 0
    return Hardware(max(sum(machine.get("CPU", 0) for machine in machines), 1), gpus, memory)


def gpu_places(cluster: Cluster, gpus_each: int) -> int:
    return sum(int(machine.get("GPU", 0)) // gpus_each for machine in _machines(cluster))


def cpu_nodes(cluster: Cluster) -> int:
    return max(sum(machine.get("CPU", 0) > 0 for machine in _machines(cluster)), 1)


def share(cluster: Cluster, workers: int, gpus_each: int, key: str) -> Share:
    if gpus_each and (places := gpu_places(cluster, gpus_each)) < workers:
        raise InputError(f"{key}: {workers} worker(s) with {gpus_each} GPU(s) each can't be placed; {places} can.")
    sizes = [m["CPU"] for m in _machines(cluster) if m.get("CPU", 0) > 0 and m.get("GPU", 0) >= gpus_each] or [1]
    cores = min(sizes) / math.ceil(workers / len(sizes))
    # Half of what is free is booked, so that the work still fits if a node dies or the caller holds some CPUs.
    free = cluster.ray.available_resources().get("CPU", 0) / (workers + len(sizes))
    return Share(max(int(cores), 1), math.floor(min(cores / 2, free, 1) * 100) / 100, gpus_each)


def wants_gpu(cluster: Cluster, device: str) -> int:
    return int(device == "cuda" or (device == "auto" and hardware(cluster).gpus > 0))
