"""Whether the LLM was worth it: the gain of the served system over the one that a run without it would serve.

The gain from what the LLM added to the training differs from user to user, and from one training seed to the next.
Both are allowed for, by a two-way analysis of variance of the gaps between the two systems.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

KEEP, LEAVE_OUT, CANT_TELL = "keep it", "leave it out", "can't tell"
NEGLIGIBLE = 0.01  # of the accuracy without the LLM
MIN_DIFFERING = 10  # with fewer users who differ, an interval is not to be trusted
ERRORS_TO_TELL = 2.8  # a gain of so many standard errors is found at the 5% level four times in five


@dataclass(frozen=True)
class Gain:
    """A mean gain, and how uncertain it is.

    Attributes:
        mean: Over users and seeds.
        user_variance: Of that mean, from which users were tested.
        seed_variance: Of that mean, from what a training seed does to all the users at once.
        users: How many it was measured on.
        seeds: How many trainings.
        differing: Users whose result changed at all.
    """

    mean: float
    user_variance: float
    seed_variance: float
    users: int
    seeds: int
    differing: int

    @staticmethod
    def of(gaps: np.ndarray) -> "Gain":
        """From the seeds x users `gaps` between two systems."""
        seeds, users = gaps.shape
        by_user, by_seed = gaps.mean(0), gaps.mean(1)
        user_variance = by_user.var(ddof=1) / users if users > 1 else 1.0
        seed_variance = 0.0
        if seeds > 1 and users > 1:
            # The seeds' means also vary by noise that is each user's own. The users' variance holds that already.
            residual = np.square(gaps - by_user - by_seed[:, None] + gaps.mean()).sum() / ((seeds - 1) * (users - 1))
            seed_variance = max(by_seed.var(ddof=1) - residual / users, 0) / seeds
        differing = int(np.count_nonzero(gaps.any(0)))
        return Gain(float(gaps.mean()), float(user_variance), float(seed_variance), users, seeds, differing)


@dataclass(frozen=True)
class Worth:
    """The verdict on the LLM.

    Attributes:
        finding: `KEEP`, `LEAVE_OUT` or `CANT_TELL`.
        gain: In test NDCG@10.
        interval: Of the gain, at 95%.
        without: The test NDCG@10 without the LLM.
        users: The fewest that a part of the gain was measured on.
        seeds: The trainings that the interval allows for.
        users_needed: If we can't tell: about how many would.
        seeds_needed: And how many seeds, if more users alone would not.
    """

    finding: str
    gain: float
    interval: list[float]
    without: float
    users: int
    seeds: int
    users_needed: int | None = None
    seeds_needed: int | None = None


def _half_width(gains: list[Gain]) -> float:
    """Student's, with Satterthwaite's degrees of freedom."""
    parts = [(gain.user_variance, gain.users) for gain in gains] + [(gain.seed_variance, gain.seeds) for gain in gains]
    if not (variance := sum(part for part, _ in parts)):
        return 0.0
    freedom = variance**2 / sum(part**2 / max(count - 1, 1) for part, count in parts)
    return float(special.stdtrit(freedom, 0.975) * math.sqrt(variance))


def weigh(gains: list[Gain], without: float) -> Worth:
    """The verdict from the `gains` of the LLM's parts in the served system, beside the accuracy `without` it."""
    if not gains:
        return Worth(LEAVE_OUT, 0.0, [0.0, 0.0], without, users=0, seeds=1)
    mean, half = sum(gain.mean for gain in gains), _half_width(gains)
    users, seeds = min(gain.users for gain in gains), max(gain.seeds for gain in gains)
    interval, differing = [mean - half, mean + half], sum(gain.differing for gain in gains)
    if differing >= MIN_DIFFERING and interval[0] > 0:
        return Worth(KEEP, mean, interval, without, users, seeds)
    if differing >= MIN_DIFFERING and interval[1] < NEGLIGIBLE * without:
        return Worth(LEAVE_OUT, mean, interval, without, users, seeds)

    # The variance at which a gain as large as this one would show. Where seeds matter, they may take half of it.
    allowed = (max(abs(mean), NEGLIGIBLE * without, 1e-4) / ERRORS_TO_TELL) ** 2
    from_seeds = sum(gain.seed_variance for gain in gains)
    seeds_needed = math.ceil(seeds * from_seeds / (allowed / 2)) if from_seeds > allowed / 2 else None
    of_one_user = sum(gain.user_variance * gain.users for gain in gains)
    needed = of_one_user / (allowed - min(from_seeds, allowed / 2))
    needed = max(needed, users * MIN_DIFFERING / max(differing, 1), users + 1)
    return Worth(CANT_TELL, mean, interval, without, users, seeds, math.ceil(needed), seeds_needed)
