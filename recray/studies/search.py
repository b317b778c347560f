"""A study: the votes once, the trials, alpha for the finalists, and one run of the winner."""

from __future__ import annotations

import contextlib
import json
import warnings
from typing import Any

import optuna
import pandas as pd
import yaml

from recray.base.console import progress, say
from recray.base.errors import RecrayError
from recray.base.files import Location, below
from recray.base.seeds import seed_for
from recray.cluster.session import Cluster
from recray.cluster.tune import Search, run_trials
from recray.config import HEADER, Config
from recray.pipeline import rerank
from recray.pipeline.augmenting import augment
from recray.pipeline.estimate import survey
from recray.pipeline.folds import make_splits
from recray.pipeline.inputs import JobInputs
from recray.pipeline.llm import Llm, choose_llm
from recray.pipeline.needs import llm_stages, trained_models
from recray.pipeline.reading import read_data
from recray.pipeline.run import claim, ray_compute, refuse_foreign, run, settings_text
from recray.pipeline.votes import Gathered
from recray.pipeline.workspace import Workspace
from recray.report.pages import render_study
from recray.serving.output import as_csv
from recray.store import Entry, Store
from recray.studies.settings import StudySettings
from recray.studies.space import ALPHA, Space
from recray.studies.trial import Trial

SECOND = {None: {}, "aplt": {"aplt@10": "max"}, "llm_cost": {"llm_requests": "min"}}
FIGURES = ("ndcg@10", "recall@10", "aplt@10", "llm_requests", "epoch", "seconds", "overhead_seconds")
LLM_KEYS = ("augment.", "rerank.")
Row = dict[str, Any]


def _widest_job(space: Space) -> Config:
    """A job that needs all that any trial could need from the LLM."""
    widest = {key: space.greatest(key) for key in ("augment.votes", "augment.quantile")}
    models = space.values("model.name") if "model.name" in space.trained else []
    alpha = None if max(space.alphas) else 0
    return space.config.changed(widest, {"augment.early_stop": False, "baselines": models, ALPHA: alpha})


def _prepare(work: Workspace, space: Space, inputs: JobInputs) -> tuple[Trial, Llm]:
    """Reads the data, and asks the LLM once for all the trials."""
    data = read_data(work, inputs, inputs.config.seed)
    config = inputs.config.sized(data.dataset.get().summary["train"])
    splits = make_splits(work.store, data.dataset.get(), config.evaluation, config.refit)
    llm = choose_llm(work, config.llm, data, llm_stages(config))
    say("\n".join(survey(work, config, data, splits, llm, detailed=False)["lines"]))
    _, votes = augment(work, config, data, splits.training, llm)
    work.compute.release()
    gathered = Gathered(config.augment.quantile, votes["users"], votes["ballot"]) if votes else Gathered(0, 0)
    # Trials read the store, so their settings name no file and carry no DataFrame.
    no_files = {f"data.{role}": None for role in inputs.data.sources} | {"augment.edges": None}
    searched = Space(space.config.changed(no_files), space.study)
    return Trial(searched, work.store, data, llm.choice, gathered, llm.budget.limits), llm


def _rows_entry(trial: Trial, inputs: JobInputs) -> Entry:
    config, study = trial.search_space.config, trial.search_space.study
    return trial.store.entry(
        "study",
        inputs.digests,
        inputs.templates,
        trial.choice and trial.choice.model,
        study.model_dump(include={"search", "sampler", "second_objective", "grace"}),
        config.model_dump(exclude={"out", "store", "train", "baselines"}),
        [settings.key for settings in trained_models(inputs.config)],
    )


def _search(cluster: Cluster, trial: Trial, folder: Location, entry: Entry, goals: dict[str, str]) -> list[Row]:
    """Each ended trial is stored at once. A killed study runs only the rest, and tries failed ones again."""
    space, study, stored = trial.search_space, trial.search_space.study, entry.find()
    rows: list[Row] = [row for row in (stored.get() if stored else []) if row["status"] != "failed"]
    grid = space.grid()
    points = grid and [point for point in grid if point not in [row["point"] for row in rows]]
    count = study.trials - len(rows) if points is None else len(points)
    if count <= 0:
        return rows
    known = [(row["point"], [row[goal] for goal in goals]) for row in rows]
    grace = study.grace if grid is None and len(goals) == 1 and space.judges_model_alone else None
    search = Search(points, space.trained, count, goals, known, grace, seed_for(space.config.seed, len(rows)))
    say(f"Running {count} trial(s). To watch them: tensorboard --logdir {folder}")
    with progress("Trials", len(rows) + count) as update:

        def finished(point: Row, result: Row, error: str | None) -> None:
            status = "failed" if error else "finished" if result.get("finished") else "stopped early"
            rows.append(
                {"point": point, "status": status, "error": error} | {k: result.get(k) for k in FIGURES if not error}
            )
            entry.save(rows, replace=True)
            update(len(rows))

        run_trials(cluster, folder, search, trial, finished, study.parallel, space.config.train.device)
    if len(rows) < len(known) + count:  # Tune returns quietly after Ctrl-C
        raise KeyboardInterrupt
    return rows


def _with_alphas(work: Workspace, llm: Llm, trial: Trial, rows: list[Row]) -> list[Row]:
    """A row for each finalist and alpha. The gain on the rerank's sample of users is added to the trial's figure."""
    space, found = trial.search_space, []
    if not max(space.alphas) or llm.choice is None:
        return []
    finished = sorted((row for row in rows if row["status"] == "finished"), key=lambda row: -row["ndcg@10"])
    finalists = list({json.dumps(row["point"]): row for row in finished}.values())[: space.study.finalists]
    for place, row in enumerate(finalists):
        prepared = trial.prepare(work, row["point"])
        reranking = rerank.Reranking(work, llm, prepared.statistics, prepared.system)
        share = rerank.VALIDATION_SHARE / (len(finalists) - place)
        period, settings = prepared.splits.validation, space.config.rerank
        sample = rerank.rerank_sample(reranking, period, settings, ask_all=False, budget_share=share)
        if sample is None:
            continue
        base, chosen = sample.holdout.measure(sample.base.items), rerank.choose_alpha(sample, space.alphas)
        row["eligible"] = chosen == 0
        for alpha in filter(None, space.alphas):
            gains = {key: row[key] + float((sample.measure(alpha)[key] - base[key]).mean()) for key in FIGURES[:2]}
            cost = {"llm_requests": row["llm_requests"] + sample.cost["replies"]}
            found.append(row | gains | cost | {ALPHA: alpha, "eligible": alpha == chosen})
    work.compute.release()
    return found


def _pareto(table: pd.DataFrame, goals: dict[str, str]) -> list[bool]:
    values = table[list(goals)].to_numpy(float) * [1 if mode == "max" else -1 for mode in goals.values()]
    rivals = values[table["eligible"]]
    return [
        ok and not ((rivals >= own).all(1) & (rivals > own).any(1)).any()
        for own, ok in zip(values, table["eligible"], strict=True)
    ]


def _importance(space: Space, rows: list[Row]) -> dict[str, float]:
    study = optuna.create_study(direction="maximize")
    for row in rows:
        if row["status"] == "finished":
            study.add_trial(
                optuna.trial.create_trial(params=row["point"], distributions=space.trained, value=row["ndcg@10"])
            )
    with (
        contextlib.suppress(ValueError, RuntimeError),
        warnings.catch_warnings(action="ignore"),
    ):  # too few, or all alike
        return dict(optuna.importance.get_param_importances(study))
    return {}


def _table(rows: list[Row], goals: dict[str, str]) -> pd.DataFrame:
    table = pd.DataFrame([row["point"] | row for row in rows]).sort_values(["trial", ALPHA], ignore_index=True)
    table = table.reindex(columns=[*dict.fromkeys([*table.columns, *FIGURES])])
    return table.assign(pareto=_pareto(table, goals))


def tune(config: Config, study: StudySettings) -> tuple[pd.DataFrame, Row]:
    """Searches the settings that `study` names, around those of `config`. Gives the table of trials, and the winner."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    if any(key.startswith(LLM_KEYS) for key in study.search):  # a skipped stage would leave nothing to search
        config = config.changed({"llm.audition": False})
    space = Space(config, study)
    space.grid()  # refuses one that is too large
    goals = {"ndcg@10": "max"} | SECOND[study.second_objective]
    inputs = JobInputs.of(_widest_job(space))
    out = claim(config)
    refuse_foreign(out / "trials.csv", "trial,")
    if not (out / "trials.csv").exists():
        refuse_foreign(out / "best.yaml", HEADER)
    with ray_compute(config, config.store_folder, dashboard=True) as compute:
        work = Workspace(Store(config.store_folder), compute)
        trial, llm = _prepare(work, space, inputs)
        rows = _search(compute.cluster, trial, out / "tune", _rows_entry(trial, inputs), goals)
        rows = [row | {"trial": n, ALPHA: 0.0, "eligible": row["status"] == "finished"} for n, row in enumerate(rows)]
        reranked = _with_alphas(work, llm, trial, rows)
        table = _table(rows + reranked, goals)
        shown = table[["trial", *space.trained, ALPHA, "status", *FIGURES, "pareto", "error"]]
        (out / "trials.csv").write(as_csv(shown))
        if not table["eligible"].any():
            raise RecrayError(f"No trial finished. The first said: {table['error'].iloc[0]}")

        best = table.loc[table[table["pareto"]]["ndcg@10"].idxmax()]
        settings = best["point"] | {ALPHA: float(best[ALPHA])}
        where = {"out": below(config.out, "best"), "store": config.store or below(config.out, "store")}
        chosen = space.at(settings).changed(where)
        (out / "best.yaml").write(yaml.safe_dump(chosen.model_dump(mode="json", exclude_unset=True), sort_keys=False))
        say(f"Trial {best['trial']} won: {settings}. Running it on test.")
        metrics = run(chosen, compute).metrics
    name = chosen.model.name if chosen.ranker.name == "none" else chosen.ranker.name
    winner = {"trial": int(best["trial"]), "settings": settings, "valid": float(best["ndcg@10"])}
    winner |= {"test": metrics["results"][name]["test"]["ndcg@10"], "run": chosen.out}
    page = {"winner": winner, "protocol": metrics["protocol"], "synthetic": metrics["data"]["synthetic"]}
    (out / "config.yaml").write(settings_text(config))
    (out / "report.html").write(render_study(shown, list(study.search), _importance(space, rows), **page))
    counts = {name: getattr(llm, name) + metrics["llm"][name] for name in ("requests", "cached", "failed")}
    (out / "metrics.json").write(json.dumps(metrics | {"winner": winner, "llm": metrics["llm"] | counts}, indent=1))
    return shown, winner
