"""Self-contained HTML pages for a run and for a study."""

from typing import Any

import jinja2

from recray.report import plots, wording
from recray.report.plots import image


def _render(template: str, **values: Any) -> str:
    loader = jinja2.PackageLoader("recray.report")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"fixed": "{:.4f}".format, "count": "{:,}".format, "percent": "{:.1%}".format}
    environment.filters |= {"gain": wording.gain, "duration": wording.duration}
    return environment.get_template(template).render(**values)


def render_run(metrics: dict[str, Any]) -> str:
    figures = {
        "Systems, with 95% intervals over users": image(plots.systems, metrics),
        "Accuracy by user activity": image(plots.activity, metrics),
        "Accuracy against the long tail": image(
            plots.against, metrics, "aplt@10", "share of long-tail items (APLT@10)"
        ),
        "Accuracy against coverage": image(plots.against, metrics, "coverage@10", "share of items in any top 10"),
        "Training curves": image(plots.curves, metrics),
        "Time by stage": image(plots.bars, metrics["seconds"], "seconds, in the run that computed it"),
    }
    if metrics["votes"] and metrics["votes"]["users"]:
        figures["Position bias of the votes"] = image(plots.positions, metrics["votes"])
    if metrics["rerank"]:
        figures["The rerank's weight"] = image(plots.alphas, metrics["rerank"])
    words = {"verdict": wording.verdict(metrics), "data_lines": wording.data_lines(metrics["data"])}
    return _render("run.html", figures=figures, controls=wording.CONTROL_NAMES, **metrics, **words)


def render_study(table: Any, keys: list[str], importance: dict[str, float], **values: Any) -> str:
    scored = table[table["status"] == "finished"]
    figures = {"Progress": image(plots.trials, scored, "trial", "trial")}
    if importance:
        figures["Importance of each setting"] = image(plots.bars, importance, "share of the variation explained")
    figures["Accuracy against the long tail"] = image(plots.trials, scored, "aplt@10", "validation APLT@10")
    figures["Accuracy against LLM cost"] = image(plots.trials, scored, "llm_requests", "LLM requests that it needs")
    figures |= {f"Effect of {key}": image(plots.trials, scored, key, key) for key in keys}
    shown = table.sort_values("ndcg@10", ascending=False).round(4).astype(object).fillna("")
    return _render("study.html", figures=figures, columns=list(shown.columns), rows=shown.to_numpy().tolist(), **values)
