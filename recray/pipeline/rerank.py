"""The LLM rerank of the selected system: alpha chosen on validation, then its effect on test."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recray.base.seeds import rng_for
from recray.data.interactions import Queries
from recray.data.window import Window
from recray.evaluation.metrics import hits
from recray.evaluation.protocol import DEPTH, Holdout
from recray.evaluation.significance import interval, paired
from recray.llm.messages import Answers
from recray.models.scorer import Ranked
from recray.pipeline.auditions import AUDITION_POOL, hold_audition
from recray.pipeline.evaluating import top_lists
from recray.pipeline.folds import Period, Splits
from recray.pipeline.llm import Llm
from recray.pipeline.statistics import Statistics
from recray.pipeline.systems import System
from recray.pipeline.workspace import Workspace
from recray.ranking.fusion import ALPHAS
from recray.ranking.recommender import RerankPlan
from recray.voting import diagnostics
from recray.voting.audition import MAX_REQUESTS
from recray.voting.forms import ballots_on_offer
from recray.voting.poll import Poll
from recray.voting.prompts import has_text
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
        ballot: Its form.
        letter_bias: The model's liking for each letter.
        cost: Of the replies.
    """

    holdout: Holdout
    base: Ranked
    opinions: Opinions
    recall: float
    ballot: str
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
    """What came of the reranks.

    Args:
        reports: Of the job's rerank, and of those that it is compared with.
        served: The rerank to serve, if it earned a weight.
        test_gaps: What that one adds to the NDCG@10 of each user in its test sample.
    """

    reports: list[dict[str, Any]]
    served: RerankPlan | None
    test_gaps: np.ndarray | None = None


@dataclass(frozen=True)
class _Lists:
    """A sample of a period's users, and the lists that the LLM would be shown."""

    reranker: Reranker
    holdout: Holdout
    base: Ranked  # in the system's own order
    ordered: Ranked  # in the shortlist's

    @staticmethod
    def of(work: Reranking, period: Period, settings: RerankSettings, users: int) -> _Lists:
        seed, window, holdout = work.statistics.seed, period.history.window, period.holdout.get()
        holdout = holdout[rng_for(seed, "rerank").permutation(len(holdout.users))[:users]]
        recommender = work.system.build(period.fitted_on)
        base = top_lists(work.space, recommender, holdout, window.events, max(pool_depth(settings), DEPTH))
        signals = work.statistics.fit_signals(period.fitted_on)
        reranker = Reranker(settings, window, signals, recommender.repeats, work.llm.prompter("rerank"), seed)
        return _Lists(reranker, holdout, base, reranker.ordered(window.events.queries(holdout.users), base))

    def __getitem__(self, rows: slice | np.ndarray) -> _Lists:
        return _Lists(self.reranker, self.holdout[rows], self.base[rows], self.ordered[rows])

    @property
    def queries(self) -> Queries:
        return self.reranker.window.events.queries(self.holdout.users)

    @property
    def names(self) -> np.ndarray:
        return self.reranker.window.user_ids[self.holdout.users]

    @property
    def wanted(self) -> np.ndarray:
        """Users x places of the shortlist."""
        return hits(self.ordered.items[:, : self.reranker.settings.top], self.holdout.wanted) > 0

    @property
    def telling_rows(self) -> np.ndarray:
        """The shortlists that hold a wanted item, and another."""
        return np.flatnonzero(self.wanted.any(1) & (self.ordered.items[:, 1:] >= 0).any(1))

    def by(self, ballot: str) -> _Lists:
        settings = self.reranker.settings.model_copy(update={"ballot": ballot})
        return replace(self, reranker=replace(self.reranker, settings=settings))

    def polls(self) -> list[Poll]:
        return self.reranker.polls(self.queries, self.names, self.ordered)


def rerank_ballots(llm: Llm, window: Window, settings: RerankSettings) -> list[str]:
    """The forms of ballot that the `llm` can cast about the items of a `window`, under these `settings`."""
    worded = bool(settings.template or settings.compare) or settings.prompt != "persona"
    return ballots_on_offer(settings.ballot, llm.chosen, needs_prompt=worded or not has_text(window))


def rerank_auditions(llm: Llm, settings: RerankSettings) -> bool:
    """Whether the `llm` is auditioned for the rerank. Not if the `settings` have fixed its weight already."""
    return llm.holds_auditions and settings.alpha is None


def _consult(llm: Llm, lists: _Lists, *, ask_all: bool, budget_share: float) -> RerankedSample | None:
    holds_wanted = np.asarray(lists.wanted.any(1))
    asked: list[Poll] = []
    answered: Answers = {}

    def ask(polls: list[Poll]) -> tuple[list[Poll], Answers]:
        polls, answers = llm.poll(polls[: llm.afford("rerank", polls, budget_share)], "Reranking")
        asked.extend(polls)
        answered.update(answers)
        return polls, answers

    opinions = lists.reranker.consult(lists.queries, lists.names, lists.ordered, ask, holds_wanted | ask_all)
    covered = slice(0, len(opinions.strengths))
    if not covered.stop:
        return None
    return RerankedSample(
        holdout=lists.holdout[covered],
        base=lists.base[covered],
        opinions=opinions,
        recall=float(holds_wanted[covered].mean()),
        ballot=lists.reranker.settings.ballot,
        letter_bias=asked[0].letter_bias if asked else None,
        cost=diagnostics.cost(asked, answered),
    )


def rerank_sample(
    work: Reranking, period: Period, settings: RerankSettings, *, ask_all: bool, budget_share: float = 1
) -> RerankedSample | None:
    """Asks the LLM about a sample of a period's users, with no audition. None if the budget covers nobody.

    Args:
        work: The system and the LLM.
        period: The held-out events.
        settings: The `rerank` section.
        ask_all: If false, only lists that hold a wanted item are sent: no order of the others could score.
        budget_share: Of what the rerank has left.
    """
    ballot = rerank_ballots(work.llm, period.history.window, settings)[0]
    lists = _Lists.of(work, period, settings, settings.users).by(ballot)
    return _consult(work.llm, lists, ask_all=ask_all, budget_share=budget_share)


def _auditioned_sample(work: Reranking, splits: Splits, settings: RerankSettings) -> RerankedSample | None:
    """None if the LLM fails. If it passes, the audition's users are all asked about, to choose alpha on."""
    lists = _Lists.of(work, splits.validation, settings, AUDITION_POOL)
    most = min(MAX_REQUESTS, settings.users)
    if len(rows := lists.telling_rows) > most:
        lists, rows = lists[: rows[most]], rows[:most]
    forms = rerank_ballots(work.llm, splits.training.window, settings)
    polls = {form: lists[rows].by(form).polls() for form in forms}
    at_stake = min(settings.users, len(splits.test.holdout.get().users))
    if ballot := hold_audition(work.llm, "rerank", polls, lists.wanted[rows], at_stake):
        return _consult(work.llm, lists.by(ballot), ask_all=False, budget_share=VALIDATION_SHARE)
    return None


def choose_alpha(sample: RerankedSample, alphas: list[float]) -> float:
    """The best alpha whose gain over the smallest is beyond chance. The best of eleven is seldom 0 by luck alone."""
    values = {alpha: sample.measure(alpha)["ndcg@10"] for alpha in alphas}
    sure = [alpha for alpha in alphas if paired(values[alpha], values[min(alphas)])["finding"] == "better"]
    return max(sure, key=lambda alpha: values[alpha].mean(), default=min(alphas))


def _try_rerank(work: Reranking, splits: Splits, settings: RerankSettings) -> Reranks:
    if rerank_auditions(work.llm, settings):
        valid = _auditioned_sample(work, splits, settings)
    else:
        valid = rerank_sample(work, splits.validation, settings, ask_all=False, budget_share=VALIDATION_SHARE)
    if valid is None:
        return Reranks([], None)
    settings = settings.model_copy(update={"ballot": valid.ballot})
    alpha = choose_alpha(valid, ALPHAS) if settings.alpha is None else settings.alpha
    report: dict[str, Any] = {
        "shortlist": settings.shortlist,
        "prompt": settings.prompt,
        "ballot": valid.ballot,
        "alpha": alpha,
        "ndcg@10_by_alpha": {str(a): float(valid.measure(a)["ndcg@10"].mean()) for a in ALPHAS},
        "valid": valid.summary(alpha, leave_out=("aplt",)),
        "cost": [valid.cost],
    }
    test_gaps = None
    if (alpha or settings.compare) and (test := rerank_sample(work, splits.test, settings, ask_all=True)):
        report |= {"test": test.summary(alpha), "test_llm_alone": test.summary(1.0), "cost": [valid.cost, test.cost]}
        test_gaps = test.measure(alpha)["ndcg@10"] - test.holdout.measure(test.base.items)["ndcg@10"]

    # A shortlist other than the model's may lose more than the LLM wins.
    earned = alpha > 0 and (settings.alpha is not None or report["valid"]["effect"]["gain"] > 0)
    choice = work.llm.chosen
    plan = RerankPlan(
        settings=settings.model_copy(update={"alpha": alpha}).model_dump(),
        llm=choice.settings.model_copy(update={"engine": choice.engine, "model": choice.model}).model_dump(),
        template=work.llm.templates["rerank"],
        letter_bias=valid.letter_bias,
    )
    return Reranks([report], plan if earned else None, test_gaps)


def try_reranks(work: Reranking, splits: Splits, settings: RerankSettings) -> Reranks:
    """Evaluates the rerank that `settings` describe, and those that their `compare` lists."""
    if settings.alpha == 0 or work.llm.choice is None:
        return Reranks([], None)
    others = [settings.model_copy(update={"shortlist": kind, "prompt": prompt}) for kind, prompt in settings.compare]
    with work.space.clock("rerank"):
        tried = [_try_rerank(work, splits, variant) for variant in (settings, *others)]
    work.space.compute.release()
    return Reranks([report for one in tried for report in one.reports], tried[0].served, tried[0].test_gaps)
