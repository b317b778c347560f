"""Whether every node of a cluster, present or to come, sees a folder of this machine."""

from __future__ import annotations

import os
import uuid
from pathlib import Path
from typing import Any

from recray.base.errors import RecrayError
from recray.base.files import Location
from recray.cluster.autoscaler import ANSWER_SECONDS

# File systems that belong to one machine. A container's bind mount shows as that of its host's disk.
OWN_DISK = {"apfs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "hfs", "overlay", "ramfs", "rootfs", "tmpfs", "xfs", "zfs"}


def on_own_disk(path: str) -> bool:
    """Whether `path` is on this machine's disk or in its memory, so that a new node will lack it."""
    import psutil  # Ray brings its own copy

    real = Path(path).resolve()
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    mount_point = next((folder for folder in (real, *real.parents) if folder in kinds), None)
    return mount_point in (None, Path(real.anchor)) or kinds[mount_point] in OWN_DISK


def seen_by_all(ray: Any, folder: Location, node_ids: list[str]) -> bool:
    """Whether each of the nodes `node_ids` finds a file that is written to `folder` here."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    probe = folder / f"probe-{uuid.uuid4().hex}"
    probe.write(b"")
    exists = ray.remote(num_cpus=0)(lambda path: os.path.exists(path))
    places = [NodeAffinitySchedulingStrategy(node_id, soft=False) for node_id in node_ids]
    try:
        answers = [exists.options(scheduling_strategy=place).remote(probe.path) for place in places]
        return all(ray.get(answers, timeout=ANSWER_SECONDS))
    except ray.exceptions.RayError as error:
        raise RecrayError(f"Can't tell whether every node reaches {folder}: {error}") from None
    finally:
        probe.delete()
