"""A run's folder. A run that is stored whole is published again without loading any model code."""

from __future__ import annotations

import contextlib
import json
import tempfile
import time
from dataclasses import replace
from typing import Any

import numpy as np
import yaml

from recray.base.codec import record
from recray.base.console import say
from recray.base.errors import InputError
from recray.base.files import Location
from recray.cluster.session import Cluster
from recray.config import HEADER, Config
from recray.llm.choice import endpoint_of
from recray.llm.engine import Unreachable
from recray.pipeline.inputs import JobInputs
from recray.report.pages import render_run
from recray.store import Entry, Store


@record
class Outcome:
    metrics: dict[str, Any]
    widths: dict[str, int]  # the settings that were filled in from the data
    test_users: np.ndarray
    test_ndcg: dict[str, np.ndarray]


def settings_text(config: Config) -> str:
    return HEADER + yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def claim(out: Location) -> None:
    """Refuses, before any work, a folder that can't be written or whose files are someone else's."""
    try:
        own = (out / "config.yaml").exists() and (out / "config.yaml").read().startswith(HEADER.encode())
        for name in ("config.yaml", "metrics.json", "report.html"):
            if not own and (out / name).exists():
                raise InputError(f"out: {out} holds a {name} that recray did not write. Choose another folder.")
        if not own:
            (out / "config.yaml").write(HEADER)
    except OSError as error:
        raise InputError(f"out: can't write to {out}: {error}") from None


def _key(inputs: JobInputs) -> object:
    config, served = inputs.config, None
    if config.llm.url and not config.llm.model and config.llm.engine in ("auto", "server"):
        with contextlib.suppress(Unreachable):
            served = endpoint_of(config.llm).describe()
    left_out: Any = {"out": True, "store": True, "data": True, "train": True, "augment": {"edges"}}
    given = [sorted(settings.model_fields_set) for settings in (config.model, config.retriever)]
    return config.model_dump(mode="json", exclude=left_out), given, inputs.digests, inputs.templates, served


def _compute(inputs: JobInputs, cluster: Cluster, entry: Entry, model: Entry) -> Outcome:
    from recray.pipeline.job import Job
    from recray.pipeline.llm import Llm
    from recray.pipeline.stages import run_stages

    if cluster.joined:
        cluster.nodes()  # refuses a store that the nodes don't share, before any work
    job = Job.open(inputs, cluster)
    llm = Llm(job)
    try:
        metrics, test_users, test_ndcg, saved = run_stages(job, llm)
    finally:
        llm.release()
    with job.clock("save"):
        model.save(saved, replace=True).forget()
    widths = {"model.dim": job.config.model.dim, "retriever.dim": job.config.retriever.dim}
    outcome = Outcome(metrics | {"seconds": dict(job.clock.seconds)}, widths, test_users, test_ndcg)
    if llm.complete:
        entry.save(outcome, replace=True)
    return outcome


def run(config: Config, cluster: Cluster | None = None) -> Outcome:
    start, inputs, out = time.perf_counter(), JobInputs.of(config), Location.of(config.out)
    claim(out)
    entry = Store(config.store_folder).entry("run", _key(inputs))
    model = Entry(entry.folder / "model")
    if (found := entry.find()) and model.find():
        say("Every stage is stored: nothing to train or ask.")
        stored: Outcome = found.get()
        llm = stored.metrics["llm"]
        fresh = {
            "llm": llm | {"requests": 0, "cached": llm["cost"]["replies"]},
            "seconds": {"read": time.perf_counter() - start},
        }
        outcome, seconds = replace(stored, metrics=stored.metrics | fresh), stored.metrics["seconds"]
    else:
        with contextlib.nullcontext(cluster) if cluster else Cluster(config.store_folder) as session:
            outcome = _compute(inputs, session, entry, model)
        seconds = outcome.metrics["seconds"]
    made, published = model.require(), Entry(out / "model")
    if not (there := published.find()) or there.digest != made.digest:
        published.write(made.file.read(), None, replace=True)
    (out / "config.yaml").write(settings_text(config.changed(outcome.widths)))
    (out / "report.html").write(render_run(outcome.metrics | {"seconds": seconds}))
    (out / "metrics.json").write(json.dumps(outcome.metrics, indent=1, allow_nan=False))
    return outcome


def check(config: Config) -> dict[str, Any]:
    """Reads the data and reckons the LLM's work. It trains nothing and leaves nothing behind."""
    inputs = JobInputs.of(config)
    from recray.pipeline.estimate import survey
    from recray.pipeline.job import Job
    from recray.pipeline.llm import Llm

    with tempfile.TemporaryDirectory() as scratch, Cluster(None) as cluster:
        job = Job.open(inputs, cluster, Store(Location.of(scratch)))
        return survey(job, Llm(job))
