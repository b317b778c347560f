"""A study's plots, as SVG images that a page can embed."""

import base64
import io
import warnings
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

ACCENT, PLAIN = "#0b6e99", "#9aa5ad"
INCHES = (4.6, 3.2)
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "recray",
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


def plot_trials(trials: pd.DataFrame, column: str, label: str) -> str:
    """The trials' validation NDCG@10 against one of their columns, as a `data:` address.

    Args:
        trials: Rows of a study's table. Those on the Pareto front, or the winner, are marked.
        column: Goes along the x axis. With `trial`, the best so far is drawn too.
        label: Names that axis.
    """
    is_numeric = pd.api.types.is_any_real_numeric_dtype(trials[column])
    places = trials[column] if is_numeric else trials[column].map(str)
    content = io.BytesIO()
    with (
        matplotlib.rc_context(STYLE),
        warnings.catch_warnings(action="ignore"),
    ):  # such as for a glyph that a font lacks
        figure = Figure(INCHES, layout="tight")
        axes = figure.subplots()
        axes.scatter(places, trials["ndcg@10"], c=[ACCENT if marked else PLAIN for marked in trials["pareto"]])
        if column == "trial":
            axes.step(places, trials["ndcg@10"].cummax(), where="post", color=ACCENT)
        if pd.api.types.is_integer_dtype(places):
            axes.locator_params(axis="x", integer=True)
        axes.set(xlabel=label, ylabel="validation NDCG@10")
        figure.savefig(content, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()
