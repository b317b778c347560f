"""Intervals over users. Each user is one draw, and two systems are compared on the same users."""

import numpy as np
from scipy import special

MIN_DIFFERING = 10  # with fewer users who differ, the t interval is not to be trusted


def interval(values: np.ndarray) -> list[float]:
    """Student's 95% interval for the mean."""
    if len(values) < 2:
        return [-1.0, 1.0]
    half = special.stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / np.sqrt(len(values))
    return [float(values.mean() - half), float(values.mean() + half)]


def paired(first: np.ndarray, second: np.ndarray) -> dict[str, object]:
    """How far the first is above the second, with the two-sided p-value of a paired t-test."""
    gaps = first - second
    low, high = interval(gaps)
    error = gaps.std(ddof=1) / np.sqrt(len(gaps)) if len(gaps) > 1 else np.inf
    p = 2 * special.stdtr(max(len(gaps) - 1, 1), -abs(gaps.mean()) / max(error, 1e-12))
    enough = np.count_nonzero(gaps) >= MIN_DIFFERING
    finding = "better" if enough and low > 0 else "worse" if enough and high < 0 else "can't tell"
    return {"gain": float(gaps.mean()), "interval": [low, high], "p": float(p), "users": len(gaps), "finding": finding}
