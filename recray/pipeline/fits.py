"""Training as a stage: each fit has a entry in the store, checkpoints beside it, and resumes from them."""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import partial
from typing import Any

from recray.base.console import progress, say
from recray.cluster.train import train
from recray.data.dataset import TRAIN
from recray.data.interactions import Interactions
from recray.graph.models import model_class
from recray.graph.settings import ModelSettings
from recray.pipeline.job import FIT_NAMES, Job
from recray.store import Ref
from recray.training.fit import Fit, execute, missing, train_on_worker

__all__ = ["execute"]


def plan(
    job: Job,
    name: str,
    settings: ModelSettings,
    part: int,
    edges: Ref[Interactions] | None = None,
    extras: dict[str, Ref[Any]] | None = None,
) -> Fit:
    """A fit up to the training events chooses its epoch. A later one takes its length from that."""
    earlier = plan(job, name, settings, part - 1, edges, extras) if part > TRAIN else None
    targets = None if earlier else job.stop_on(part)
    teacher = None
    if "teacher" in model_class(settings).needs:
        teacher = plan(job, f"{name}'s teacher", settings.rival("lightgcn"), part)
    data = job.events(part), edges, targets
    seed, before = job.config.seed, [fit and fit.entry for fit in (earlier, teacher)]
    entry = job.store.entry("fit", settings.key, seed, job.repeats, data, before, extras or {})
    return Fit(
        f"{name}, {FIT_NAMES[part]} fit", entry, settings, seed, job.repeats, *data, earlier, teacher, extras or {}
    )


def run_fits(job: Job, wanted: Iterable[Fit], stage: str = "train") -> None:
    """Trains what is missing, all in one Ray Train run, since each run takes seconds to start."""
    if not (fits := missing(wanted)):
        return
    assert job.cluster is not None
    status, settings = fits[0].entry.folder / "status", job.config.train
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
        train(job.cluster, settings, partial(train_on_worker, fits, settings.kernel, status), tick)
    status.delete()
    for fit in fits:
        record = fit.record.require().get()
        where = f"{record['kernel']} kernel on {record['device']}"
        say(f"  {fit.label}: {len(record['curve'])} epochs in {record['seconds']:.0f} s, {where}")
