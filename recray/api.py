"""The Python interface. A job is a file or a dict; changes are `key=value` strings, dicts or keywords."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recray.base.errors import InputError, machine_faults

if TYPE_CHECKING:
    import pandas as pd

    from recray.config import Change, Config, Tree
    from recray.serving.model import LoadedModel
    from recray.serving.monitoring import Evaluation
    from recray.serving.updating import Update

Folder = str | os.PathLike[str]
Job = str | os.PathLike[str] | Mapping[str, Any] | None
SECTIONS = {"study": "recray tune", "experiment": "recray compare"}
TABLES = ("interactions", "items", "users", "tags", "test")  # keywords that stand for `data.` settings


@dataclass(frozen=True, repr=False)
class Run:
    """A finished run. It can stand for its folder, as in `recray.load(run)`.

    Attributes:
        out: Its folder.
        metrics: What its metrics.json holds.
    """

    out: str
    metrics: dict[str, Any]

    def __fspath__(self) -> str:
        return self.out

    def __repr__(self) -> str:
        selected, data = self.metrics["selected"], self.metrics["data"]
        result = self.metrics["results"][selected]
        return (
            f"Run: {self.out}\n"
            f"  {data['users']:,} users, {data['items']:,} items, {data['interactions']:,} events\n"
            f"  serves {selected}: NDCG@10 {result['valid']['ndcg@10']:.4f} on validation, "
            f"{result['test']['ndcg@10']:.4f} on test"
        )

    @property
    def verdict(self) -> str:
        """The report's opening lines: how well the model does, and whether the LLM was worth its cost."""
        from recray.report.wording import verdict

        return verdict(self.metrics)

    def load(self, llm_url: str | None = None, *, trust_model: bool = False) -> LoadedModel:
        """Opens its model. The arguments are those of `recray.load`."""
        return load(self.out, llm_url, trust_model=trust_model)


@dataclass(frozen=True, repr=False)
class Study:
    """A finished search. It can stand for its winner's folder, as in `recray.load(study)`.

    Attributes:
        out: Its folder.
        trials: A row for each trial.
        winner: The best trial's number, settings, `valid` and `test` scores, and `run` folder.
    """

    out: str
    trials: pd.DataFrame
    winner: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.winner["run"])

    def __repr__(self) -> str:
        return f"Study: {self.out}\n  {len(self.trials):,} trials\n  {self.verdict}"

    @property
    def verdict(self) -> str:
        """Which trial won, and its scores."""
        sentence = "Trial {trial} won with {settings}: NDCG@10 {valid:.4f} on validation, {test:.4f} on test."
        return sentence.format(**self.winner)


def _is_change(job: Job) -> bool:
    """Whether what stands in the place of a job file is a change of settings."""
    if not isinstance(job, str):
        return isinstance(job, Mapping)
    key, equals, _ = job.partition("=")
    return bool(equals) and "://" not in key and not os.path.isfile(job)


def _tree(job: Any, changes: tuple[Change, ...], keywords: dict[str, Any]) -> Tree:
    from recray.config import override, read_job

    if _is_change(job):
        job, changes = None, (job, *changes)
    if not isinstance(job, str | os.PathLike | None):
        raise InputError("A job is a file or a dict of settings. Give a DataFrame as interactions=...")
    by_keyword = {f"data.{key}" if key in TABLES else key: value for key, value in keywords.items()}
    return override({} if job is None else read_job(job), [*changes, by_keyword])


def _config(tree: Tree, section: str = "") -> Config:
    from recray.config import Config, build

    for name, command in SECTIONS.items():
        if name in tree and name != section:
            raise InputError(f"These settings have a `{name}` section: use `{command}`.")
    return build(Config, {key: value for key, value in tree.items() if key not in SECTIONS})


@machine_faults()
def run(job: Job = None, *changes: Change, **settings: Any) -> Run:
    """Trains a recommender, evaluates it and saves it.

    Args:
        job: A YAML file of settings, or the first of the `changes`.
        *changes: Settings over the job's, as `"model.dim=32"` or `{"model.dim": 32}`.
        **settings: Top-level settings, such as `out`. `interactions`, `items`, `users`, `tags` and `test`
            are the tables of the `data` section, and may be DataFrames.
    """
    config = _config(_tree(job, changes, settings))
    from recray.pipeline import run as pipeline

    return Run(config.out, pipeline.run(config).metrics)


def demo(*changes: Change, **settings: Any) -> Run:
    """The whole pipeline on a generated sample, with a small local LLM. The arguments are those of `run`."""
    return run(Path(__file__).with_name("demo.yaml"), *changes, **settings)


@machine_faults()
def check(job: Job = None, *changes: Change, **settings: Any) -> dict[str, Any]:
    """What the data holds and what the LLM would be asked. Trains nothing. The arguments are those of `run`."""
    config = _config({key: value for key, value in _tree(job, changes, settings).items() if key not in SECTIONS})
    from recray.pipeline import run as pipeline

    return pipeline.check(config)


@machine_faults()
def tune(job: Job = None, *changes: Change, **settings: Any) -> Study:
    """Searches the settings that the `study` section names, and runs the winner. The arguments are those of `run`."""
    from recray.config import build
    from recray.studies.settings import StudySettings

    tree = _tree(job, changes, settings)
    config, section = _config(tree, "study"), build(StudySettings, tree.get("study", {}), "study.")
    from recray.studies import search

    return Study(config.out, *search.tune(config, section))


@machine_faults()
def compare(job: Job = None, *changes: Change, **settings: Any) -> pd.DataFrame:
    """Runs the variants and seeds that the `experiment` section names, and tabulates them. See `run`."""
    from recray.config import build
    from recray.studies import compare as comparison
    from recray.studies.settings import ExperimentSettings

    tree = _tree(job, changes, settings)
    section = build(ExperimentSettings, tree.get("experiment", {}), "experiment.")
    return comparison.compare(_config(tree, "experiment"), section)


@machine_faults()
def load(run: Folder, llm_url: str | None = None, *, trust_model: bool = False) -> LoadedModel:
    """Opens a model. It starts no Ray.

    Args:
        run: A run's folder, or a copy of its model folder.
        llm_url: A server for the rerank, in place of the run's engine. It gets the key in RECRAY_API_KEY.
        trust_model: Lets the folder use the `llm.command`, `llm.arguments` and `llm.key_env` that it was trained
            with. Otherwise it starts no program of its own choosing, and its server gets no key.
    """
    from recray.serving.model import LoadedModel

    return LoadedModel.load(run, llm_url, trust_model=trust_model)


@machine_faults()
def update(run: Folder, events: Any, items: Any = None) -> Update:
    """Folds new events into a saved model, in place. It trains nothing and asks no LLM.

    Args:
        run: A run's folder, or a copy of its model folder.
        events: A file or DataFrame like the log. Events that the model holds already are passed over.
        items: New or changed rows of the catalogue.
    """
    from recray.serving.updating import update as fold_in

    return fold_in(run, events, items)


@machine_faults()
def evaluate(run: Folder, events: Any) -> Evaluation:
    """Scores a saved model on later events, beside the plain baselines and its report's figure.

    Args:
        run: A run's folder, or a copy of its model folder.
        events: A file or DataFrame like the log, with what users did after the model was trained or updated.
    """
    from recray.serving.monitoring import evaluate as score
    from recray.serving.opening import open_model

    return score(open_model(run), events)


@machine_faults()
def serve(
    run: Folder,
    host: str = "127.0.0.1",
    port: int = 8000,
    *,
    replicas: int = 2,
    llm_url: str | None = None,
    llm_timeout: float = 2.0,
    trust_model: bool = False,
) -> None:
    """Serves a model over HTTP, until the process is interrupted.

    Args:
        run: A run's folder, or a copy of its model folder. A new model there is taken up.
        host: The address to listen on. Any but loopback needs a token in RECRAY_SERVE_TOKEN.
        port: The port; 0 for any free one.
        replicas: The processes that hold the model.
        llm_url: As in `load`.
        llm_timeout: The seconds to wait for the LLM, after which the model's own order is served.
        trust_model: As in `load`.
    """
    from recray.cluster.serve import ServeSettings, serve_here
    from recray.config import build

    folder = os.fspath(run)
    settings = {
        "run": folder if "://" in folder else os.path.abspath(os.path.expanduser(folder)),
        "replicas": replicas,
        "llm_url": llm_url,
        "llm_timeout": llm_timeout,
        "trust_model": trust_model,
    }
    serve_here(build(ServeSettings, settings), host, port)


@machine_faults()
def recommend_to(out: str | None, model: LoadedModel, on_cluster: bool, **options: Any) -> None:
    """Streams `model.recommend(**options)` to the file `out` or to standard output, by way of Ray if `on_cluster`."""
    from recray.serving import output

    if not on_cluster:
        return output.write(model.batches(**options), out)
    from recray.cluster.data import spread
    from recray.cluster.session import Cluster

    with Cluster(None) as cluster:
        output.write(model.batches(**options, spread=partial(spread, cluster)), out)
