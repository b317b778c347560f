"""A run's results as plain text, for a terminal."""

import textwrap

from recray.report.headlines import Metrics, best_first
from recray.report.numbers import share
from recray.report.wording import paragraphs

WIDTH = 100
GAP = "  "


def _table(metrics: Metrics) -> list[str]:
    """A line for each system, best on validation first."""
    results = metrics["results"]
    parts = {"test": "test", "test_new": "only new"}
    parts = {part: label for part, label in parts.items() if part in metrics["headlines"]}
    rows = [["", "valid NDCG@10"]]
    for label in parts.values():
        rows[0] += [f"{label} NDCG@10", "hit rate"]
    rows[0].append("long tail")
    for name in best_first(metrics):
        figures = results[name]
        row = [name, f"{figures['valid']['ndcg@10']:.4f}"]
        for part in parts:
            row += [f"{figures[part]['ndcg@10']:.4f}", share(figures[part]["hr@10"])]
        rows.append([*row, share(figures["test"]["aplt@10"])])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [GAP.join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in rows]


def run_summary(metrics: Metrics, width: int = WIDTH) -> str:
    """The table of systems, the protocol and the verdict for a run's `metrics`, with sentences wrapped to `width`."""
    protocol = f"Protocol: {metrics['protocol']}."
    if metrics["data"]["synthetic"]:
        protocol += " The data is synthetic."
    wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
    return "\n\n".join(["\n".join([*_table(metrics), protocol]), *map(wrapper.fill, paragraphs(metrics))])
