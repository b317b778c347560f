"""An experiment: variants of one job over several seeds, as a table with intervals and paired tests."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from recray.base.console import say
from recray.base.errors import InputError
from recray.base.files import Location, below
from recray.base.seeds import digest
from recray.cluster.session import Cluster
from recray.config import Config
from recray.evaluation.significance import interval, paired
from recray.pipeline.run import Outcome, ray_compute, refuse_foreign, run
from recray.serving.output import as_csv
from recray.studies.settings import ExperimentSettings

SHOWN = ("ndcg@10", "recall@10", "aplt@10", "hr@5", "ndcg@5", "mrr")


def _plans(config: Config, experiment: ExperimentSettings) -> list[tuple[str | None, Config]]:
    """The job itself, with its baselines, and then each variant, with none. All share one store."""
    out, plans = config.out, []
    variants: dict[str | None, Any] = {None: {}} | {
        name: changes or {} for name, changes in experiment.variants.items()
    }
    for seed in dict.fromkeys(experiment.seeds):
        for name, changes in variants.items():
            folder = "base" if name is None else f"{re.sub(r'[^A-Za-z0-9]+', '-', name)[:40]}-{digest(name)[:4]}"
            where = {
                "out": below(out, f"{folder}-seed{seed}"),
                "store": config.store or below(out, "store"),
                "seed": seed,
            }
            plans.append((name, config.changed({} if name is None else {"baselines": []}, changes, where)))
    return plans


def _markdown(table: pd.DataFrame) -> str:
    def cell(value: Any) -> str:
        return (
            ""
            if pd.isna(value)
            else f"{value:.4f}"
            if isinstance(value, float)
            else re.sub(r"([|<\[])", r"\\\1", str(value))
        )

    rows = [
        list(table.columns),
        ["---"] * table.shape[1],
        *([cell(value) for value in row] for row in table.to_numpy(object)),
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _rerank_rows(name: str, outcome: Outcome) -> list[dict[str, Any]]:
    """On the rerank's own sample of users, against the selected system on that sample."""
    rows = []
    for report in (report for report in outcome.metrics["rerank"] if "test" in report):
        label = f"{name} + LLM ({report['shortlist']} shortlist, {report['prompt']} prompt"
        for alpha, test in {report["alpha"]: report["test"], 1.0: report["test_llm_alone"]}.items():
            row = {"system": f"{label}, alpha {alpha:g})", "seeds": 1, "users": test["effect"]["users"]}
            row |= {key: test[key] for key in SHOWN if key in test} | dict(
                zip(("low", "high"), test["interval"], strict=True)
            )
            rows.append(
                row
                | {
                    "gain": test["effect"]["gain"],
                    "p": test["effect"]["p"],
                    "shortlist recall": test["shortlist_recall"],
                }
            )
    return rows


def compare(config: Config, experiment: ExperimentSettings) -> pd.DataFrame:
    plans, reranks = _plans(config, experiment), []
    names = [*config.baselines, config.model.name, config.ranker.name, *experiment.variants]
    if experiment.reference and experiment.reference not in names:
        raise InputError(f"experiment.reference: {experiment.reference!r} is not one of {names}.")
    if clash := set(experiment.variants) & set(names[: -len(experiment.variants) or None]):
        raise InputError(f"experiment.variants: {clash.pop()!r} is already the name of a system of the job.")
    means: dict[str, list[dict[str, float]]] = defaultdict(list)
    by_user: dict[str, list[pd.Series]] = defaultdict(list)
    out = Location.of(config.out)
    refuse_foreign(out / "table.csv", "system,seeds,users,")
    refuse_foreign(out / "table.md", "| system | seeds | users |")
    with Cluster(config.store_folder) as cluster:
        for variant, plan in plans:
            say(f"== {variant or 'the job itself'}, seed {plan.seed}")
            with ray_compute(plan, None, cluster=cluster) as compute:
                outcome = run(plan, compute)
            own = plan.model.name if plan.ranker.name == "none" else plan.ranker.name
            for label, system in ({variant: own} if variant else {name: name for name in outcome.test_ndcg}).items():
                means[label].append(outcome.metrics["results"][system]["test"])
                by_user[label].append(pd.Series(outcome.test_ndcg[system], outcome.test_users))
            if plan.seed == experiment.seeds[0]:
                reranks += _rerank_rows(variant or outcome.metrics["selected"], outcome)
    # Each user's mean over the seeds is one draw, since the seeds share their users.
    users = {label: pd.concat(series, axis=1).mean(axis=1) for label, series in by_user.items()}
    reference, rows = experiment.reference or config.model.name, []
    for label, runs in means.items():
        row: dict[str, Any] = {"system": label, "seeds": len(runs), "users": len(users[label])}
        row |= {key: float(np.mean([one[key] for one in runs])) for key in SHOWN if key in runs[0]}
        row |= dict(zip(("low", "high"), interval(users[label].to_numpy()), strict=True))
        row["sd over seeds"] = float(np.std([one["ndcg@10"] for one in runs], ddof=1)) if len(runs) > 1 else None
        if label != reference and reference in users:
            effect = paired(*(side.to_numpy() for side in users[label].align(users[reference], join="inner")))
            row |= {"gain": effect["gain"], "p": effect["p"]}
        rows.append(row | {"published": experiment.published.get(label)})
    table = pd.DataFrame(rows + reranks).dropna(axis=1, how="all")
    note = (
        f"Test figures; {outcome.metrics['protocol']}. low and high bound NDCG@10 at 95% over users. "
        f"gain and p are from a paired t-test of NDCG@10 against {reference}"
        + ("; for a rerank, against the system that it reranks, on its sample of users.\n" if reranks else ".\n")
    )
    (out / "table.csv").write(as_csv(table))
    (out / "table.md").write(f"{_markdown(table)}\n{note}")
    return table
