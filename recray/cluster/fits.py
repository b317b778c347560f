"""Trains a list of fits under Ray Train: those that depend on each other in turn, and the others side by side."""

from __future__ import annotations

from functools import partial

from recray.base.console import progress, say
from recray.cluster import resources
from recray.cluster.session import Cluster
from recray.cluster.train import train_each
from recray.graph.settings import TrainSettings
from recray.training.fit import Fit, train_on_worker
from recray.training.sizing import gpus_needed
from recray.training.status import read_status


def chains(fits: list[Fit]) -> list[list[Fit]]:
    """Splits `fits` into lists that need nothing of each other. Each fit stays after those that it starts from."""
    found: list[list[Fit]] = []
    for fit in fits:
        needed = {other.entry for other in (fit.earlier, fit.teacher) if other}
        joined, apart = [], []
        for chain in found:
            if any(member.entry in needed for member in chain):
                joined += chain
            else:
                apart.append(chain)
        found = [*apart, [*joined, fit]]
    return found


def _workers(cluster: Cluster, settings: TrainSettings, fits: list[Fit]) -> int:
    """`train.workers`, or more if the largest table needs the memory of more GPUs, and the cluster has them."""
    if not resources.wants_gpu(cluster, settings.device) or resources.gpu_places(cluster, 1) <= settings.workers:
        return settings.workers
    found = resources.hardware(cluster)
    needed = max(gpus_needed(fit, found.gpu_memory * 2**30) for fit in fits)
    return max(settings.workers, min(needed, found.gpus))


def train_fits(cluster: Cluster, settings: TrainSettings, fits: list[Fit]) -> None:
    """Trains and stores `fits`, in the order of `missing`, on the workers that `settings` ask of `cluster`."""
    settings = settings.model_copy(update={"workers": _workers(cluster, settings, fits)})
    groups = chains(fits)
    status_files = [chain[0].entry.folder / "status" for chain in groups]
    works = [
        partial(train_on_worker, chain, settings.kernel, status_file)
        for chain, status_file in zip(groups, status_files, strict=True)
    ]
    say(f"Training {len(fits)} fit(s) on Ray Train, with {settings.workers} worker(s).")
    with progress("Training", len(fits)) as update:

        def show_status(finished: set[int], running: set[int]) -> None:
            done = sum(len(groups[number]) for number in finished)
            statuses = [status for number in sorted(running) if (status := read_status(status_files[number]))]
            if statuses:
                texts = "; ".join(status.text for status in statuses)
                update(done + sum(status.fit for status in statuses), f"Training {texts}")

        train_each(cluster, settings, works, show_status)
    for status_file in status_files:
        status_file.delete()
