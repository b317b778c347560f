"""The figures of `metrics.json`."""

from __future__ import annotations

from typing import Any

import numpy as np

from recray.base.seeds import sample
from recray.data.dataset import TEST, VALID
from recray.evaluation.protocol import Evaluation
from recray.evaluation.significance import interval, paired
from recray.pipeline.estimate import wants_llm
from recray.pipeline.job import Job
from recray.pipeline.llm import Llm

SAMPLE_USERS, SAMPLE_HISTORY = 3, 8


def _by_activity(lengths: np.ndarray, test: dict[str, Evaluation]) -> list[dict[str, Any]]:
    groups = np.searchsorted(np.unique(np.quantile(lengths, [0.25, 0.5, 0.75], method="lower")), lengths)
    return [
        {
            "events": [int(lengths[inside].min()), int(lengths[inside].max())],
            "users": int(inside.sum()),
            "ndcg@10": {name: float(marks.values["ndcg@10"][inside].mean()) for name, marks in test.items()},
        }
        for inside in (groups == group for group in np.unique(groups))
    ]


def _samples(job: Job, marks: Evaluation) -> list[dict[str, Any]]:
    data, holdout, events = job.data.get(), job.holdout(TEST).get(), job.window(VALID).events

    def titles(items: np.ndarray) -> list[str]:
        return [(data.titles[item] or data.item_ids[item])[:120] for item in items if item >= 0]

    return [
        {
            "user": data.user_ids[holdout.users[row]],
            "history": titles(events.items[slice(*events.indptr[holdout.users[row] :][:2])][-SAMPLE_HISTORY:]),
            "recommended": titles(marks.items[row]),
            "held_out": titles(holdout.first[row : row + 1]),
        }
        for row in sample(np.arange(len(holdout.users)), SAMPLE_USERS, job.config.seed, "samples")
    ]


def results(job: Job, valid: dict[str, Evaluation], test: dict[str, Evaluation], selected: str) -> dict[str, Any]:
    history, holdout = job.window(VALID).events, job.holdout(TEST).get()
    ndcg = {name: marks.values["ndcg@10"] for name, marks in test.items()}

    def row(marks: Evaluation) -> dict[str, Any]:
        coverage = len(np.unique(marks.items[marks.items >= 0])) / np.count_nonzero(history.popularity)
        return marks.means() | {"coverage@10": coverage}

    return {
        "data": job.data.get().summary,
        "protocol": job.config.evaluation.describe(),
        "evaluated_users": {"valid": len(job.holdout(VALID).get().users), "test": len(holdout.users)},
        "results": {name: {"valid": valid[name].means(), "test": row(test[name])} for name in test},
        "selected": selected,
        "intervals": {name: interval(values) for name, values in ndcg.items()},
        "selected_against": {name: paired(ndcg[selected], values) for name, values in ndcg.items() if name != selected},
        "edges_against": {name: paired(ndcg["votegcl"], ndcg[name]) for name in ndcg if name.startswith("votegcl-")},
        "by_activity": _by_activity(history.lengths[holdout.users], test),
        "samples": _samples(job, test[selected]),
    }


def llm_totals(job: Job, llm: Llm) -> dict[str, Any]:
    choice = llm.choice if wants_llm(job) else None
    names = ("replies", "prompt_tokens", "cached_tokens", "reply_tokens", "seconds")
    return {
        "engine": choice.engine if choice else "none",
        "model": choice and choice.model,
        "absent": None if choice else llm.absent if wants_llm(job) else "no stage of this job asks it",
        "requests": llm.requests,
        "cached": llm.cached,
        "failed": llm.failed,
        "cost": {name: sum(cost[name] for cost in llm.spent) for name in names},
    }
