"""A run's folder. A run that is stored whole is published again without loading any model code."""

from __future__ import annotations

import contextlib
import json
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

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
from recray.pipeline.needs import llm_stages, trained_models
from recray.report.data_lines import check_lines
from recray.report.pages import render_run
from recray.store import Entry, Store

if TYPE_CHECKING:
    from recray.pipeline.compute import Compute, RayCompute


@record
class Outcome:
    """A run's figures, as they are stored."""

    metrics: dict[str, Any]
    widths: dict[str, int]  # the settings that were filled in from the data
    test_users: np.ndarray
    test_ndcg: dict[str, np.ndarray]


def settings_text(config: Config) -> str:
    """Every setting of `config`, as a job file."""
    return HEADER + yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def refuse_foreign(file: Location, start: str) -> None:
    """Refuses to go on if `file` exists, and does not `start` as recray's own does. An empty one is nobody's."""
    if file.exists() and not start.encode().startswith(file.read()[: len(start)]):
        raise InputError(f"out: {file} is a file that recray did not write. Move it, or choose another folder.")


def claim(config: Config) -> Location:
    """The job's `out` folder. It is refused, before any work, if it can't be written or holds someone else's files."""
    out = Location.of(config.out)
    for folder in (out, out / "model", config.store_folder):
        folder.require_folder()
    marker = out / "config.yaml"
    refuse_foreign(marker, HEADER)
    for name in () if marker.exists() else ("metrics.json", "report.html"):
        if (out / name).exists():
            raise InputError(f"out: {out} holds a {name} that recray did not write. Choose another folder.")
    kept = marker.read() if marker.exists() else b""
    marker.write(kept if len(kept) > len(HEADER) else HEADER)
    return out


def _key(inputs: JobInputs) -> object:
    config, served = inputs.config, None
    if config.llm.url and not config.llm.model and config.llm.engine in ("auto", "server"):
        with contextlib.suppress(Unreachable):
            served = endpoint_of(config.llm).describe()
    left_out: Any = {"out": True, "store": True, "data": True, "train": True, "augment": {"edges"}}
    models = [
        [settings.key, sorted(settings.model_fields_set)] for settings in (*trained_models(config), config.retriever)
    ]
    return config.model_dump(mode="json", exclude=left_out), models, inputs.digests, inputs.templates, served


@contextlib.contextmanager
def ray_compute(
    config: Config, store: Location | None, dashboard: bool = False, cluster: Cluster | None = None
) -> Iterator[RayCompute]:
    """Ray, for the job in `config`.

    Args:
        config: Its `train` section is read.
        store: It is refused before any work if the cluster's nodes don't share it.
        dashboard: Whether a private cluster gets one.
        cluster: One that is open already. By default one is joined or started, and left again afterwards.
    """
    from recray.pipeline.compute import RayCompute

    with contextlib.nullcontext(cluster) if cluster else Cluster(store, dashboard) as session:
        if session.joined and store:
            session.nodes()
        compute = RayCompute(session, config.train)
        try:
            yield compute
        finally:
            compute.release()


def _compute(inputs: JobInputs, compute: Compute, outcomes: Entry, models: Entry) -> Outcome:
    from recray.pipeline.stages import run_stages
    from recray.pipeline.workspace import Workspace
    from recray.serving.saved import save_model

    space = Workspace(Store(inputs.config.store_folder), compute)
    finished = run_stages(space, inputs)
    with space.clock("save"):
        save_model(finished.model, models.folder)
    widths = {"model.dim": finished.config.model.dim, "retriever.dim": finished.config.retriever.dim}
    metrics = finished.metrics | {"seconds": dict(space.clock.seconds)}
    outcome = Outcome(metrics, widths, finished.test_users, finished.test_ndcg)
    if finished.complete:
        outcomes.save(outcome, replace=True)
    return outcome


def _as_rerun(stored: Outcome, seconds: float) -> Outcome:
    llm = stored.metrics["llm"]
    nothing_asked = llm | {"requests": 0, "cached": llm["cost"]["replies"]}
    return replace(stored, metrics=stored.metrics | {"llm": nothing_asked, "seconds": {"read": seconds}})


def run(config: Config, compute: Compute | None = None) -> Outcome:
    """Runs a job, and fills its `out` folder.

    Args:
        config: The job.
        compute: Does the work. By default that is Ray, which is started only if something is left to do.
    """
    start, inputs = time.perf_counter(), JobInputs.of(config)
    out = claim(config)
    outcomes = Store(config.store_folder).entry("run", _key(inputs))
    models = Entry(outcomes.folder / "model")
    if (found := outcomes.find()) and models.find():
        say("Every stage is stored: nothing to train or ask.")
        outcome, seconds = _as_rerun(found.get(), time.perf_counter() - start), found.get().metrics["seconds"]
    else:
        with contextlib.nullcontext(compute) if compute else ray_compute(config, config.store_folder) as working:
            outcome = _compute(inputs, working, outcomes, models)
        seconds = outcome.metrics["seconds"]
    Entry(out / "model").publish(models.require())
    (out / "config.yaml").write(settings_text(config.changed(outcome.widths)))
    (out / "report.html").write(render_run(outcome.metrics | {"seconds": seconds}))
    (out / "metrics.json").write(json.dumps(outcome.metrics, indent=1, allow_nan=False))
    return outcome


def check(config: Config) -> dict[str, Any]:
    """Reads the job's data and reckons the LLM's work. It trains nothing and leaves nothing behind."""
    inputs = JobInputs.of(config)
    from recray.pipeline.estimate import survey
    from recray.pipeline.folds import make_splits
    from recray.pipeline.llm import choose_llm
    from recray.pipeline.reading import read_data
    from recray.pipeline.workspace import Workspace

    with tempfile.TemporaryDirectory() as scratch, ray_compute(config, None) as compute:
        space = Workspace(Store(Location.of(scratch)), compute)
        data = read_data(space, inputs, config.seed)
        try:
            splits = make_splits(space.store, data.dataset.get(), config.evaluation, config.refit)
        except InputError:  # a misread column is the likeliest cause
            say("\n".join(check_lines(data.dataset.get().summary)))
            raise
        return survey(space, config, data, splits, choose_llm(space, config.llm, data, llm_stages(config)))
