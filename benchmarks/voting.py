"""The cost and the reliability of the ballots, on real users."""

import asyncio
import itertools
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import show
from recray.cluster.session import Cluster
from recray.config import Config
from recray.data.dataset import TRAIN
from recray.evaluation.metrics import hits
from recray.evaluation.significance import interval
from recray.llm import embedded
from recray.llm.engine import Runner
from recray.llm.messages import Answers
from recray.pipeline import votes
from recray.pipeline.inputs import JobInputs
from recray.pipeline.job import Job
from recray.pipeline.llm import Llm
from recray.voting import diagnostics, tally
from recray.voting.ballots import FORMS
from recray.voting.poll import Poll, debiased, pilot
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

    def polls(self, form: str, votes: int, seed: int = 0, early_stop: bool = False, fresh: bool = True) -> list[Poll]:
        """A `fresh` set starts with a number of its own, so that it finds no other set's prefixes cached."""
        settings = self.job.config.augment.model_copy(update={"ballot": form})
        asked = [vote_question(self.job.window(TRAIN), *row, settings, self.llm.prompter("vote")) for row in self.rows]
        mark = f"{next(self.rounds)}{int(time.time()) % 1000}. " * fresh
        return [
            Poll(replace(q, before=mark + q.before), form, seed, votes, 0.8, 1 if early_stop else None) for q in asked
        ]

    def ask(self, polls: list[Poll], answers: Answers) -> float:
        start = time.perf_counter()
        self.loop.run_until_complete(Runner(self.engine).run(polls, answers))
        return time.perf_counter() - start

    def seconds_per_user(self, polls: list[Poll]) -> tuple[float, float]:
        """As a run votes, pilot included. With it comes the mean number of votes."""
        answers = {}
        seconds = self.ask(pilot(polls), answers) if polls[0].top else 0
        seconds += self.ask(debiased(polls, answers) if polls[0].top else polls, answers)
        return seconds / len(polls), len(answers) / len(polls)

    def serial(self, users: int) -> float:
        """The authors' way: one prompt, sampled 8 times, one call after another."""
        polls, start = self.polls("order", 1)[:users], time.perf_counter()
        for poll, vote in itertools.product(polls, range(8)):
            request = replace(poll.requests[0], seed=vote)
            if isinstance(self.engine, embedded.EmbeddedEngine):
                tokens = torch.tensor([embedded.prompt_tokens(self.engine.name, request.messages)])
                self.engine.model.generate(
                    tokens, min_new_tokens=10, max_new_tokens=10, do_sample=True, temperature=0.8
                )
            else:
                self.loop.run_until_complete(self.engine.ask(poll.name, [request], lambda *_: asyncio.sleep(0)))
        return (time.perf_counter() - start) / len(polls)

    def see_through(self, sets: list[list[Poll]]) -> Answers:
        """A user at a time, so that the sets share that user's prefix."""
        answers = {}
        for polls in zip(*sets, strict=True):
            self.ask(list(polls), answers)
        return answers


def verdicts(polls: list[Poll], answers: Answers) -> np.ndarray:
    return np.array([tally.verdict(poll.ballots(answers), 0, poll.name) for poll in debiased(polls, answers)])


def share(flags: np.ndarray) -> list[float]:
    """The mean, and Wilson's 95% interval."""
    mean, pull = flags.mean(), 1.96**2 / len(flags)
    reach = np.sqrt(pull * mean * (1 - mean) + pull**2 / 4)
    return np.round([mean, *(mean + pull / 2 + np.array([-reach, reach])) / (1 + pull)], 2).tolist()


def speed(bench: Bench, serial_users: int | None) -> None:
    bench.ask(bench.polls("order", 1)[:1], {})  # compiles the grammar
    votes, serial = bench.job.config.augment.votes, bench.serial(serial_users or len(bench.rows))
    show("8 serial calls", seconds_per_user=serial)
    for name, early_stop in (("default", True), ("no early stop", False)):
        seconds, asked = bench.seconds_per_user(bench.polls("token", votes, early_stop=early_stop))
        show(name, seconds_per_user=seconds, votes_per_user=asked, speedup=serial / seconds)


def agreement(bench: Bench) -> None:
    settings = bench.job.config.augment
    every = [bench.polls(form, settings.candidates, fresh=False) for form in ("token", "order")]
    answers = bench.see_through(every)
    fewer = {"default": {"votes": settings.votes, "top": 1}, "8 sampled orderings": {"votes": 8}}
    for (name, changes), whole in zip(fewer.items(), every, strict=True):
        polls = debiased([replace(poll, **changes) for poll in whole], answers)
        same = verdicts(polls, answers)[:, 0] == verdicts(whole, answers)[:, 0]
        votes = diagnostics.reliability(polls, answers, 1)["votes_per_user"]
        show(name, users=len(polls), votes_per_user=votes, agrees_with_all_orders=share(same))


def forms(bench: Bench, votes: int) -> None:
    """On users whose shortlist holds their validation item: no ballot can hit for the others."""
    places = bench.wanted.argmax(1)

    def accuracy(found: np.ndarray) -> dict[str, list[float]]:
        """From seeds x users places of the validation item, counted from 0."""
        place = found.mean(0) + 1
        return {
            "hit_rate": share((found == 0).mean(0)),
            "place": np.round([place.mean(), *interval(place)], 1).tolist(),
        }

    show("retriever", users=len(places), **accuracy(places[None]))
    sets = {form: [bench.polls(form, votes, seed, fresh=False) for seed in (0, 1)] for form in FORMS}
    answers = bench.see_through([polls for both in sets.values() for polls in both])
    for form, both in sets.items():
        found = np.array([verdicts(polls, answers) for polls in both])
        cost, count = diagnostics.cost(both[0] + both[1], answers), 2 * votes * len(places)
        show(
            form,
            seconds_per_vote=cost["seconds"] / count,
            reply_tokens_per_vote=cost["reply_tokens"] / count,
            same_across_seeds=share(found[0, :, 0] == found[1, :, 0]),
            **accuracy((found == places[:, None]).argmax(2)),
            kinds=cost["kinds"],
        )
