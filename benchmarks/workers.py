"""One fit on one worker and on several, with one core each: the time of an epoch, the memory, and the weights."""

import multiprocessing
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import distributed

from benchmarks.common import show
from recray.base.files import Location
from recray.data.interactions import Interactions
from recray.data.sample import generate
from recray.graph.neighbour_sums import pick_kernel
from recray.graph.settings import ModelSettings
from recray.store import Store
from recray.training.fit import Fit, execute
from recray.training.memory import WORKER_ENVIRONMENT
from recray.training.sharding import Shard

T = TypeVar("T")
EDGES_PER_USER, EDGES_PER_ITEM = 25, 40
VOTED_SHARE = 0.25  # of the users, who get one added edge each
WARM_UP_EDGES = 2000


class Workers(ProcessPoolExecutor):
    """`count` processes on this machine that can act as a fit's workers, without Ray. They talk over loopback."""

    def __init__(self, count: int) -> None:
        super().__init__(count, mp_context=multiprocessing.get_context("spawn"))

    def run(self, work: Callable[[Shard], T], size: int, backend: str = "gloo") -> list[T]:
        """What `work(shard)` gives on each of `size` workers, which share a process group on `backend`."""
        with tempfile.TemporaryDirectory() as folder:
            shards = [Shard(rank, size) for rank in range(size)]
            return list(self.map(partial(_in_group, work, f"{folder}/meeting", backend), shards))


def _in_group(work: Callable[[Shard], T], meeting_file: str, backend: str, shard: Shard) -> T:
    torch.set_num_threads(1)
    if shard.size == 1:
        return work(shard)
    loopback = "lo" if sys.platform == "linux" else "lo0"
    os.environ |= {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    if backend == "nccl":
        torch.cuda.set_device(shard.rank)
    meeting = distributed.FileStore(meeting_file, shard.size)
    distributed.init_process_group(backend, store=meeting, rank=shard.rank, world_size=shard.size)
    try:
        return work(shard)
    finally:
        distributed.destroy_process_group()


@dataclass(frozen=True)
class Log:
    """Generated training events, each user's next event, and added edges for some users."""

    events: Interactions
    targets: Interactions
    edges: Interactions


def generated_log(n_edges: int) -> Log:
    """A log whose training events are about `n_edges` distinct pairs."""
    n_users, n_items = n_edges // EDGES_PER_USER, n_edges // EDGES_PER_ITEM
    rows = generate(n_users, n_items, mean_length=2 * EDGES_PER_USER)["interactions"]
    (users, _), (items, item_ids) = (pd.factorize(rows.iloc[:, column]) for column in range(2))
    pairs = pd.DataFrame({"user": users, "item": items}).drop_duplicates()
    pairs = pairs.sample(min(n_edges + n_users, len(pairs)), random_state=0).sort_index()
    whole = Interactions.of_pairs(pairs.user.to_numpy(), pairs.item.to_numpy(), n_users, len(item_ids))
    held_out = (whole.steps_back == 0) & (whole.lengths[whole.users] > 1)
    voters = np.arange(int(n_users * VOTED_SHARE))
    voted = np.random.default_rng(0).choice(whole.items, len(voters))
    edges = Interactions.of_pairs(voters, voted, n_users, whole.n_items)
    return Log(whole.where(~held_out), whole.where(held_out), edges)


def stored_fit(store: Store, log: Log, settings: ModelSettings, label: str) -> Fit:
    """A fit of `settings` on `log`, with its inputs in `store`. Fits of another `label` are stored apart."""
    events = store.put("events", log.events)
    return Fit(
        label=label,
        entry=store.entry("fit", settings.key, events, label),
        settings=settings,
        seed=0,
        repeats=False,
        events=events,
        edges=store.put("edges", log.edges) if settings.model_class.uses_added_edges else None,
        targets=store.put("targets", log.targets),
        earlier=None,
        teacher=None,
    )


def distance(found: np.ndarray, expected: np.ndarray) -> float:
    """The length of the difference between two tables, as a share of the length of `expected`."""
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def _megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def _measured(warm_up: Fit, fit: Fit, kernel: str, shard: Shard) -> dict[str, float]:
    """Runs on each worker. A tiny fit comes first, to load the libraries and kernels."""
    cores = sorted(os.sched_getaffinity(0))
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), [cores[shard.rank % len(cores)]])
    n_nodes = fit.events.get().n_users + fit.events.get().n_items
    execute(warm_up, pick_kernel(kernel, torch.device("cpu"), n_nodes), torch.device("cpu"), shard)
    idle, starts, ends = _megabytes("VmRSS"), [], []

    def on_phase(phase: str) -> None:
        if len(ends) < len(starts):
            ends.append(time.process_time())
        if phase.startswith("epoch"):
            starts.append(time.process_time())

    start = time.perf_counter()
    execute(fit, kernel, torch.device("cpu"), shard, on_phase=on_phase)
    return {
        "whole fit": time.perf_counter() - start,
        "CPU seconds an epoch": min(np.subtract(ends, starts)),
        "MB": _megabytes("VmHWM"),
        "MB for the fit": _megabytes("VmHWM") - idle,
    }


def main(
    edges: int = 2_000_000,
    models: str = "lightgcn,votegcl",
    workers: str = "1,2",
    dim: int | None = None,
    epochs: int = 3,
    kernel: str = "auto",
) -> None:
    """Prints the slowest and largest worker's figures for each model and number of workers. It needs Linux.

    "MB" is a process's peak, and "MB for the fit" leaves out what its libraries took beforehand. "whole fit" counts
    the set-up, one validation and the saving too. Ratios and the weights' distance are from the first of `workers`.

    Args:
        edges: The size of the generated graph.
        models: Names, with commas between.
        workers: Numbers of workers, with commas between.
        dim: The width. By default it is what a run would choose for so many edges.
        epochs: How many to train. The fastest is reported.
        kernel: As `train.kernel`.
    """
    os.environ |= WORKER_ENVIRONMENT
    log, tiny_log = generated_log(edges), generated_log(WARM_UP_EDGES)
    with tempfile.TemporaryDirectory() as folder:
        store = Store(Location.of(folder))
        for name in models.split(","):
            given: dict[str, Any] = {"dim": dim} if dim else {}
            settings = ModelSettings(name=name, epochs=epochs, **given).sized(edges)
            first = None
            for size in map(int, workers.split(",")):
                warm_up, fit = (stored_fit(store, one, settings, f"{size} workers") for one in (tiny_log, log))
                with Workers(size) as pool:
                    measured = pool.run(partial(_measured, warm_up, fit, kernel), size)
                record, vectors = fit.record.require().get(), fit.entry.require().get().scorer.item_vectors
                figures = {"seconds an epoch": min(point["seconds"] for point in record["curve"])}
                figures |= {key: max(worker[key] for worker in measured) for key in measured[0]}
                first = first or (figures, vectors)
                ratios = {
                    "speed-up": first[0]["seconds an epoch"] / figures["seconds an epoch"],
                    "share of the memory": figures["MB"] / first[0]["MB"],
                    "share of the fit's memory": figures["MB for the fit"] / first[0]["MB for the fit"],
                    "distance": f"{distance(vectors, first[1]):.1e}",
                }
                title = f"{name}, {len(log.events):,} edges, {settings.dim} wide, {size} worker(s)"
                show(title, **figures, **ratios, kernel=record["kernel"])
