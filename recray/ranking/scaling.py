"""Standard scores."""

from collections import Counter
from collections.abc import Sequence

import numpy as np


def standardised(values: np.ndarray, known: np.ndarray, least_spread: float = 1e-9) -> np.ndarray:
    """Values in standard deviations from their mean, within each row.

    Args:
        values: Rows x entries x columns. All are finite.
        known: Rows x the first entries: flags those that the mean and the spread are taken from.
        least_spread: Added to the spread, so that equal values give zeros.
    """
    count = known.shape[1]
    shares = (known / np.maximum(known.sum(1, keepdims=True), 1)).astype(values.dtype)[:, None]
    centred = values - shares @ values[:, :count]
    return centred / (np.sqrt(shares @ centred[:, :count] ** 2) + least_spread)


def standard_scores(scores: np.ndarray) -> np.ndarray:
    """Each row's finite scores, standardised. The others come just below the lowest."""
    finite = np.isfinite(scores)
    values = standardised(np.where(finite, scores, 0).astype(float)[:, :, None], finite)[:, :, 0]
    lowest = np.where(finite, values, 0).min(1, keepdims=True, initial=0)
    return np.where(finite, values, lowest - 0.1)


def shares_by_name(names: Sequence[str], amounts: np.ndarray) -> dict[str, float]:
    """Each of the `amounts` over their sum, under its entry of `names`, largest first. Zeros are left out."""
    totals: Counter[str] = Counter()
    for name, amount in zip(names, amounts, strict=True):
        if amount > 0:
            totals[name] += amount / amounts.sum()
    return {name: float(share) for name, share in totals.most_common()}
