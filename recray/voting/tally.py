"""Joins ballots by reciprocal rank, and tells when more of them would change nothing."""

import numpy as np

from recray.base.seeds import rng_for

FIRST_VOTES = 2  # asked together, before any verdict can count as safe
# A lead is safe at this many standard deviations of what the remaining votes would add if they were random.
# Log-probabilities carry no sampling noise, so a smaller lead will do.
SAFE_LEAD = {"likelihood": 0.6, "token": 0.6, "order": 1.0, "reason": 1.0}
CLEAR_LEAD = 3.0  # in log-likelihood: other samples of the history seldom overturn a first ballot with such a lead


def shown_order(seed: int, name: str, count: int, vote: int) -> np.ndarray:
    """Which of `count` candidates is at each position: row `vote` of the user `name`'s Latin squares."""
    rng = rng_for(seed, "order", name, vote // count)
    rows, columns, symbols = (rng.permutation(count) for _ in range(3))
    return symbols[(rows[vote % count] + columns) % count]


def points(strengths: np.ndarray) -> np.ndarray:
    """1 / (position + 1) for each of the `strengths`. Equal entries share their positions' points."""
    above = (strengths[:, None] < strengths).sum(1)
    level = (strengths[:, None] == strengths).sum(1)
    totals = np.concatenate([[0], np.cumsum(1 / np.arange(1, len(strengths) + 1))])
    return (totals[above + level] - totals[above]) / level


def verdict(ballots: np.ndarray, seed: int, name: str) -> np.ndarray:
    """The candidates, best first, from votes x candidates points. Ties are drawn by lot, never by the shortlist."""
    lots = rng_for(seed, "ties", name).random(ballots.shape[1])
    return np.lexsort((lots, -ballots.sum(0).round(9)))


def clear(likelihoods: np.ndarray | None, top: int) -> bool:
    """Whether the `top` candidates of one ballot's `likelihoods` lead the rest so far that it needs no other."""
    if likelihoods is None:
        return False
    descending = np.sort(likelihoods)[::-1]
    return bool(descending[top - 1] >= descending[top] + CLEAR_LEAD)


def settled(ballots: np.ndarray, remaining: int, top: int, safe_lead: float) -> bool:
    """Whether the remaining votes can't change the top, or are unlikely to. Fewer of them never settle it later.

    Args:
        ballots: Votes x candidates: the points so far.
        remaining: Votes that could still be asked.
        top: How many winners there are.
        safe_lead: In standard deviations of what the remaining votes would add if they were random.
    """
    votes, count = ballots.shape
    totals = np.sort(ballots.sum(0))[::-1]
    lead = totals[top - 1] - totals[top]
    drift = np.sqrt(2 * remaining * np.var(1 / np.arange(1, count + 1)))
    out_of_reach = lead > remaining * (1 - 1 / count) + 1e-9
    return bool(out_of_reach or (votes >= FIRST_VOTES and lead >= safe_lead * drift))


def error_bound(ballots: np.ndarray, top: int) -> float:
    """Hoeffding's bound on the chance that the last winner and the first loser are swapped, at the observed gap.

    The gap is in mean score. The paper's theorem has mean rank, for which the bound does not hold.
    """
    votes, count = ballots.shape
    means = np.sort(ballots.mean(0))[::-1]
    return float(np.exp(-votes * (means[top - 1] - means[top]) ** 2 / (2 * (1 - 1 / count) ** 2)))
