"""A sequential test of whether an LLM's ballots add to an order that we already have.

Every user here has a shortlist that holds an item which they went on to take. Without the LLM, we know how often that
item is at each place. With it, each place's chance is multiplied by (1 / the LLM's rank) ** trust. The evidence is the
product, over users, of how much likelier that makes what they took.

If the ballots say nothing beyond the place, each factor has a mean of 1. By Ville's inequality the product then ever
reaches x with a chance of at most 1 / x, however often it is looked at. That holds for random ballots, and also for
ballots that only repeat the order which they were given.
"""

from typing import Literal

import numpy as np

from recray.voting import tally

Finding = Literal["adds", "adds nothing", "can't tell"]
# The evidence is averaged over these. The first is the least that is worth paying for: the LLM's first choice is
# then twice as likely as its sixth, other things being equal.
TRUSTS = np.array([0.4, 0.8, 1.6, 3.2])
TRUST_WEIGHTS = np.array([0.4, 0.3, 0.2, 0.1])  # a strong voter passes soon whatever its weight
FALSE_PASS = 1 / 500  # the most often that a useless LLM passes
FALSE_FAIL = 1 / 20  # the most often that one worth the least trust is found to add nothing


def place_chances(wanted: np.ndarray) -> np.ndarray:
    """How often the wanted item is at each place, from the users x places flags `wanted`. Each user counts once."""
    counts = (wanted / wanted.sum(1, keepdims=True)).sum(0) + 1 / wanted.shape[1]
    return np.asarray(counts / counts.sum())


def log_factors(strengths: np.ndarray | None, wanted: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """One user's contribution to the evidence, for each of the `TRUSTS`.

    Args:
        strengths: The ballot's, for each place of their shortlist. None, for an abstention, contributes nothing.
        wanted: Flags the places of the items that they took.
        chances: From `place_chances`.
    """
    if strengths is None:
        return np.zeros(len(TRUSTS))
    count = len(strengths)
    weights = tally.points(strengths) ** TRUSTS[:, None]  # trusts x places
    expected = weights @ chances[:count] / chances[:count].sum()
    return np.asarray(np.log(weights[:, wanted[:count]].mean(1) / expected))


def log_evidence(totals: np.ndarray) -> float:
    """The evidence that the LLM adds something, from the `totals` of the users' `log_factors`."""
    return float(np.logaddexp.reduce(totals + np.log(TRUST_WEIGHTS)))


def finding(totals: np.ndarray, rivals: int = 1) -> Finding:
    """What the `totals` of the users' `log_factors` show. So many `rivals`, tested side by side, share the risk."""
    if log_evidence(totals) >= np.log(rivals / FALSE_PASS):
        return "adds"
    return "adds nothing" if totals[0] <= np.log(FALSE_FAIL) else "can't tell"
