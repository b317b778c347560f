"""One fit: its inputs, its entry in the store, and how it is trained or resumed."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from recray.base.files import Location
from recray.data.interactions import Interactions
from recray.graph.neighbour_sums import pick_kernel
from recray.graph.settings import ModelSettings
from recray.models.trainable import FitData
from recray.store import Entry, Ref
from recray.training.checkpoints import Checkpoints, clear_checkpoints
from recray.training.loop import Fitted, Point, Training
from recray.training.memory import keep_freed_memory, release_freed_memory
from recray.training.sharding import WHOLE, Shard
from recray.training.status import Status, StatusWriter

OnEpoch = Callable[[Point], None]


@dataclass(frozen=True)
class Fit:
    """A model to train on one window of events. It holds addresses only, so it travels cheaply to a worker.

    Attributes:
        label: What progress messages call it.
        entry: Where its result, a `Fitted`, is stored.
        settings: Which model, and how it is trained.
        seed: Fixes every random draw.
        repeats: Whether validation may recommend a user's own items.
        events: What it learns from.
        edges: Added edges, if it has any.
        targets: Validation events, if it chooses its epoch.
        earlier: The fit whose chosen epoch is this one's length, if it doesn't.
        teacher: The fit whose scorer it reads, if its model needs one.
        extras: Whatever else its model needs, by name.
    """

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
    def record(self) -> Entry:
        """The curve and the times. They vary from run to run, so they stay out of the result's digest."""
        return Entry(self.entry.folder / "record")


def missing(fits: Iterable[Fit]) -> list[Fit]:
    """Those of `fits` that are not stored yet, each after the missing ones that it starts from."""
    found: dict[Entry, Fit] = {}
    for fit in fits:
        if fit.entry not in found and not fit.entry.find():
            before = missing(other for other in (fit.earlier, fit.teacher) if other)
            found |= {other.entry: other for other in [*before, fit]}
    return list(found.values())


def _set_up(fit: Fit, kernel: str, device: torch.device, shard: Shard) -> Training:
    extras = {name: ref.get() for name, ref in fit.extras.items()}
    if fit.teacher:
        extras["teacher"] = fit.teacher.entry.require().get().scorer
    data = FitData(fit.events.get(), fit.edges.get() if fit.edges else None, extras, device, kernel)
    return Training(
        data,
        fit.settings,
        fit.seed,
        targets=fit.targets.get() if fit.targets else None,
        epochs=fit.earlier.entry.require().get().best_epoch if fit.earlier else None,
        repeats=fit.repeats,
        shard=shard,
    )


def _train(
    training: Training, entry: Entry, on_epoch: OnEpoch | None, on_phase: Callable[[str], None]
) -> tuple[Fitted, dict[str, Any]]:
    """The result and the record. The model is freed on return, which makes room for storing them."""
    checkpoints = Checkpoints(entry, training)
    checkpoints.resume()
    start, resumed_at = time.perf_counter(), training.epoch
    while not training.done:
        on_phase(f"epoch {training.epoch + 1} of at most {training.epochs}")
        point = training.step(on_validation=lambda: on_phase(f"validating epoch {training.epoch}"))
        if training.at_checkpoint and not training.done:
            on_phase(f"saving epoch {training.epoch}")
            checkpoints.save()
        if on_epoch:
            on_epoch(point | {"epochs": training.epochs})
    on_phase("saving")
    result, data = training.result(), training.model.data
    return result, {
        "kernel": pick_kernel(data.kernel, data.device, data.events.n_users + len(data.items)),
        "device": data.device.type,
        "workers": training.layout.shard.size,
        "layout": training.layout.name,
        "resumed_at": resumed_at,
        "curve": training.curve,
        "best_epoch": result.best_epoch,
        "seconds": time.perf_counter() - start,
    }


def execute(
    fit: Fit,
    kernel: str,
    device: torch.device,
    shard: Shard = WHOLE,
    on_epoch: OnEpoch | None = None,
    on_phase: Callable[[str], None] = lambda phase: None,
) -> None:
    """Trains `fit`, from its latest checkpoint if it has one, and stores the result and its record.

    Args:
        fit: What to train. The fits that it starts from must be stored.
        kernel: "auto", "dgl" or "torch".
        device: Where this worker trains.
        shard: This worker. With several, all make the same call.
        on_epoch: Gets each epoch's point on the curve, with the most "epochs" that there will be.
        on_phase: Gets a few words on each thing that begins, such as "validating epoch 4".
    """
    keep_freed_memory()
    on_phase("setting up")
    result, record = _train(_set_up(fit, kernel, device, shard), fit.entry, on_epoch, on_phase)
    if shard.is_first:
        if not fit.entry.find():  # a parallel trial may have stored it, and others may be using that result
            fit.record.save(record)
            fit.entry.save(result)
        clear_checkpoints(fit.entry)
    del result
    fit.events.forget()
    release_freed_memory()


def train_on_worker(fits: list[Fit], kernel: str, status: Location, shard: Shard, device: torch.device) -> None:
    """Trains those of `fits` that are not stored yet, in order. Every worker calls it.

    Args:
        fits: As `missing` lists them.
        kernel: "auto", "dgl" or "torch".
        status: The file in which the first worker says what is going on. `read_status` reads it.
        shard: This worker.
        device: Where it trains.
    """
    writer = StatusWriter(status)

    def tell(number: int, phase: str) -> None:
        writer.tell(Status(number, f"{fits[number].label}: {phase}"))

    with writer if shard.is_first else contextlib.nullcontext():
        for number, fit in enumerate(fits):
            # This also holds the others back until the first worker has stored the fit before this one.
            is_stored = shard.firsts(shard.is_first and fit.entry.find() is not None)
            if not is_stored:
                execute(fit, kernel, device, shard, on_phase=partial(tell, number))
