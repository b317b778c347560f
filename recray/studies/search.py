"""A study: the votes once, the trials, alpha for the finalists, and one run of the winner."""

from __future__ import annotations

import contextlib
import json
import warnings
from dataclasses import replace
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
from recray.config import Config
from recray.data.dataset import VALID
from recray.pipeline import estimate, rerank
from recray.pipeline.inputs import JobInputs
from recray.pipeline.job import Job
from recray.pipeline.llm import Llm
from recray.pipeline.profiles import extras_for
from recray.pipeline.run import claim, run, settings_text
from recray.pipeline.stages import added_edges
from recray.pipeline.votes import Gathered
from recray.report.pages import render_study
from recray.serving.output import as_csv
from recray.store import Entry
from recray.studies.settings import StudySettings
from recray.studies.space import ALPHA, Space
from recray.studies.trial import Trial

SECOND = {None: {}, "aplt": {"aplt@10": "max"}, "llm_cost": {"llm_requests": "min"}}
FIGURES = ("ndcg@10", "recall@10", "aplt@10", "llm_requests", "epoch", "seconds", "overhead_seconds")
Row = dict[str, Any]


def _gather(job: Job, llm: Llm, space: Space) -> Gathered:
    """Everything that a trial could need from the LLM."""
    estimate.announce(job, llm)
    names = space.values("model.name") if "model.name" in space.trained else []
    votes = added_edges(job, llm)[1]
    for name in (job.config.model.name, *names, *job.config.ranker.members):
        extras_for(job, llm, job.config.model.rival(name))
    llm.release()
    return Gathered(job.config.augment.quantile, votes["users"] if votes else 0)


def _search(job: Job, trial: Trial, folder: Location, entry: Entry, goals: dict[str, str]) -> list[Row]:
    """Each ended trial is stored at once. A killed study runs only the rest, and tries failed ones again."""
    space, study, stored = trial.space, trial.space.study, entry.find()
    rows: list[Row] = [row for row in (stored.get() if stored else []) if row["status"] != "failed"]
    grid = space.grid()
    points = grid and [point for point in grid if point not in [row["point"] for row in rows]]
    count = study.trials - len(rows) if points is None else len(points)
    if count <= 0:
        return rows
    known = [(row["point"], [row[goal] for goal in goals]) for row in rows]
    grace = study.grace if grid is None and len(goals) == 1 else None
    search = Search(points, space.trained, count, goals, known, grace, seed_for(job.config.seed, len(rows)))
    say(f"Running {count} trial(s). To watch them: tensorboard --logdir {folder}")
    with progress("Trials", len(rows) + count) as update:

        def finished(point: Row, result: Row, error: str | None) -> None:
            status = "failed" if error else "finished" if result.get("finished") else "stopped early"
            rows.append(
                {"point": point, "status": status, "error": error} | {k: result.get(k) for k in FIGURES if not error}
            )
            entry.save(rows, replace=True)
            update(len(rows))

        assert job.cluster is not None
        run_trials(job.cluster, folder, search, trial, finished, study.parallel, job.config.train.device)
    if len(rows) < len(known) + count:  # Tune returns quietly after Ctrl-C
        raise KeyboardInterrupt
    return rows


def _with_alphas(job: Job, llm: Llm, trial: Trial, rows: list[Row]) -> list[Row]:
    """A row for each finalist and alpha. The gain on the rerank's sample of users is added to the trial's figure."""
    alphas, found = trial.space.alphas, []
    finished = sorted((row for row in rows if row["status"] == "finished"), key=lambda row: -row["ndcg@10"])
    finalists = list({json.dumps(row["point"]): row for row in finished}.values())[: trial.space.study.finalists]
    for place, row in enumerate(finalists if max(alphas) > 0 and llm.choice else []):
        own, system, _ = trial.prepare(row["point"])
        if asked := rerank.ask(own, llm, system, job.config.rerank, VALID, 0.5 / (len(finalists) - place)):
            base, chosen = asked.holdout.measure(asked.base.items), rerank.choose_alpha(asked, alphas)
            row["eligible"] = chosen == 0
            for alpha in filter(None, alphas):
                gains = {key: row[key] + float((asked.measure(alpha)[key] - base[key]).mean()) for key in FIGURES[:2]}
                cost = {"llm_requests": row["llm_requests"] + asked.cost["replies"]}
                found.append(row | gains | cost | {ALPHA: alpha, "eligible": alpha == chosen})
    llm.release()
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


def tune(config: Config, study: StudySettings) -> tuple[pd.DataFrame, Row]:
    """The table of trials, and the winner."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    out, space = Location.of(config.out), Space(config, study)
    space.grid()
    goals = {"ndcg@10": "max"} | SECOND[study.second_objective]
    widest = {key: space.greatest(key) for key in ("augment.votes", "augment.quantile")}
    voting = ["votegcl"] * ("model.name" in space.trained and "votegcl" in space.values("model.name"))
    everything = {"augment.early_stop": False, "baselines": voting, ALPHA: None if max(space.alphas) else 0}
    inputs = JobInputs.of(config.changed(widest, everything))
    claim(out)
    with Cluster(config.store_folder, dashboard=True) as cluster:
        job = Job.open(inputs, cluster)
        llm = Llm(job)
        try:
            gathered = _gather(job, llm, space)
            choice = llm.choice if estimate.wants_llm(job) else None
            shipped = Space(
                config.changed({f"data.{role}": None for role in inputs.data.sources}, {"augment.edges": None}), study
            )
            trial = Trial(shipped, job.offline(shipped.config), choice, gathered)
            key = (
                inputs.digests,
                inputs.templates,
                choice and choice.model,
                study.model_dump(include={"search", "sampler", "second_objective", "grace"}),
            )
            entry = job.store.entry(
                "study", key, shipped.config.model_dump(exclude={"out", "store", "train", "baselines"})
            )
            rows = _search(job, trial, out / "tune", entry, goals)
            rows = [
                row | {"trial": n, ALPHA: 0.0, "eligible": row["status"] == "finished"} for n, row in enumerate(rows)
            ]
            reranked = _with_alphas(job, llm, replace(trial, shared=job), rows)
        finally:
            llm.release()
        table = pd.DataFrame([row["point"] | row for row in rows + reranked]).sort_values(
            ["trial", ALPHA], ignore_index=True
        )
        table = table.reindex(columns=[*dict.fromkeys([*table.columns, *FIGURES])])
        table["pareto"] = _pareto(table, goals)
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
        metrics = run(chosen, cluster).metrics
    name = chosen.model.name if chosen.ranker.name == "none" else chosen.ranker.name
    winner = {"trial": int(best["trial"]), "settings": settings, "valid": float(best["ndcg@10"])}
    winner |= {"test": metrics["results"][name]["test"]["ndcg@10"], "run": chosen.out}
    page = {"winner": winner, "protocol": metrics["protocol"], "synthetic": metrics["data"]["synthetic"]}
    (out / "config.yaml").write(settings_text(config))
    (out / "report.html").write(render_study(shown, list(study.search), _importance(space, rows), **page))
    counts = {name: getattr(llm, name) + metrics["llm"][name] for name in ("requests", "cached", "failed")}
    (out / "metrics.json").write(json.dumps(metrics | {"winner": winner, "llm": metrics["llm"] | counts}, indent=1))
    return shown, winner
