"""One trial: a subset of the stored votes, one training in this process, and validation alone."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from recray.data.dataset import TRAIN, VALID
from recray.llm.choice import Choice
from recray.pipeline import fits
from recray.pipeline.job import Job
from recray.pipeline.llm import Llm
from recray.pipeline.stages import added_edges
from recray.pipeline.systems import System, make_systems, marks
from recray.pipeline.votes import Gathered
from recray.studies.space import Space


@dataclass(frozen=True)
class Trial:
    space: Space
    shared: Job
    choice: Choice | None
    gathered: Gathered

    def prepare(self, point: dict[str, Any]) -> tuple[Job, System, int]:
        """The trial's job, its last system, and the LLM requests that a run with these settings would need."""
        job = self.shared.offline(self.space.at(point).changed({"baselines": []}))
        llm = Llm(job)
        llm.choice = self.choice
        systems = make_systems(job, llm, added_edges(job, llm, self.gathered)[0])
        return job, list(systems.values())[-1], sum(cost["replies"] for cost in llm.spent)

    def __call__(self, point: dict[str, Any], report: Callable[[dict[str, Any]], None], device: Any) -> None:
        start = time.perf_counter()
        job, system, requests = self.prepare(point)
        main = next((fit for fit in system.needs(TRAIN) if fit.targets == job.stop_on(TRAIN)), None)
        state = {"epoch": 0, "llm_requests": requests, "finished": False}

        def on_epoch(epoch: dict[str, Any]) -> None:
            if "ndcg@10" in epoch:
                state["epoch"] = epoch["epoch"]
                with job.clock("report"):
                    report(state | {"ndcg@10": epoch["ndcg@10"], "loss": epoch["loss"]})

        # The graph model goes first, so that a trial which is stopped early has paid for nothing else.
        for fit in fits.missing([*filter(None, [main]), *system.needs(TRAIN)]):
            with job.clock("train"):
                fits.execute(fit, job.config.train.kernel, device, on_epoch=on_epoch if fit == main else None)
        means, seconds = marks(job, system, VALID).means(), time.perf_counter() - start
        working = sum(spent for stage, spent in job.clock.seconds.items() if stage not in ("votes", "report"))
        report(state | means | {"finished": True, "seconds": seconds, "overhead_seconds": seconds - working})
