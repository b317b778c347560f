"""The cost and the reliability of the ballots, on real users."""

import asyncio
import itertools
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.common import show
from recray.cluster.session import Cluster
from recray.config import Config
from recray.data.dataset import TRAIN
from recray.evaluation.metrics import hits
from recray.evaluation.significance import interval
from recray.llm import embedded
from recray.llm.engine import Runner
from recray.pipeline import votes
from recray.pipeline.inputs import JobInputs
from recray.pipeline.job import Job
from recray.pipeline.llm import Llm
from recray.voting import diagnostics, tally
from recray.voting.poll import PILOT_USERS, Poll, letter_bias
from recray.voting.shortlists import sparse_users, vote_question


class Bench:
    """Times the engine and the polls in this process, without Ray Data's fixed cost of a few seconds."""

    def __init__(self, data: Path, scratch: Path, users: int, settings: list[str], with_hit: bool = False) -> None:
        config = Config().changed({"data.interactions": data, "out": scratch, "llm.domain": "films"}, *settings)
        with Cluster(config.store_folder) as cluster:
            self.job = job = Job.open(JobInputs.of(config), cluster)
            self.llm, events = Llm(job), job.window(TRAIN).events
            lists = votes.shortlists(job, self.llm, sparse_users(events, config.augment.quantile, 0), 10).get()
            self.engine = self.llm.chosen.open()
        self.wanted = hits(lists.items, job.stop_on(TRAIN).get().matrix[lists.users])
        rows = np.flatnonzero(self.wanted.any(1) | (not with_hit))[:users]
        self.rows, self.wanted = (
            [(lists.users[r], lists.items[r], lists.neighbours[r]) for r in rows],
            self.wanted[rows],
        )
        self.loop, self.rounds = asyncio.new_event_loop(), itertools.count()

    def polls(self, form: str, seed: int = 0, early_stop: bool = False, votes: int = 8) -> list[Poll]:
        """Each set of polls starts with a number of its own, so that none finds another's prefixes cached."""
        settings = self.job.config.augment.model_copy(update={"ballot": form})
        asked = [vote_question(self.job.window(TRAIN), *row, settings, self.llm.prompter("vote")) for row in self.rows]
        mark = f"{next(self.rounds)}{int(time.time()) % 1000}. "
        return [
            Poll(replace(q, before=mark + q.before), form, seed, votes, 0.8, 1 if early_stop else None) for q in asked
        ]

    def ask(self, polls: list[Poll], answers: dict) -> float:
        start = time.perf_counter()
        self.loop.run_until_complete(Runner(self.engine).run(polls, answers))
        return time.perf_counter() - start

    def vote(self, polls: list[Poll], answers: dict) -> tuple[list[Poll], float]:
        pilot = [replace(poll, votes=tally.FIRST_VOTES, top=None) for poll in polls[:PILOT_USERS]]
        seconds = self.ask(pilot, answers)
        polls = [replace(poll, letter_bias=letter_bias(pilot, answers)) for poll in polls]
        return polls, (seconds + self.ask(polls, answers)) / len(polls)

    def serial(self, users: int) -> float:
        """The authors' way: one prompt, sampled 8 times, one call after another."""
        polls, start = self.polls("order")[:users], time.perf_counter()
        for poll, vote in itertools.product(polls, range(8)):
            request = replace(poll.requests[0], seed=vote)
            if isinstance(self.engine, embedded.EmbeddedEngine):
                import torch

                tokens = torch.tensor([embedded.prompt_tokens(self.engine.name, request.messages)])
                self.engine.model.generate(
                    tokens, min_new_tokens=10, max_new_tokens=10, do_sample=True, temperature=0.8
                )
            else:
                self.loop.run_until_complete(self.engine.ask(poll.name, [request], lambda *_: asyncio.sleep(0)))
        return (time.perf_counter() - start) / len(polls)


def winners(polls: list[Poll], answers: dict) -> np.ndarray:
    return np.array([tally.verdict(poll.ballots(answers), 0, poll.name)[0] for poll in polls])


def speed(bench: Bench, reliability: bool) -> None:
    bench.ask(bench.polls("order", votes=1)[:1], {})  # compiles the grammar
    default_votes = bench.job.config.augment.votes
    serial, answers, figures = bench.serial(4 if reliability else 2), {}, {}
    default, seconds = bench.vote(bench.polls("token", early_stop=True, votes=default_votes), answers)
    all_votes = bench.vote(bench.polls("token", votes=default_votes)[:6], {})[1]
    if reliability:
        sampled = bench.vote(bench.polls("order"), answers)[0]
        for name, polls in (("default", default), ("8 sampled orderings", sampled)):
            every = [replace(poll, votes=10, top=None) for poll in polls]
            bench.ask(every, answers)
            figures[f"{name}: agrees with all 10 orders"] = float(
                (winners(polls, answers) == winners(every, answers)).mean()
            )
    show(
        "seconds per user",
        serial=serial,
        default=seconds,
        all_votes=all_votes,
        default_speedup=serial / seconds,
        all_votes_speedup=serial / all_votes,
        votes_per_user=diagnostics.reliability(default, answers, 1)["votes_per_user"],
        **figures,
    )


def forms(bench: Bench, votes: int) -> None:
    """On users whose shortlist holds their validation item: no ballot can hit for the others."""

    def share(flags: np.ndarray) -> list[float]:
        return np.clip([flags.mean(), *interval(flags.astype(float))], 0, 1).round(2).tolist()

    show("retriever", users=len(bench.rows), hit_rate=share(bench.wanted[:, 0]))
    for form in ("token", "order", "reason"):
        answers = {}
        runs = [bench.vote(bench.polls(form, seed, votes=votes), answers) for seed in (0, 1)]
        first, second = (winners(polls, answers) for polls, _ in runs)
        hit = np.mean([bench.wanted[np.arange(len(first)), picks] for picks in (first, second)], 0)
        kinds = diagnostics.cost(runs[0][0] + runs[1][0], answers)["kinds"]
        show(
            form,
            seconds_per_user=(runs[0][1] + runs[1][1]) / 2,
            same_across_seeds=share(first == second),
            hit_rate=share(hit),
            kinds=kinds,
        )
