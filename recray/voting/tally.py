"""Joins ballots by reciprocal rank, and tells when more of them would change nothing."""

import numpy as np

from recray.base.seeds import rng_for

FIRST_VOTES = 2  # asked together, before any verdict can count as safe
# A lead is safe at this many standard errors. Its variance is estimated as if one more vote had deviated by DOUBT.
SAFE_LEAD = {"token": 1.0, "order": 2.0, "reason": 2.0}
DOUBT = 0.5


def shown_order(seed: int, name: str, count: int, vote: int) -> np.ndarray:
    """The candidate at each position: row `vote` of this user's Latin squares, one below another."""
    rng = rng_for(seed, "order", name, vote // count)
    rows, columns, symbols = (rng.permutation(count) for _ in range(3))
    return symbols[(rows[vote % count] + columns) % count]


def points(strengths: np.ndarray) -> np.ndarray:
    """1 / (position + 1) for each entry. Equal entries share their positions' points."""
    above, level = (strengths[:, None] < strengths).sum(1), (strengths[:, None] == strengths).sum(1)
    totals = np.concatenate([[0], np.cumsum(1 / np.arange(1, len(strengths) + 1))])
    return (totals[above + level] - totals[above]) / level


def verdict(ballots: np.ndarray, seed: int, name: str) -> np.ndarray:
    """The candidates, best first, from votes x candidates points. Ties are drawn by lot, never by the shortlist."""
    return np.lexsort((rng_for(seed, "ties", name).random(ballots.shape[1]), -ballots.sum(0).round(9)))


def settled(ballots: np.ndarray, remaining: int, top: int, safe_lead: float) -> bool:
    """Whether the remaining votes can't change the top, or each of its leads is statistically safe."""
    votes, count = ballots.shape
    order = np.argsort(-ballots.sum(0), kind="stable")
    leads = (ballots[:, order[:top], None] - ballots[:, None, order[top:]]).reshape(votes, top * (count - top))
    if leads.sum(0).min() > remaining * (1 - 1 / count) + 1e-9:
        return True
    if votes < FIRST_VOTES:
        return False
    error = np.sqrt((leads.var(0) * votes + DOUBT**2) / votes / votes)
    return bool((leads.mean(0) >= safe_lead * error).all())


def error_bound(ballots: np.ndarray, top: int) -> float:
    """Hoeffding's bound on the chance that the last winner and the first loser are swapped, at the observed gap.

    The gap is in mean score. The paper's theorem has mean rank, for which the bound does not hold.
    """
    votes, count = ballots.shape
    means = np.sort(ballots.mean(0))[::-1]
    return float(np.exp(-votes * (means[top - 1] - means[top]) ** 2 / (2 * (1 - 1 / count) ** 2)))
