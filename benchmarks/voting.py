"""The accuracy and the cost of the ballots, on real users. Nothing here starts Ray."""

import asyncio
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from benchmarks.common import show
from recray.base.files import Location
from recray.base.seeds import rng_for
from recray.config import Config
from recray.data.building import load_dataset
from recray.data.dataset import TRAIN, VALID
from recray.data.published import resolve
from recray.llm.choice import Choice, endpoint_of
from recray.llm.engine import Engine, Runner
from recray.llm.messages import LIKELIHOOD, Answers, Batch, Reply
from recray.llm.replies import ReplyStore
from recray.models.item_item import fit_item_item
from recray.voting import diagnostics, tally
from recray.voting.audition import MAX_REQUESTS, Audition
from recray.voting.poll import Poll, debiased, pilot
from recray.voting.prompts import Prompter, describe, list_line, template_text
from recray.voting.questions import BULLET, LIST_LENGTH
from recray.voting.shortlists import make_shortlists, sparse_users, vote_question

app = typer.Typer(help=__doc__, add_completion=False, pretty_exceptions_enable=False)
Settings = Annotated[list[str] | None, typer.Argument(metavar="[key=value ...]")]
Replies = Annotated[Path | None, typer.Option(help="A folder that keeps the replies from one command to the next.")]
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
POOL = 4000  # users who get a shortlist
SERIAL_CALLS = 8  # for each user, in the VoteGCL authors' code


class Bench:
    """Some users' shortlists by EASE, and an engine in this process.

    Args:
        data: The log.
        settings: As `key=value`.
        users: How many to take.
        replies: A folder for the replies.
        with_hit: Takes users whose shortlist holds a validation item, in place of the sparsest quarter.
    """

    def __init__(
        self, data: Path, settings: list[str] | None, users: int, replies: Path | None = None, with_hit: bool = True
    ) -> None:
        self.config = config = Config().changed({"data.interactions": data}, *settings or [])
        dataset = load_dataset(resolve(config.data), config.seed)
        self.window = dataset.window(TRAIN)
        events = self.window.events
        pool = np.arange(events.n_users) if with_hit else sparse_users(events, config.augment.quantile, config.seed)
        pool = rng_for(config.seed, "benchmark").permutation(pool)[:POOL]
        lists = make_shortlists(events, fit_item_item(events), pool, config.augment.candidates)
        wanted = dataset.targets(VALID).matrix[pool[:, None], lists.items.clip(0)].toarray() > 0
        rows = np.flatnonzero((wanted.any(1) | (not with_hit)) & (lists.items >= 0).all(1))[:users]
        self.users, self.items, self.wanted = pool[rows], lists.items[rows], wanted[rows]
        self.neighbours = self._most_similar()
        if config.llm.url:
            self.choice = Choice.served(config.llm, **endpoint_of(config.llm).describe())
        else:
            self.choice = Choice.local(config.llm, "embedded", config.llm.model or SMALL_MODEL)
        self.store = replies and ReplyStore.of(Location.of(replies), self.choice.model)
        self.engine, self.loop = self.choice.open(), asyncio.new_event_loop()

    def _most_similar(self) -> np.ndarray:
        """By the cosine of their items, among the users who have enough events for an example."""
        events = self.window.events
        similarity = (events.matrix[self.users] @ events.matrix.T).toarray() / np.sqrt(events.lengths.clip(1))
        similarity[:, events.lengths <= 3] = similarity[np.arange(len(self.users)), self.users] = -1
        return similarity.argmax(1)

    def polls(self, form: str, votes: int = 1, early_stop: bool = False) -> list[Poll]:
        """One for each user."""
        settings = self.config.augment.model_copy(update={"ballot": form})
        prompter = Prompter(template_text("vote"), self.config.llm.domain, self.choice.fits)
        rows = zip(self.users, self.items, self.neighbours, strict=True)
        questions = [vote_question(self.window, *row, settings, prompter) for row in rows]
        top = 1 if early_stop else None
        return [Poll(question, form, self.config.seed, votes, settings.temperature, top) for question in questions]

    def ask(self, groups: list, answers: Answers | None = None, engine: Engine | None = None) -> Answers:
        """Sees the groups through."""

        async def keep(key: str, reply: Reply) -> None:
            self.store.add("benchmark", key, reply)

        answers = dict(answers or {})
        if self.store:
            answers |= self.store.find({request.key for group in groups for request in group.requests})
        self.loop.run_until_complete(Runner(engine or self.engine).run(groups, answers, self.store and keep))
        if self.store:
            self.store.join()
        return answers

    def strengths(self, polls: list[Poll]) -> np.ndarray:
        """Users x candidates, from each poll's first vote. An abstention is a tie."""
        answers = self.ask(polls)
        found = [poll.strengths(0, answers) for poll in debiased(polls, answers)]
        return np.array([np.zeros(self.items.shape[1]) if row is None else row for row in found])

    def hits(self, strengths: np.ndarray) -> np.ndarray:
        """For each user, whether a wanted item is the strongest. A tie counts in part."""
        firsts = strengths == strengths.max(1, keepdims=True)
        return (firsts & self.wanted).sum(1) / firsts.sum(1)

    def accuracy(self, strengths: np.ndarray) -> dict[str, object]:
        """The hit rate with its interval, and how often a wanted item is stronger than another candidate."""
        above = np.sign(strengths[:, :, None] - strengths[:, None]) / 2 + 0.5
        pairs = self.wanted[:, :, None] & ~self.wanted[:, None]
        auc = (above * pairs).sum((1, 2)) / pairs.sum((1, 2)).clip(1)
        return {"users": len(strengths), "hit_rate": share(self.hits(strengths)), "auc": round(auc.mean(), 3)}


def share(flags: np.ndarray) -> list[float]:
    """The mean, and Wilson's 95% interval."""
    mean, pull = flags.mean(), 1.96**2 / len(flags)
    reach = np.sqrt(pull * mean * (1 - mean) + pull**2 / 4)
    return np.round([mean, *(mean + pull / 2 + np.array([-reach, reach])) / (1 + pull)], 3).tolist()


@app.command()
def ballots(
    data: Path, settings: Settings = None, users: int = 300, forms: str = LIKELIHOOD, replies: Replies = None
) -> None:
    """How often one ballot of each form picks the validation item, and how it does in an audition."""
    bench = Bench(data, settings, users, replies)
    show("chance", hit_rate=bench.wanted.mean())
    show("EASE", **bench.accuracy(-np.indices(bench.items.shape)[1]))
    for form in forms.split(","):
        polls = bench.polls(form)
        answers = bench.ask(polls)
        cost = diagnostics.cost(polls, answers)
        audition = Audition(form, {form: polls[:MAX_REQUESTS]}, bench.wanted[:MAX_REQUESTS])
        (tryout,) = audition.tryouts(answers)
        show(
            form,
            **bench.accuracy(bench.strengths(polls)),
            tokens_per_user=(cost["prompt_tokens"] + cost["reply_tokens"]) // len(polls),
            audition=f"{tryout.finding} after {tryout.users} users",
            kinds=cost["kinds"],
        )


def _variants(bench: Bench, polls: list[Poll]) -> dict[str, list[Poll]]:
    window, domain = bench.window, bench.config.llm.domain

    def history(user: int) -> np.ndarray:
        return window.events.items[slice(*window.events.indptr[user : user + 2])][-LIST_LENGTH:]

    def changed(change) -> list[Poll]:
        questions = [replace(poll.question, **change(at, poll.question)) for at, poll in enumerate(polls)]
        return [replace(poll, question=question) for poll, question in zip(polls, questions, strict=True)]

    def with_categories(at, question):
        return {"history": [describe(window, item).replace('"', "") for item in history(bench.users[at])]}

    def with_example(at, question):
        lines = filter(None, (list_line(window, item) for item in history(bench.neighbours[at])))
        return {"heading": f"{question.prompt(list(lines)).removesuffix(BULLET)}\n{question.heading}"}

    return {
        "short heading": changed(lambda at, question: {"heading": f"A list of {domain}:\n"}),
        "categories": changed(with_categories),
        "example": changed(with_example),
        "no history": changed(lambda at, question: {"history": []}),
    }


@app.command()
def variants(data: Path, settings: Settings = None, users: int = 150, only: str = "", replies: Replies = None) -> None:
    """Other wordings of the likelihood ballot, on the same users. --only lists those to try."""
    bench = Bench(data, settings, users, replies)
    polls = bench.polls(LIKELIHOOD)
    default = bench.strengths(polls)
    show("default", **bench.accuracy(default))
    for name, others in _variants(bench, polls).items():
        if only and name not in only.split(","):
            continue
        strengths = bench.strengths(others)
        if name == "no history":
            show("less half the title's own likelihood", **bench.accuracy(default - strengths / 2))
            name, strengths = "less the title's own likelihood", default - strengths
        show(name, **bench.accuracy(strengths))


@app.command()
def agreement(
    data: Path, settings: Settings = None, users: int = 100, form: str = LIKELIHOOD, replies: Replies = None
) -> None:
    """What more votes buy, up to augment.votes, and how often early stopping gives the verdict of them all."""
    bench = Bench(data, settings, users, replies)
    most = bench.config.augment.votes
    polls = bench.polls(form, most)
    answers = bench.ask(polls)
    polls = debiased(polls, answers)

    def totals(some: list[Poll]) -> np.ndarray:
        return np.array([poll.ballots(answers).sum(0) for poll in some])

    def winners(some: list[Poll]) -> np.ndarray:
        return np.array([tally.verdict(poll.ballots(answers), poll.seed, poll.name)[0] for poll in some])

    plans = {f"{votes} votes": {"votes": votes} for votes in sorted({1, min(3, most), most})}
    for name, changes in (plans | {"early stopping": {"top": 1}}).items():
        some = [replace(poll, **changes) for poll in polls]
        show(
            name,
            **bench.accuracy(totals(some)),
            requests_per_user=diagnostics.cost(some, answers)["replies"] / len(some),
            same_winner_as_all=share(winners(some) == winners(polls)),
        )


@app.command()
def voting(data: Path, settings: Settings = None, users: int = 32, slow_users: int = 8) -> None:
    """The default votes' speed on the sparsest quarter, beside letter ballots' on the first --slow-users.

    Embedded, those are `token` ballots in float32, with early stopping. On a server, 8 orderings one after another.
    """
    bench = Bench(data, settings, users, with_hit=False)
    votes = bench.config.augment.votes
    if bench.choice.engine == "embedded":
        import torch

        from recray.llm.embedded import EmbeddedEngine

        name, engine = "token ballots in float32", EmbeddedEngine(bench.choice.model, dtype=torch.float32)
        polls, start = bench.polls("token", votes, early_stop=True)[:slow_users], time.perf_counter()
        answers = bench.ask(pilot(polls), engine=engine)
        answers = bench.ask(debiased(polls, answers), answers, engine)
    else:
        name, answers = f"{SERIAL_CALLS} serial calls", {}
        bench.ask(bench.polls("order")[-1:])  # compiles the grammar
        polls, start = bench.polls("order")[:slow_users], time.perf_counter()
        for poll in polls:
            for vote in range(SERIAL_CALLS):
                answers |= bench.ask([Batch(poll.name, [replace(poll.requests[0], vote=vote)])])
    slow = (time.perf_counter() - start) / len(polls)
    show(name, seconds_per_user=slow, requests_per_user=len(answers) / len(polls))

    polls, start = bench.polls(LIKELIHOOD, votes, early_stop=True), time.perf_counter()
    answers = bench.ask(polls)
    seconds = (time.perf_counter() - start) / len(polls)
    show("default", seconds_per_user=seconds, requests_per_user=len(answers) / len(polls), speedup=slow / seconds)


@app.command()
def edges(split: Path, out: Path, settings: Settings = None, seeds: int = 3) -> None:
    """VoteGCL on our own votes, beside no edges, the retriever's and the authors'. It resumes from OUT."""
    from benchmarks import own_votes

    job = {"data.interactions": split, "out": out, "augment.edges": split / "train_augmented.txt"}
    llm = {"llm.engine": "embedded", "llm.model": SMALL_MODEL, "llm.audition": False}
    own_votes.compare_edges(Config().changed(job, llm, *settings or []), seeds)


if __name__ == "__main__":
    app()
