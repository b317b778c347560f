"""The LLM rerank of the selected system: alpha chosen on validation, then its effect on test."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from recray.base.seeds import rng_for
from recray.evaluation.metrics import hits
from recray.evaluation.protocol import DEPTH, Holdout
from recray.evaluation.significance import interval, paired
from recray.llm.messages import Answers
from recray.models.scorer import Ranked
from recray.pipeline.evaluating import top_lists
from recray.pipeline.folds import Period, Splits
from recray.pipeline.llm import Llm
from recray.pipeline.statistics import Statistics
from recray.pipeline.systems import System
from recray.pipeline.workspace import Workspace
from recray.ranking.fusion import ALPHAS
from recray.ranking.recommender import RerankPlan
from recray.voting.poll import Poll
from recray.voting.rerank import Opinions, Reranker, pool_depth
from recray.voting.settings import RerankSettings

VALIDATION_SHARE = 0.5  # of what is left of the budget; the test gets the rest


@dataclass(frozen=True)
class Reranking:
    """A `system` to rerank, the `llm` to do it, and the `space` and `statistics` that its prompts need."""

    space: Workspace
    llm: Llm
    statistics: Statistics
    system: System


@dataclass(frozen=True)
class RerankedSample:
    """A sample of users' lists, with the LLM's view of them.

    Args:
        holdout: The users.
        base: The system's own lists.
        opinions: The LLM's.
        recall: The share of the shortlists that hold a wanted item.
        letter_bias: The model's liking for each letter.
        cost: Of the replies.
    """

    holdout: Holdout
    base: Ranked
    opinions: Opinions
    recall: float
    letter_bias: np.ndarray | None
    cost: dict[str, Any]

    def measure(self, alpha: float) -> dict[str, np.ndarray]:
        """Each user's metrics, with a weight of `alpha` on the LLM."""
        return self.holdout.measure(self.opinions.fused(alpha).items)

    def summary(self, alpha: float, leave_out: tuple[str, ...] = ()) -> dict[str, Any]:
        """The mean metrics at `alpha`, but those that start as in `leave_out`, and the gain over the system alone."""
        values, base = self.measure(alpha), self.holdout.measure(self.base.items)["ndcg@10"]
        means = {name: float(value.mean()) for name, value in values.items() if not name.startswith(leave_out)}
        return means | {
            "interval": interval(values["ndcg@10"]),
            "without": float(base.mean()),
            "effect": paired(values["ndcg@10"], base),
            "shortlist_recall": self.recall,
        }


@dataclass(frozen=True)
class Reranks:
    """The `reports` of the job's rerank and of those it is compared with, and the rerank to be `served`, if any."""

    reports: list[dict[str, Any]]
    served: RerankPlan | None


def rerank_sample(
    work: Reranking, period: Period, settings: RerankSettings, *, ask_all: bool, budget_share: float = 1
) -> RerankedSample | None:
    """Asks the LLM about a sample of a period's users. None if the budget covers nobody.

    Args:
        work: The system and the LLM.
        period: The held-out events.
        settings: The `rerank` section.
        ask_all: If false, only lists that hold a wanted item are sent: no order of the others could score.
        budget_share: Of what is left.
    """
    llm, seed, window = work.llm, work.statistics.seed, period.history.window
    holdout = period.holdout.get()
    holdout = holdout[rng_for(seed, "rerank").permutation(len(holdout.users))[: settings.users]]
    queries, recommender = window.events.queries(holdout.users), work.system.build(period.fitted_on)
    base = top_lists(work.space, recommender, holdout, window.events, max(pool_depth(settings), DEPTH))
    signals = work.statistics.fit_signals(period.fitted_on)
    reranker = Reranker(settings, window, signals, recommender.repeats, llm.prompter("rerank"), seed)
    ordered = reranker.ordered(queries, base)
    holds_wanted = hits(ordered.items[:, : settings.top], holdout.wanted).sum(1) > 0
    asked: list[Poll] = []
    answered: Answers = {}

    def ask(polls: list[Poll]) -> tuple[list[Poll], Answers]:
        polls, answers = llm.poll(polls[: llm.afford(polls, budget_share)], "Reranking")
        asked.extend(polls)
        answered.update(answers)
        return polls, answers

    opinions = reranker.consult(queries, window.user_ids[holdout.users], ordered, ask, holds_wanted | ask_all)
    covered = slice(0, len(opinions.strengths))
    if not covered.stop:
        return None
    return RerankedSample(
        holdout=holdout[covered],
        base=base[covered],
        opinions=opinions,
        recall=float(holds_wanted[covered].mean()),
        letter_bias=asked[0].letter_bias if asked else None,
        cost=llm.charge(asked, answered),
    )


def choose_alpha(sample: RerankedSample, alphas: list[float]) -> float:
    """The best alpha whose gain over the smallest is beyond chance. The best of eleven is seldom 0 by luck alone."""
    values = {alpha: sample.measure(alpha)["ndcg@10"] for alpha in alphas}
    sure = [alpha for alpha in alphas if paired(values[alpha], values[min(alphas)])["finding"] == "better"]
    return max(sure, key=lambda alpha: values[alpha].mean(), default=min(alphas))


def _try_rerank(work: Reranking, splits: Splits, settings: RerankSettings) -> Reranks:
    valid = rerank_sample(work, splits.validation, settings, ask_all=False, budget_share=VALIDATION_SHARE)
    if valid is None:
        return Reranks([], None)
    alpha = choose_alpha(valid, ALPHAS) if settings.alpha is None else settings.alpha
    report: dict[str, Any] = {
        "shortlist": settings.shortlist,
        "prompt": settings.prompt,
        "alpha": alpha,
        "ndcg@10_by_alpha": {str(a): float(valid.measure(a)["ndcg@10"].mean()) for a in ALPHAS},
        "valid": valid.summary(alpha, leave_out=("aplt",)),
        "cost": [valid.cost],
    }
    if (alpha or settings.compare) and (test := rerank_sample(work, splits.test, settings, ask_all=True)):
        report |= {"test": test.summary(alpha), "test_llm_alone": test.summary(1.0), "cost": [valid.cost, test.cost]}

    # A shortlist other than the model's may lose more than the LLM wins.
    earned = alpha > 0 and (settings.alpha is not None or report["valid"]["effect"]["gain"] > 0)
    choice = work.llm.chosen
    plan = RerankPlan(
        settings=settings.model_copy(update={"alpha": alpha}).model_dump(),
        llm=choice.settings.model_copy(update={"engine": choice.engine, "model": choice.model}).model_dump(),
        template=work.llm.templates["rerank"],
        letter_bias=valid.letter_bias,
    )
    return Reranks([report], plan if earned else None)


def try_reranks(work: Reranking, splits: Splits, settings: RerankSettings) -> Reranks:
    """Evaluates the rerank that `settings` describe, and those that their `compare` lists."""
    if settings.alpha == 0 or work.llm.choice is None:
        return Reranks([], None)
    others = [settings.model_copy(update={"shortlist": kind, "prompt": prompt}) for kind, prompt in settings.compare]
    with work.space.clock("rerank"):
        tried = [_try_rerank(work, splits, variant) for variant in (settings, *others)]
    work.space.compute.release()
    return Reranks([report for one in tried for report in one.reports], tried[0].served)
