"""Learns the log-odds that a candidate of one shortlist is taken in the horizon.

Both learners rest on a logistic regression, which starts from a plain rule. So a log with few examples gets
that rule, and the log-odds of the two shortlists can be compared.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from recray.base.codec import record
from recray.base.seeds import rng_for, sample
from recray.data.interactions import offsets
from recray.models.takings import starts_of_runs
from recray.ranking.horizon.examples import Choices
from recray.ranking.horizon.forest import Forest, fit_forest
from recray.ranking.reward import Examples, Recipe, Reward
from recray.ranking.settings import RankerSettings

LEARNERS = ("trees", "reward")
CLIP = 6.0  # standard deviations
PENALTY, BIAS_PENALTY = 100.0, 0.1  # on the squared distance from the plain rule
NEWTON_STEPS, SMALL_STEP = 12, 0.01
FEWEST_HITS = 200  # with fewer candidates that were taken, the logistic regression stands alone
REWARD_LISTS, REWARD_NEGATIVES, REWARD_EPOCHS = 24_000, 15, 3
IMPORTANCE_ROWS = 4000


@dataclass(frozen=True)
class PlainRule:
    """Log-odds that need no training: `bias` plus the named features times their `weights`."""

    weights: Mapping[str, float]
    bias: float


OWN_RULE = PlainRule({"own count, half-life 3": 1.0, "item trend, 1/4 over 16": 0.3}, bias=-3.0)
NEW_RULE = PlainRule(
    {
        "item share, half-life 1/4": 0.7,
        "EASE x trend, whole history": 0.4,
        "around neighbours, recent history": 0.05,
        "text similarity, recent history": 0.05,
    },
    bias=-2.5,
)


@record
class Head:
    """The trained model of one shortlist.

    Args:
        learner: One of `LEARNERS`. With too few examples for it, there is neither `reward` nor `forest`.
        names: The features that it reads.
        centre: Their means, which also stand in for NaN.
        scale: One over their standard deviations.
        reward: The listwise reward model, if that is the learner. Its score is one more input of the regression.
        weights: The logistic regression's, with its bias last.
        forest: The trees that correct the regression, if they are the learner.
        importances: For each feature, the mean change in a list's log-odds when its values are shuffled.
        validation_losses: Of each learner that was tried.
    """

    learner: str
    names: list[str]
    centre: np.ndarray
    scale: np.ndarray
    weights: np.ndarray
    importances: np.ndarray
    reward: Reward | None = None
    forest: Forest | None = None
    validation_losses: dict[str, float] | None = None

    def standardised(self, table: np.ndarray) -> np.ndarray:
        """A table of rows x `names`, in standard deviations from the mean, with no NaN."""
        inputs = (table - self.centre) * self.scale
        inputs[np.isnan(inputs)] = 0
        return inputs.clip(-CLIP, CLIP, out=inputs)

    def log_odds(self, inputs: np.ndarray) -> np.ndarray:
        """For each row of a `standardised` table."""
        # Unlike a matrix product, this gives a row the same bits in any block.
        scores = np.einsum("rf,f->r", inputs, self.weights[: len(self.names)]) + self.weights[-1]
        if self.reward is not None and len(inputs):
            scores += self.weights[-2] * self.reward(inputs)
        return scores if self.forest is None else scores + self.forest(inputs)

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """The log-odds for each row of a table of rows x `names`."""
        return self.log_odds(self.standardised(table))


@dataclass(frozen=True)
class _Rows:
    """The standardised examples of several snapshots. `lists` numbers their queries from zero."""

    inputs: np.ndarray
    taken: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray
    lists: np.ndarray

    @staticmethod
    def of(parts: Sequence[Choices], head: Head) -> _Rows:
        weights = np.concatenate([part.weights for part in parts])
        return _Rows(
            inputs=np.concatenate([head.standardised(part.table(head.names)) for part in parts]),
            taken=np.concatenate([part.taken for part in parts]),
            weights=weights / weights.mean(),
            offsets=np.concatenate([part.offsets for part in parts]),
            lists=np.concatenate([starts_of_runs(part.queries) for part in parts]).cumsum() - 1,
        )


def _plain_head(rule: PlainRule, learner: str) -> Head:
    """The `rule` itself, for a log with no examples."""
    count = len(rule.weights)
    scale = np.full(count, 1 / CLIP, np.float32)  # wide enough that no logarithm is clipped
    weights = np.array([*(CLIP * weight for weight in rule.weights.values()), rule.bias], np.float32)
    return Head(learner, list(rule.weights), np.zeros(count, np.float32), scale, weights, importances=np.zeros(count))


def _starting_head(parts: Sequence[Choices], rule: PlainRule, learner: str) -> Head:
    """The plain rule, over all the features that vary."""
    names = list(dict.fromkeys(name for part in parts for name in part.names))
    some = [part.table(names)[:: len(part) // 20_000 + 1] for part in parts]
    table = np.ma.masked_invalid(np.concatenate(some).astype(np.float64))
    centre, spread = table.mean(0).filled(0), table.std(0).filled(0)
    in_rule = np.array([name in rule.weights for name in names])
    varies = spread > 1e-3
    kept = varies | in_rule
    names = [name for name, keep in zip(names, kept, strict=True) if keep]
    centre, spread = centre[kept], np.where(varies, spread, 1)[kept]
    slopes = np.array([rule.weights.get(name, 0.0) for name in names])
    weights = np.append(slopes * spread, rule.bias + slopes @ centre).astype(np.float32)
    scale = (1 / spread).astype(np.float32)
    return Head(learner, names, centre.astype(np.float32), scale, weights, importances=np.zeros(len(names)))


def fit_logistic(
    inputs: np.ndarray, taken: np.ndarray, weights: np.ndarray, offsets: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """A logistic regression by Newton's method. scikit-learn's takes neither offsets nor a prior.

    Args:
        inputs: Rows x features.
        taken: Each row's outcome.
        weights: Each row's weight.
        offsets: Known parts of the log-odds.
        prior: The coefficients, with the bias last, that the penalty draws towards.
    """
    inputs = np.column_stack([inputs, np.ones(len(inputs), np.float32)])
    penalties = np.append(np.full(len(prior) - 1, PENALTY), BIAS_PENALTY)
    found = prior.astype(np.float32)
    for _ in range(NEWTON_STEPS):
        chances = special.expit(inputs @ found + offsets)
        scaled = inputs * np.sqrt(weights * chances * (1 - chances))[:, None]
        gradient = inputs.T @ (weights * (taken - chances)) - penalties * (found - prior)
        step = np.linalg.solve(scaled.T @ scaled + np.diag(penalties), gradient).astype(np.float32)
        change = np.sqrt(np.mean((inputs @ step) ** 2))
        found += step / max(change / 1.5, 1)  # far from the best, a whole step overshoots
        if change < SMALL_STEP:
            break
    return found


def _fit_listwise(rows: _Rows, settings: RankerSettings, seed: int) -> Reward:
    """GraphRAG-IRL's reward, on lists of one candidate that was taken and others of its query that were not."""
    from recray.ranking.reward_training import fit_reward  # loads torch, which is not needed to serve

    misses = np.flatnonzero(~rows.taken)
    starts = offsets(np.bincount(rows.lists[misses], minlength=rows.lists[-1] + 1))
    counts = np.diff(starts)
    hits = sample(np.flatnonzero(rows.taken & (counts[rows.lists] > 0)), REWARD_LISTS, seed)
    lists = rows.lists[hits]
    draws = rng_for(seed, "negatives").integers(counts[lists, None], size=(len(hits), REWARD_NEGATIVES))
    members = np.column_stack([hits, misses[starts[lists, None] + draws]])
    examples = Examples(rows.inputs.astype(np.float16)[members], np.ones(members.shape, bool))
    return fit_reward([examples], Recipe(settings.hidden, settings.ensemble, listwise=True), REWARD_EPOCHS, seed)


def _importances(head: Head, rows: _Rows, seed: int) -> np.ndarray:
    step = len(rows.taken) // IMPORTANCE_ROWS + 1
    chosen = rows.lists % step == 0
    inputs, lists = rows.inputs[chosen], rows.lists[chosen] // step
    scores, shuffle = head.log_odds(inputs), rng_for(seed, "importances").permutation(len(inputs))
    sizes, found = np.bincount(lists), []
    for column in range(inputs.shape[1]):
        # A feature of the user alone is shuffled between lists; what moves a whole list alike is not counted.
        changed = inputs.copy()
        changed[:, column] = inputs[shuffle, column]
        change = head.log_odds(changed) - scores
        found.append(np.abs(change - (np.bincount(lists, change) / sizes)[lists]).mean())
    return np.array(found, np.float32)


def fit_head(parts: Sequence[Choices], rule: PlainRule, learner: str, settings: RankerSettings, seed: int) -> Head:
    """Trains the model of one shortlist.

    Args:
        parts: Its examples at each cut.
        rule: What training starts from.
        learner: `trees` or `reward`.
        settings: The ranker's.
        seed: Of every draw.
    """
    parts = [part for part in parts if len(part)]
    if not parts:
        return _plain_head(rule, learner)
    head = _starting_head(parts, rule, learner)
    rows = _Rows.of(parts, head)
    mixed = np.bincount(rows.lists, ~rows.taken)[rows.lists] > 0
    enough = (rows.taken & mixed).sum() >= FEWEST_HITS
    inputs, prior = rows.inputs, head.weights
    if enough and learner == "reward":
        reward = _fit_listwise(rows, settings, seed)
        rewards = reward(inputs)
        head = replace(head, reward=reward)
        inputs = np.column_stack([inputs, rewards])
        prior = np.concatenate([np.zeros(len(head.names)), [1, prior[-1] - rewards.mean()]])
    head = replace(head, weights=fit_logistic(inputs, rows.taken, rows.weights, rows.offsets, prior))
    if enough and learner == "trees":
        start = head.log_odds(inputs) + rows.offsets
        head = replace(head, forest=fit_forest(inputs, rows.taken, rows.weights, start, seed))
    return replace(head, importances=_importances(head, rows, seed)) if rows.taken.any() else head


def listwise_loss(head: Head, choices: Choices) -> float:
    """How badly a `head` orders each query's `choices`: the mean softmax loss of a hit against the list's misses."""
    scores = head(choices.table(head.names)).astype(np.float64)
    misses = np.bincount(choices.queries, np.exp(scores) * ~choices.taken)[choices.queries]
    losses = np.log1p(misses * np.exp(-scores))[choices.taken]
    return float(np.average(losses, weights=choices.weights[choices.taken])) if len(losses) else 0.0
