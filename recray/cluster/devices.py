"""The threads and the device of a worker, and the process group that joins several."""

from __future__ import annotations

import os
import socket
import sys
import tempfile
import uuid
from datetime import timedelta
from typing import Any

from recray.base.errors import InputError

LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
DRIVER_ADVICE = "Check that torch is a CUDA build, and that the NVIDIA driver is new enough for it (580 for CUDA 13)."
MEETING_TIMEOUT = timedelta(minutes=30)


def use_threads(count: int) -> None:
    """Gives this worker's numeric libraries `count` threads. Ray starts a worker with one."""
    from threadpoolctl import threadpool_limits

    os.environ["OMP_NUM_THREADS"] = str(count)  # for those that load later
    threadpool_limits(count)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(count)


def can_use_gpu(booked: int, wanted: str) -> bool:
    """Whether this worker computes on a GPU.

    Args:
        booked: The GPUs that it holds. With none, it never touches one.
        wanted: The setting `train.device`. Under "cuda", a card that torch can't use is an InputError.
    """
    if not booked:
        return False
    import torch

    if wanted == "cuda" and not torch.cuda.is_available():
        raise InputError(f"train.device=cuda, but torch can't use the GPU of {socket.gethostname()}. {DRIVER_ADVICE}")
    return torch.cuda.is_available()


def _file_store(size: int) -> Any:
    """For workers on one machine. It opens no port."""
    from ray.train.collective import broadcast_from_rank_zero
    from torch import distributed

    path = os.path.join(tempfile.gettempdir(), f"recray-workers-{uuid.uuid4().hex}")
    return distributed.FileStore(broadcast_from_rank_zero(path), size)


def _tcp_store(rank: int, size: int, host: str) -> Any:
    """For workers on several nodes. It listens on the first one's address; left alone, it would take them all."""
    from ray.train.collective import broadcast_from_rank_zero
    from torch import distributed

    if rank > 0:
        first_host, port = broadcast_from_rank_zero(None)
        return distributed.TCPStore(first_host, port, size, timeout=MEETING_TIMEOUT)
    listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    port = listener.getsockname()[1]
    broadcast_from_rank_zero((host, port))
    return distributed.TCPStore(
        host, port, size, is_master=True, timeout=MEETING_TIMEOUT, master_listen_fd=listener.detach()
    )


def join_workers(on_gpu: bool) -> None:
    """Makes torch's process group of a Ray Train run's workers: over NCCL if `on_gpu`, and otherwise over gloo.

    Ray's `TorchTrainer` would listen on every interface, even for one worker. Workers on one node keep to loopback.
    """
    import ray.train
    from torch import distributed

    context, host = ray.train.get_context(), ray.util.get_node_ip_address()
    rank, size = context.get_world_rank(), context.get_world_size()
    one_node = context.get_local_world_size() == size
    if one_node or host == "127.0.0.1":
        os.environ |= {"GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE, "NCCL_SOCKET_IFNAME": LOOPBACK_INTERFACE}
    store = _file_store(size) if one_node else _tcp_store(rank, size, host)
    distributed.init_process_group("nccl" if on_gpu else "gloo", store=store, rank=rank, world_size=size)
