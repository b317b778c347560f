"""Boosted trees: grown by LightGBM, and stored and evaluated as plain arrays, so that serving needs no LightGBM."""

from __future__ import annotations

from typing import Any

import numpy as np

from recray.base.codec import record
from recray.base.parallel import compiled, thread_count

TREES, DEPTH = 160, 7
ROWS_AT_A_TIME = 64
PARAMETERS = {
    "objective": "binary",
    "learning_rate": 0.08,
    "num_leaves": 31,
    "max_depth": DEPTH,
    "min_data_in_leaf": 100,
    "feature_fraction": 0.4,
    "lambda_l2": 50,  # so strong that the trees hardly move the scores of a small log
    "max_bin": 63,
    "use_missing": False,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}


@compiled
def _walk(
    table: np.ndarray,
    roots: np.ndarray,
    columns: np.ndarray,
    thresholds: np.ndarray,
    children: np.ndarray,
    values: np.ndarray,
    depth: int,
) -> np.ndarray:
    # Many rows take each step together, with no branch, so that their memory reads overlap.
    sums, nodes = np.zeros(len(table), np.float32), np.empty(ROWS_AT_A_TIME, np.uint32)
    for start in range(0, len(table), ROWS_AT_A_TIME):
        rows = table[start : start + ROWS_AT_A_TIME]
        for root in roots:
            nodes[:] = root
            for _ in range(depth):
                for row in range(len(rows)):
                    node = nodes[row]
                    nodes[row] = children[node] + (rows[row, columns[node]] > thresholds[node])
            for row in range(len(rows)):
                sums[start + row] += values[nodes[row]]
    return sums


@record
class Forest:
    """Trees whose nodes lie in shared arrays.

    Args:
        roots: Each tree's first node.
        columns: The feature that each node tests.
        thresholds: A row above it goes to the second child. A leaf's is infinite.
        children: Each node's first child, which the second follows. A leaf is its own.
        values: What a row gets at each leaf.
        depth: The steps that bring any row to a leaf.
    """

    roots: np.ndarray
    columns: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    values: np.ndarray
    depth: int

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """The sum of the trees' values for each row of a float32 `table` with no NaN."""
        return _walk(table, self.roots, self.columns, self.thresholds, self.children, self.values, self.depth)

    @staticmethod
    def of_booster(booster: Any) -> Forest:
        """The trees of a `lightgbm.Booster` that was trained with `PARAMETERS`."""
        nodes = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
        roots, children = np.arange(len(nodes), dtype=np.uint32), []
        for number, node in enumerate(nodes):  # the list grows as the children join it
            is_leaf = "leaf_value" in node
            children.append(number if is_leaf else len(nodes))
            if not is_leaf:
                nodes += [node["left_child"], node["right_child"]]
        return Forest(
            roots=roots,
            columns=np.array([node.get("split_feature", 0) for node in nodes], np.uint32),
            thresholds=np.array([node.get("threshold", np.inf) for node in nodes], np.float64),
            children=np.array(children, np.uint32),
            values=np.array([node.get("leaf_value", 0) for node in nodes], np.float32),
            depth=DEPTH,
        )


def fit_forest(table: np.ndarray, taken: np.ndarray, weights: np.ndarray, start: np.ndarray, seed: int) -> Forest:
    """Grows trees that correct given log-odds.

    Args:
        table: Rows x features, with no NaN.
        taken: Each row's outcome.
        weights: Each row's weight.
        start: The log-odds that the trees add to.
        seed: Of the features that each tree may use.
    """
    import lightgbm  # slow to import, and not needed to serve

    parameters = PARAMETERS | {"seed": seed, "num_threads": thread_count(), "feature_pre_filter": False}
    rows = lightgbm.Dataset(table, taken, weight=weights, init_score=start)
    return Forest.of_booster(lightgbm.train(parameters, rows, TREES))
