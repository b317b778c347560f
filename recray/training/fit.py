"""One fit: its inputs, its entry in the store, and how it is trained or resumed."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import distributed

from recray.base.files import Location
from recray.data.interactions import Interactions
from recray.graph.losses import WHOLE, Shard
from recray.graph.model import FitData
from recray.graph.propagation import keep_freed_memory, pick_kernel
from recray.graph.settings import ModelSettings
from recray.store import Entry, Ref
from recray.training.loop import Training

OnEpoch = Callable[[dict[str, Any]], None]


@dataclass(frozen=True)
class Fit:
    label: str
    entry: Entry
    settings: ModelSettings
    seed: int
    repeats: bool
    events: Ref[Interactions]
    edges: Ref[Interactions] | None
    targets: Ref[Interactions] | None
    earlier: Fit | None
    teacher: Fit | None
    extras: dict[str, Ref[Any]] = field(default_factory=dict)

    @property
    def checkpoints(self) -> Entry:
        return Entry(self.entry.folder / "checkpoints")

    @property
    def record(self) -> Entry:
        """The curve and the times. They vary from run to run, so they stay out of the result's digest."""
        return Entry(self.entry.folder / "record")


def missing(fits: Iterable[Fit]) -> list[Fit]:
    """The fits that are not stored yet, each after those that it starts from."""
    found: dict[Entry, Fit] = {}
    for fit in fits:
        if fit.entry not in found and not fit.entry.find():
            found |= {other.entry: other for other in [*missing(filter(None, [fit.earlier, fit.teacher])), fit]}
    return list(found.values())


def execute(fit: Fit, kernel: str, device: torch.device, shard: Shard = WHOLE, on_epoch: OnEpoch | None = None) -> None:
    keep_freed_memory()
    extras = {name: ref.get() for name, ref in fit.extras.items()}
    if fit.teacher:
        extras["teacher"] = fit.teacher.entry.require().get().scorer
    data = FitData(fit.events.get(), fit.edges.get() if fit.edges else None, extras, device, kernel)
    epochs = fit.earlier.entry.require().get().best_epoch if fit.earlier else None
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
        fit.entry.save(result)
        fit.checkpoints.folder.delete()
    fit.events.forget()


def train_on_worker(fits: list[Fit], kernel: str, status: Location, shard: Shard, device: torch.device) -> None:
    def tell(number: int, point: dict[str, Any]) -> None:
        if shard.rank == 0:
            status.write(json.dumps(point | {"fit": number}))

    for number, fit in enumerate(fits):
        done = torch.tensor(int(fit.entry.find() is not None), device=device)
        if shard.size > 1:  # also holds the others back until the first worker has stored the fit before this one
            distributed.broadcast(done, 0)
        if not done:
            execute(fit, kernel, device, shard, partial(tell, number))
