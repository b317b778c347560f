"""Training as a stage: each fit has a slot in the store, checkpoints beside it, and resumes from them."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import distributed

from recray.base.console import progress, say
from recray.base.files import Location
from recray.cluster.train import train
from recray.data.dataset import TRAIN
from recray.data.events import Events
from recray.graph.kernel import keep_freed_memory, pick_kernel
from recray.graph.losses import WHOLE, Shard
from recray.graph.model import FitData
from recray.graph.models import model_class
from recray.graph.settings import ModelSettings
from recray.graph.training import Training
from recray.pipeline.job import FIT_NAMES, Job
from recray.store import Ref, Slot

OnEpoch = Callable[[dict[str, Any]], None]


@dataclass(frozen=True)
class Fit:
    label: str
    slot: Slot
    settings: ModelSettings
    seed: int
    repeats: bool
    events: Ref[Events]
    edges: Ref[Events] | None
    targets: Ref[Events] | None
    earlier: Fit | None
    teacher: Fit | None
    extras: dict[str, Ref[Any]] = field(default_factory=dict)

    @property
    def checkpoints(self) -> Slot:
        return Slot(self.slot.folder / "checkpoints")

    @property
    def record(self) -> Slot:
        """The curve and the times. They vary from run to run, so they stay out of the result's digest."""
        return Slot(self.slot.folder / "record")


def plan(
    job: Job,
    name: str,
    settings: ModelSettings,
    part: int,
    edges: Ref[Events] | None = None,
    extras: dict[str, Ref[Any]] | None = None,
) -> Fit:
    """A fit up to the training events chooses its epoch. A later one takes its length from that."""
    earlier = plan(job, name, settings, part - 1, edges, extras) if part > TRAIN else None
    targets = None if earlier else job.stop_on(part)
    teacher = None
    if "teacher" in model_class(settings).needs:
        teacher = plan(job, f"{name}'s teacher", settings.rival("lightgcn"), part)
    data = job.events(part), edges, targets
    seed, before = job.config.seed, [fit and fit.slot for fit in (earlier, teacher)]
    slot = job.store.slot("fit", settings.key, seed, job.repeats, data, before, extras or {})
    return Fit(
        f"{name}, {FIT_NAMES[part]} fit", slot, settings, seed, job.repeats, *data, earlier, teacher, extras or {}
    )


def missing(fits: Iterable[Fit]) -> list[Fit]:
    """The fits that are not stored yet, each after those that it starts from."""
    found: dict[Slot, Fit] = {}
    for fit in fits:
        if fit.slot not in found and not fit.slot.find():
            found |= {other.slot: other for other in [*missing(filter(None, [fit.earlier, fit.teacher])), fit]}
    return list(found.values())


def execute(fit: Fit, kernel: str, device: torch.device, shard: Shard = WHOLE, on_epoch: OnEpoch | None = None) -> None:
    keep_freed_memory()
    extras = {name: ref.get() for name, ref in fit.extras.items()}
    if fit.teacher:
        extras["teacher"] = fit.teacher.slot.require().get().scorer
    data = FitData(fit.events.get(), fit.edges.get() if fit.edges else None, extras, device, kernel)
    epochs = fit.earlier.slot.require().get().best_epoch if fit.earlier else None
    training = Training(
        data, fit.settings, fit.seed, fit.targets.get() if fit.targets else None, epochs, fit.repeats, shard
    )
    if saved := fit.checkpoints.find():
        training.restore(saved.get())
    start, resumed, saved = time.perf_counter(), training.epoch, None
    while not training.done:
        point = training.step()
        if shard.rank == 0 and training.at_checkpoint and not training.done:
            fit.checkpoints.save(training.checkpoint(), replace=True)
        if on_epoch:
            on_epoch(point | {"epochs": training.epochs})
    if shard.rank == 0:
        how = {
            "kernel": pick_kernel(kernel, device, data.events.n_users + len(data.items)),
            "device": device.type,
            "workers": shard.size,
            "resumed_at": resumed,
        }
        result, seconds = training.result(), time.perf_counter() - start
        fit.record.save(
            how | {"curve": training.curve, "best_epoch": result.best_epoch, "seconds": seconds}, replace=True
        )
        fit.slot.save(result)
        fit.checkpoints.folder.delete()
    fit.events.forget()


def _work(fits: list[Fit], kernel: str, status: Location, shard: Shard, device: torch.device) -> None:
    def tell(number: int, point: dict[str, Any]) -> None:
        if shard.rank == 0:
            status.write(json.dumps(point | {"fit": number}))

    for number, fit in enumerate(fits):
        done = torch.tensor(int(fit.slot.find() is not None), device=device)
        if shard.size > 1:  # also holds the others back until the first worker has stored the fit before this one
            distributed.broadcast(done, 0)
        if not done:
            execute(fit, kernel, device, shard, partial(tell, number))


def run_fits(job: Job, wanted: Iterable[Fit], stage: str = "train") -> None:
    """Trains what is missing, all in one Ray Train run, since each run takes seconds to start."""
    if not (fits := missing(wanted)):
        return
    assert job.cluster is not None
    status, settings = fits[0].slot.folder / "status", job.config.train
    with job.clock(stage), progress("Training", len(fits)) as update:

        def tick() -> None:
            try:
                point = json.loads(status.read())
            except (OSError, ValueError):  # not written yet, or half written
                return
            update(
                point["fit"],
                f"Training {fits[point['fit']].label}, epoch {point['epoch']} of at most {point['epochs']}",
            )

        say(f"Training {len(fits)} fit(s) on Ray Train, with {settings.workers} worker(s).")
        train(job.cluster, settings, partial(_work, fits, settings.kernel, status), tick)
    status.delete()
    for fit in fits:
        record = fit.record.require().get()
        where = f"{record['kernel']} kernel on {record['device']}"
        say(f"  {fit.label}: {len(record['curve'])} epochs in {record['seconds']:.0f} s, {where}")
