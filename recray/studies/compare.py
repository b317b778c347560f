"""An experiment: variants of one job over several seeds, as a table with intervals and paired tests."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field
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
Row = dict[str, Any]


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


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:.4f}"
    return re.sub(r"([|<\[])", r"\\\1", str(value))  # a variant's name stays text


def _markdown(table: pd.DataFrame) -> str:
    body = [[_cell(value) for value in row] for row in table.to_numpy(object)]
    rows = [list(table.columns), ["---"] * table.shape[1], *body]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _rerank_rows(name: str, outcome: Outcome) -> list[Row]:
    """On the rerank's own sample of users, against the selected system on that sample."""
    rows = []
    for report in (report for report in outcome.metrics["rerank"] if "test" in report):
        label = f"{name} + LLM ({report['shortlist']} shortlist, {report['prompt']} prompt"
        for alpha, test in {report["alpha"]: report["test"], 1.0: report["test_llm_alone"]}.items():
            effect, (low, high) = test["effect"], test["interval"]
            row = {"system": f"{label}, alpha {alpha:g})", "seeds": 1, "users": effect["users"]}
            row |= {key: test[key] for key in SHOWN if key in test}
            row |= {"low": low, "high": high, "gain": effect["gain"], "p": effect["p"]}
            rows.append(row | {"shortlist recall": test["shortlist_recall"]})
    return rows


@dataclass
class _Runs:
    """One system's test results: for each seed, the metrics' means and each user's NDCG@10."""

    means: list[dict[str, float]] = field(default_factory=list)
    by_user: list[pd.Series] = field(default_factory=list)

    @property
    def ndcg(self) -> pd.Series:
        """Each user's mean over the seeds. It is one draw, since the seeds share their users."""
        return pd.concat(self.by_user, axis=1).mean(axis=1)


def _system_row(label: str, runs: _Runs, reference: _Runs | None) -> Row:
    row: Row = {"system": label, "seeds": len(runs.means), "users": len(runs.ndcg)}
    row |= {key: float(np.mean([means[key] for means in runs.means])) for key in SHOWN if key in runs.means[0]}
    row["low"], row["high"] = interval(runs.ndcg.to_numpy())
    by_seed = [means["ndcg@10"] for means in runs.means]
    row["sd over seeds"] = float(np.std(by_seed, ddof=1)) if len(by_seed) > 1 else None
    if reference is not None and reference is not runs:
        own, other = runs.ndcg.align(reference.ndcg, join="inner")
        effect = paired(own.to_numpy(), other.to_numpy())
        row |= {"gain": effect["gain"], "p": effect["p"]}
    return row


def _check_names(config: Config, experiment: ExperimentSettings) -> None:
    systems = [*config.baselines, config.model.name, config.ranker.name]
    names = [*systems, *experiment.variants]
    if experiment.reference and experiment.reference not in names:
        raise InputError(f"experiment.reference: {experiment.reference!r} is not one of {names}.")
    if clash := set(experiment.variants) & set(systems):
        raise InputError(f"experiment.variants: {clash.pop()!r} is already the name of a system of the job.")


def compare(config: Config, experiment: ExperimentSettings) -> pd.DataFrame:
    """Runs the job in `config` and the `experiment`'s variants, for each seed. Writes their table, and returns it."""
    _check_names(config, experiment)
    plans, out = _plans(config, experiment), Location.of(config.out)
    refuse_foreign(out / "table.csv", "system,seeds,users,")
    refuse_foreign(out / "table.md", "| system | seeds | users |")
    systems: dict[str, _Runs] = defaultdict(_Runs)
    reranks: list[Row] = []
    with Cluster(config.store_folder) as cluster:
        for variant, plan in plans:
            say(f"== {variant or 'the job itself'}, seed {plan.seed}")
            with ray_compute(plan, None, cluster=cluster) as compute:
                outcome = run(plan, compute)
            own = plan.model.name if plan.ranker.name == "none" else plan.ranker.name
            shown = {variant: own} if variant else {name: name for name in outcome.test_ndcg}
            for label, system in shown.items():
                systems[label].means.append(outcome.metrics["results"][system]["test"])
                systems[label].by_user.append(pd.Series(outcome.test_ndcg[system], outcome.test_users))
            if plan.seed == experiment.seeds[0]:
                reranks += _rerank_rows(variant or outcome.metrics["selected"], outcome)

    reference = experiment.reference or config.model.name
    rows = [
        _system_row(label, runs, systems.get(reference)) | {"published": experiment.published.get(label)}
        for label, runs in systems.items()
    ]
    table = pd.DataFrame(rows + reranks).dropna(axis=1, how="all")
    note = (
        f"Test figures; {outcome.metrics['protocol']}. low and high bound NDCG@10 at 95% over users. "
        f"gain and p are from a paired t-test of NDCG@10 against {reference}"
        + ("; for a rerank, against the system that it reranks, on its sample of users.\n" if reranks else ".\n")
    )
    (out / "table.csv").write(as_csv(table))
    (out / "table.md").write(f"{_markdown(table)}\n{note}")
    return table
