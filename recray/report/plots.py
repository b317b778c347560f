"""The reports' plots, as SVG images that a page can embed."""

import base64
import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

ACCENT, PLAIN = "#0b6e99", "#9aa5ad"
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "recray",
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
}
Metrics = dict[str, Any]


def image(draw: Callable[..., None], *arguments: Any) -> str:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):
        figure, content = Figure((4.6, 3.2), layout="tight"), io.BytesIO()
        draw(figure.subplots(), *arguments)
        figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()


def _colour(metrics: Metrics, name: str) -> Any:
    others = [other for other in metrics["results"] if other != metrics["selected"]]
    return matplotlib.colormaps["tab20"]((2 + 2 * others.index(name)) % 19) if name in others else ACCENT


def _legend(axes: Axes) -> None:
    axes.legend(loc="upper center", bbox_to_anchor=(0.45, -0.25), ncols=3, columnspacing=0.8, handlelength=1)


def bars(axes: Axes, values: dict[str, float], label: str) -> None:
    names = sorted(values, key=values.__getitem__)
    axes.barh(names, [values[name] for name in names], color=ACCENT)
    axes.set_xlabel(label)


def systems(axes: Axes, metrics: Metrics) -> None:
    means = {name: row["test"]["ndcg@10"] for name, row in metrics["results"].items()}
    names = sorted(means, key=means.__getitem__)
    errors = [metrics["intervals"][name][1] - means[name] for name in names]
    colours = [ACCENT if name == metrics["selected"] else PLAIN for name in names]
    axes.barh(names, [means[name] for name in names], xerr=errors, color=colours, capsize=2)
    axes.set(xlabel="test NDCG@10", xlim=(0, None))


def activity(axes: Axes, metrics: Metrics) -> None:
    groups = metrics["by_activity"]
    labels = ["{}\u2013{}".format(*group["events"]) for group in groups]
    for name in metrics["results"]:
        axes.plot(
            labels, [group["ndcg@10"][name] for group in groups], "o-", ms=3, color=_colour(metrics, name), label=name
        )
    axes.set(xlabel="events in the user's history", ylabel="test NDCG@10")
    _legend(axes)


def against(axes: Axes, metrics: Metrics, key: str, label: str) -> None:
    for name, row in metrics["results"].items():
        axes.scatter(row["test"][key], row["test"]["ndcg@10"], color=_colour(metrics, name), label=name)
    axes.set(xlabel=label, ylabel="test NDCG@10")
    _legend(axes)


def curves(axes: Axes, metrics: Metrics) -> None:
    for name, record in metrics["training"].items():
        points = [(point["epoch"], point["ndcg@10"]) for point in record["curve"] if "ndcg@10" in point]
        axes.plot(*zip(*points, strict=True), "o-", ms=3, color=_colour(metrics, name), label=name)
    axes.set(xlabel="epoch", ylabel="validation NDCG@10")
    _legend(axes)


def positions(axes: Axes, votes: Metrics) -> None:
    places = np.arange(1, len(votes["first_choice_by_position"]) + 1)
    axes.bar(places - 0.2, votes["first_choice_by_position"], 0.4, color=PLAIN, label="as replied")
    axes.bar(places + 0.2, votes["first_choice_by_position_corrected"], 0.4, color=ACCENT, label="as counted")
    axes.axhline(votes["agreement_by_chance"], color="black", lw=0.8, ls="--", label="no bias")
    axes.set(xlabel="position in the prompt", ylabel="share of first choices", xticks=places)
    _legend(axes)


def alphas(axes: Axes, reranks: list[Metrics]) -> None:
    for rerank in reranks:
        curve = rerank["ndcg@10_by_alpha"]
        axes.plot(
            [*map(float, curve)], [*curve.values()], "o-", ms=3, label=f"{rerank['shortlist']}, {rerank['prompt']}"
        )
    axes.set(xlabel="alpha: the LLM's weight", ylabel="validation NDCG@10")
    _legend(axes)


def trials(axes: Axes, rows: Any, key: str, label: str) -> None:
    """Rows of a study's table, with the Pareto front or the winner marked."""
    values = rows[key] if rows[key].dtype.kind in "iuf" else rows[key].map(str)
    axes.scatter(values, rows["ndcg@10"], c=[ACCENT if flag else PLAIN for flag in rows["pareto"]])
    if key == "trial":
        axes.step(values, rows["ndcg@10"].cummax(), where="post", color=ACCENT)
    axes.set(xlabel=label, ylabel="validation NDCG@10")
