"""The Python interface. A job is a file or a dict; changes are `key=value` strings, dicts or keywords."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recray.base.errors import InputError, machine_faults
from recray.config import Change, Config, Tree, build, override, read_job

if TYPE_CHECKING:
    import pandas as pd

    from recray.serving.model import LoadedModel

Job = str | os.PathLike[str] | Mapping[str, Any] | None
SECTIONS = {"study": "recray tune", "experiment": "recray compare"}


@dataclass(frozen=True)
class Run:
    out: str
    metrics: dict[str, Any]

    def __fspath__(self) -> str:
        return self.out

    @property
    def verdict(self) -> str:
        from recray.report.wording import verdict

        return verdict(self.metrics)

    def load(self) -> LoadedModel:
        return load(self.out)


@dataclass(frozen=True)
class Study:
    out: str
    trials: pd.DataFrame
    winner: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.winner["run"])


def _tree(job: Job, changes: tuple[Change, ...], keywords: dict[str, Any]) -> Tree:
    if isinstance(job, Mapping) or (
        isinstance(job, str) and "=" in job and not os.path.isfile(job) and "://" not in job.partition("=")[0]
    ):
        changes = (job, *changes)
        job = None
    if not isinstance(job, str | os.PathLike | None):
        raise InputError("A job is a file or a dict of settings. Give a DataFrame as interactions=...")
    tables = {
        f"data.{key}" if key in ("interactions", "items", "tags", "test") else key: v for key, v in keywords.items()
    }
    return override({} if job is None else read_job(job), [*changes, tables])


def _config(tree: Tree, section: str = "") -> Config:
    for name, command in SECTIONS.items():
        if name in tree and name != section:
            raise InputError(f"These settings have a `{name}` section: use `{command}`.")
    return build(Config, {key: value for key, value in tree.items() if key not in SECTIONS})


@machine_faults()
def run(job: Job = None, *changes: Change, **settings: Any) -> Run:
    """Trains, evaluates and saves. `interactions`, `items`, `tags` and `test` may be given as DataFrames."""
    config = _config(_tree(job, changes, settings))
    from recray.pipeline import run as pipeline

    return Run(config.out, pipeline.run(config).metrics)


def demo(*changes: Change, **settings: Any) -> Run:
    """The whole pipeline on a generated sample, with a small local LLM."""
    return run(Path(__file__).with_name("demo.yaml"), *changes, **settings)


@machine_faults()
def check(job: Job = None, *changes: Change, **settings: Any) -> dict[str, Any]:
    """What the data holds and what the LLM would be asked. Trains nothing."""
    config = _config({key: value for key, value in _tree(job, changes, settings).items() if key not in SECTIONS})
    from recray.pipeline import run as pipeline

    return pipeline.check(config)


@machine_faults()
def tune(job: Job = None, *changes: Change, **settings: Any) -> Study:
    """Searches the settings that the `study` section names, and runs the winner."""
    from recray.studies.settings import StudySettings

    tree = _tree(job, changes, settings)
    config, section = _config(tree, "study"), build(StudySettings, tree.get("study", {}), "study.")
    from recray.studies import search

    return Study(config.out, *search.tune(config, section))


@machine_faults()
def compare(job: Job = None, *changes: Change, **settings: Any) -> pd.DataFrame:
    """Runs the variants and seeds that the `experiment` section names, and tabulates them."""
    from recray.studies import compare as comparison
    from recray.studies.settings import ExperimentSettings

    tree = _tree(job, changes, settings)
    section = build(ExperimentSettings, tree.get("experiment", {}), "experiment.")
    return comparison.compare(_config(tree, "experiment"), section)


@machine_faults()
def load(run: str | os.PathLike[str], llm_url: str | None = None) -> LoadedModel:
    """Opens a run's model. `llm_url` names a server for the rerank, in place of the run's engine."""
    from recray.serving.model import LoadedModel

    return LoadedModel.load(run, llm_url)


@machine_faults()
def recommend_to(out: str | None, run: str, llm_url: str | None, on_cluster: bool, **options: Any) -> None:
    """Streams recommendations to a file, or to standard output."""
    from functools import partial

    from recray.serving import output

    output.check_name(out)
    model = load(run, llm_url)
    if not on_cluster:
        return output.write(model.batches(**options), out)
    from recray.cluster.data import spread
    from recray.cluster.session import Cluster

    with Cluster(None) as cluster:
        output.write(model.batches(**options, spread=partial(spread, cluster)), out)
