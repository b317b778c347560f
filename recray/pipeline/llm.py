"""The run's LLM: chosen once, asked only for what the store lacks, and kept within the budget."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from recray.base.console import progress, say
from recray.base.errors import InputError, RecrayError
from recray.cluster import data, resources
from recray.cluster.replicas import Replicas
from recray.llm.choice import BYTES_PER_TOKEN, CHAT_TOKENS, Choice, endpoint_of, pick
from recray.llm.engine import Unreachable, judge
from recray.llm.messages import Answers, Failure, Request, RequestGroup, unanswered
from recray.llm.replica import require_vllm
from recray.llm.replies import ReplyStore
from recray.pipeline.job import Job
from recray.voting import tally
from recray.voting.ballots import kind
from recray.voting.poll import Poll, debiased, pilot
from recray.voting.prompts import Prompter

JUDGE_AFTER = 48  # new answers, before a run is stopped part of the way
HOSTED_TRIES = 3


def most_tokens(request: Request) -> int:
    return int(len(request.prompt.encode()) / BYTES_PER_TOKEN) + CHAT_TOKENS + request.max_tokens


class Llm:
    def __init__(self, job: Job) -> None:
        self.job, self.settings = job, job.config.llm
        self.requests = self.cached = self.failed = 0
        self.complete = True  # false if another run could get further
        self.absent = "llm.engine is none"
        self.booked: Counter[str] = Counter()
        self.spent: list[dict[str, Any]] = []  # the cost of each stage
        self._seen: set[str] = set()
        self._replicas: Replicas | None = None

    @cached_property
    def choice(self) -> Choice | None:
        settings, cluster = self.settings, self.job.cluster
        if settings.engine == "none":
            return None
        assert cluster is not None
        if settings.engine == "auto" and not (
            settings.model or settings.url or self.job.data.get().summary["items_with_text"]
        ):
            self.absent = "there is no catalogue text for it to read"
            return None
        if settings.url and settings.engine in ("auto", "server"):
            return self._served()
        if settings.engine == "vllm":
            require_vllm(settings)
        engine, model = pick(settings, resources.hardware(cluster))
        try:
            return Choice.local(settings, engine, model)
        except InputError as error:
            if settings.engine != "auto" or settings.model:
                raise
            self.absent, self.complete = f"its default model is out of reach ({error})", False
            return None

    def _served(self) -> Choice:
        """A server that is down is no fault as long as the store has every reply."""
        entry = self.job.store.entry("server", self.settings.url, self.settings.model)
        try:
            facts = entry.save(endpoint_of(self.settings).describe(), replace=True).get()
        except Unreachable as error:
            if (known := entry.find()) is None:
                raise InputError(str(error)) from None
            facts = known.get()
        return Choice.served(self.settings, **facts)

    @property
    def chosen(self) -> Choice:
        if self.choice is None:
            raise InputError(f"This job needs an LLM, but {self.absent}. Set llm.engine or llm.url.")
        return self.choice

    def prompter(self, template: str) -> Prompter:
        return Prompter(self.job.templates[template], self.settings.domain, self.chosen.fits)

    def afford(self, groups: Sequence[RequestGroup], share: float = 1) -> int:
        """How many of the groups fit in a share of what is left of the budget, which they are booked against.

        Each counts at its most, stored or not, so that a second run picks the same ones.
        """
        limits = {"requests": self.settings.max_requests, "tokens": self.settings.max_tokens}
        left = {name: (limit - self.booked[name]) * share for name, limit in limits.items() if limit is not None}
        spent: Counter[str] = Counter()
        count = len(groups)
        for at, group in enumerate(groups if left else ()):
            price = Counter(requests=len(group.requests), tokens=sum(map(most_tokens, group.requests)))
            if any(spent[name] + price[name] > room for name, room in left.items()):
                say(f"The LLM budget covers {at:,} of {len(groups):,} prompts of this stage.")
                count = at
                break
            spent += price
        self.booked += spent
        return count

    def ask(self, groups: Sequence[RequestGroup], label: str) -> Answers:
        replies = ReplyStore.of(self.job.store.root, self.chosen.model)
        requests = {request.key: request for group in groups for request in group.requests}
        answers: Answers = dict(replies.find(requests.keys()))
        stored = set(answers)
        for tries_left in reversed(range(HOSTED_TRIES)):
            try:
                self._fan_out([e for e in groups if unanswered(e, answers)], answers, requests, replies, label)
                break
            except Unreachable:
                if not (self._replicas and tries_left):
                    raise
                answers |= replies.find(requests.keys())
        used = {request.key for group in groups for request in group.needed(answers)}
        kinds = {key: kind(requests[key], answers[key]) for key in used}
        self.cached += len((used & stored) - self._seen)
        self.requests += len(answers) - len(stored)
        self.failed += sum(kinds[key] != "valid" for key in used - self._seen)
        self.complete &= not any(isinstance(answer, Failure) for answer in answers.values())
        self._seen |= used
        judge(Counter(kinds.values()), answers)
        return answers

    def _fan_out(
        self,
        groups: list[RequestGroup],
        answers: Answers,
        requests: dict[str, Request],
        replies: ReplyStore,
        label: str,
    ) -> None:
        if not groups:
            return
        choice, cluster = self.chosen, self.job.cluster
        if cluster is None:
            raise RecrayError(
                "A trial needs LLM replies that the study did not get. Run the study again to ask for them."
            )
        endpoint = endpoint_of(self.settings) if choice.engine == "server" else None
        if choice.engine == "vllm":
            self._replicas = self._replicas or Replicas(cluster, choice)
            endpoint = self._replicas.endpoint()
        done, kinds = 0, Counter[str]()
        with progress(label, len(groups)) as update:
            for count, new in data.ask(cluster, choice, endpoint, replies, groups, dict(answers)):
                answers |= new
                kinds.update(kind(requests[key], answer) for key, answer in new.items())
                update(done := done + count)
                if kinds.total() >= JUDGE_AFTER and kinds["valid"] < kinds.total() / 4:
                    judge(kinds, answers)
        replies.join()

    def poll(self, polls: list[Poll], label: str) -> tuple[list[Poll], Answers]:
        """Sees the polls through, and gives them back with the model's bias for each letter."""
        if not any(poll.form == "token" and poll.top and poll.votes > tally.FIRST_VOTES for poll in polls):
            answers = self.ask(polls, label)
            return debiased(polls, answers), answers
        # When to stop depends on the bias, so the pilot goes first.
        polls = debiased(polls, self.ask(pilot(polls), f"{label} (pilot)"))
        return polls, self.ask(polls, label)

    def release(self) -> None:
        """Frees the GPUs that hosted replicas hold."""
        replicas, self._replicas = self._replicas, None
        if replicas:
            replicas.stop()
