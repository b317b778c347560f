"""Self-contained HTML pages for a run and for a study. All text is escaped, and a page loads and runs nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jinja2

from recray.data.durations import spell_duration
from recray.models.baselines import BASELINES
from recray.report import numbers, wording
from recray.report.data_lines import data_lines
from recray.report.headlines import Metrics, best_first, calendar, headline
from recray.report.verdict import llm_notes

if TYPE_CHECKING:
    import pandas as pd


def _render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("recray.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "fixed": "{:.4f}".format,
        "count": "{:,}".format,
        "counted": numbers.counted,
        "duration": numbers.duration,
        "gain": numbers.gain,
        "share": numbers.share,
        "chance": wording.chance,
    }
    return environment.get_template(template).render(**values)


def render_run(metrics: Metrics) -> str:
    """The page for a run's `metrics`. Every run renders it, so its charts are plain HTML and need no library."""
    horizon_seconds = metrics["data"]["horizon_seconds"]
    extras = {
        "paragraphs": wording.paragraphs(metrics),
        "calendar": calendar(metrics),
        "horizon": horizon_seconds and spell_duration(round(horizon_seconds * 1e9)),
        "parts": {part: headline(metrics, part) for part in metrics["headlines"]},
        "best_first": best_first(metrics),
        "rules": list(BASELINES),
        "llm_notes": llm_notes(metrics),
        "data_lines": data_lines(metrics["data"]),
    }
    return _render("run.html", **metrics | extras)


def _cell(value: object) -> str:
    """Fractions keep four significant digits, so that a small learning rate does not show as 0."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def render_study(table: pd.DataFrame, keys: list[str], importance: dict[str, float], **values: Any) -> str:
    """The page for a study.

    Args:
        table: A row for each trial, as in `trials.csv`.
        keys: The settings that were searched.
        importance: Each one's share of the variation in accuracy; empty if the trials are too few to tell.
        values: The `winner`, the `protocol` in words, and whether the data is `synthetic`.
    """
    from recray.report.plots import plot_trials  # importing matplotlib takes longer than a stored run

    finished = table[table["status"] == "finished"]
    axes = {
        "Progress": ("trial", "trial"),
        "Accuracy against the long tail": ("aplt@10", "validation APLT@10"),
        "Accuracy against LLM cost": ("llm_requests", "LLM requests that it needs"),
        **{f"Effect of {key}": (key, key) for key in keys},
    }
    if finished["llm_requests"].nunique() < 2:
        del axes["Accuracy against LLM cost"]
    plots = {caption: plot_trials(finished, column, label) for caption, (column, label) in axes.items()}
    ordered = table.sort_values("ndcg@10", ascending=False)
    rows = ordered.astype(object).where(ordered.notna(), "").map(_cell).to_numpy().tolist()
    return _render("study.html", plots=plots, importance=importance, columns=list(table.columns), rows=rows, **values)
