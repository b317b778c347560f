"""The LLM rerank of the selected system: alpha chosen on validation, then its effect on test."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from recray.base.seeds import rng_for
from recray.data.dataset import TEST, VALID
from recray.evaluation.metrics import hits
from recray.evaluation.protocol import DEPTH, Holdout
from recray.evaluation.significance import interval, paired
from recray.models.scorer import Ranked
from recray.pipeline.job import Job
from recray.pipeline.llm import Llm
from recray.pipeline.ranking import signals
from recray.pipeline.systems import System, lists
from recray.ranking.candidates import Candidates
from recray.ranking.fusion import ALPHAS, fuse
from recray.voting import diagnostics
from recray.voting.rerank import Reranker, pool_depth
from recray.voting.settings import RerankSettings


@dataclass
class Asked:
    """A sample of users' lists, with the LLM's view of them."""

    holdout: Holdout
    base: Ranked
    lists: Ranked
    strengths: np.ndarray
    fusion: str
    recall: float
    bias: np.ndarray | None
    cost: dict[str, Any]

    def measure(self, alpha: float) -> dict[str, np.ndarray]:
        return self.holdout.measure(fuse(self.lists, self.strengths, alpha, self.fusion).items)

    def summary(self, alpha: float, names: tuple[str, ...] = ()) -> dict[str, Any]:
        values, base = self.measure(alpha), self.holdout.measure(self.base.items)["ndcg@10"]
        means = {name: float(value.mean()) for name, value in values.items() if not name.startswith(names)}
        effect = paired(values["ndcg@10"], base)
        return means | {
            "interval": interval(values["ndcg@10"]),
            "without": float(base.mean()),
            "effect": effect,
            "shortlist_recall": self.recall,
        }


def ask(job: Job, llm: Llm, system: System, settings: RerankSettings, part: int, share: float = 1) -> Asked | None:
    """On validation, only lists that hold a wanted item are sent: no order of the others could change their marks."""
    fit, seed, window = job.fit_for(part - 1), job.config.seed, job.window(part - 1)
    holdout = job.holdout(part).get()
    holdout = holdout[rng_for(seed, "rerank").permutation(len(holdout.users))[: settings.users]]
    queries = window.events.queries(holdout.users)
    depth = max(pool_depth(settings), DEPTH)
    base = lists(job, system.scorer(fit), holdout, part, depth)
    reranker = Reranker(
        settings, window, Candidates(signals(job, fit).get(), [], job.repeats), llm.prompter("rerank"), seed
    )
    ordered = reranker.ordered(queries, base)
    held = hits(ordered.items[:, : settings.top], holdout.wanted).sum(1) > 0
    rows = np.flatnonzero((held | (part == TEST)) & (ordered.items[:, 1:].max(1, initial=-1) >= 0))
    polls = reranker.polls(queries[rows], window.user_ids[holdout.users[rows]], ordered[rows])
    count = llm.afford(polls, share)
    covered = slice(0, rows[count] if count < len(rows) else len(held))
    if not covered.stop:
        return None
    polls, answers = llm.poll(polls[:count], "Reranking")
    strengths, cost = reranker.strengths(ordered, rows[:count], polls, answers), diagnostics.cost(polls, answers)
    llm.spent.append(cost)
    bias = polls[0].letter_bias if polls else None
    sample = holdout[covered], base[covered], ordered[covered], strengths[covered]
    return Asked(*sample, settings.fusion, float(held[covered].mean()), bias, cost)


def choose_alpha(asked: Asked, alphas: list[float]) -> float:
    """The best alpha whose gain over the smallest is beyond chance. The best of eleven is seldom 0 by luck alone."""
    values = {alpha: asked.measure(alpha)["ndcg@10"] for alpha in alphas}
    sure = [alpha for alpha in alphas if paired(values[alpha], values[min(alphas)])["finding"] == "better"]
    return max(sure, key=lambda alpha: values[alpha].mean(), default=min(alphas))


def evaluate(
    job: Job, llm: Llm, system: System, settings: RerankSettings, always_test: bool
) -> tuple[dict[str, Any], np.ndarray | None] | None:
    valid = ask(job, llm, system, settings, VALID, share=0.5)
    if valid is None:
        return None
    alpha = choose_alpha(valid, ALPHAS) if settings.alpha is None else settings.alpha
    report = {
        "shortlist": settings.shortlist,
        "prompt": settings.prompt,
        "alpha": alpha,
        "ndcg@10_by_alpha": {str(a): float(valid.measure(a)["ndcg@10"].mean()) for a in ALPHAS},
        "valid": valid.summary(alpha, names=("aplt",)),
        "cost": [valid.cost],
    }
    if (alpha or always_test) and (test := ask(job, llm, system, settings, TEST)):
        report |= {"test": test.summary(alpha), "test_llm_alone": test.summary(1.0), "cost": [valid.cost, test.cost]}
    return report, valid.bias
