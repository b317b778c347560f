"""The run's LLM: chosen once, asked only for what the store lacks, and kept within the budget."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from recray.base.console import progress, say
from recray.base.errors import InputError
from recray.llm.choice import BYTES_PER_TOKEN, CHAT_TOKENS, Choice, endpoint_of, pick
from recray.llm.engine import Unreachable, judge
from recray.llm.messages import Answers, Failure, Request, RequestGroup, unanswered
from recray.llm.replica import require_vllm
from recray.llm.replies import ReplyStore
from recray.llm.settings import LlmSettings
from recray.pipeline.reading import JobData
from recray.pipeline.workspace import Workspace
from recray.voting import diagnostics, tally
from recray.voting.ballots import kind
from recray.voting.poll import Poll, debiased, pilot
from recray.voting.prompts import Prompter

JUDGE_AFTER = 48  # new answers, before a run is stopped part of the way
HOSTED_TRIES = 3
COSTS = ("replies", "prompt_tokens", "cached_tokens", "reply_tokens", "seconds")


def most_tokens(request: Request) -> int:
    return int(len(request.prompt.encode()) / BYTES_PER_TOKEN) + CHAT_TOKENS + request.max_tokens


class Llm:
    """A run's use of its LLM. `choose_llm` makes one.

    Args:
        space: Holds the replies, and does the asking.
        settings: The `llm` section.
        templates: The prompts' texts, by name.
        choice: The engine and model, if there is an LLM.
        absent: Why there is none.
    """

    def __init__(
        self,
        space: Workspace,
        settings: LlmSettings,
        templates: dict[str, str],
        choice: Choice | None,
        absent: str = "",
    ) -> None:
        self.space, self.settings, self.templates, self.choice, self.absent = space, settings, templates, choice, absent
        self.requests = self.cached = self.failed = 0
        self.complete = True  # false if another run could get further
        self.booked: Counter[str] = Counter()
        self.spent: list[dict[str, Any]] = []  # the cost of each stage
        self._seen: set[str] = set()

    @property
    def chosen(self) -> Choice:
        """The engine and model, for work that can't do without."""
        if self.choice is None:
            raise InputError(f"This job needs an LLM, but {self.absent}. Set llm.engine or llm.url.")
        return self.choice

    def prompter(self, template: str) -> Prompter:
        """Fills the `template` of that name, within the model's context."""
        return Prompter(self.templates[template], self.settings.domain, self.chosen.fits)

    def charge(self, groups: Sequence[RequestGroup], answers: Answers) -> dict[str, Any]:
        """Adds the cost of a stage's `answers` to the run's, and returns it."""
        self.spent.append(diagnostics.cost(groups, answers))
        return self.spent[-1]

    def totals(self) -> dict[str, Any]:
        """For `metrics.json`."""
        return {
            "engine": self.choice.engine if self.choice else "none",
            "model": self.choice and self.choice.model,
            "absent": None if self.choice else self.absent,
            "requests": self.requests,
            "cached": self.cached,
            "failed": self.failed,
            "cost": {name: sum(cost[name] for cost in self.spent) for name in COSTS},
        }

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
        replies = ReplyStore.of(self.space.store.root, self.chosen.model)
        requests = {request.key: request for group in groups for request in group.requests}
        answers: Answers = dict(replies.find(requests.keys()))
        stored = set(answers)
        for tries_left in reversed(range(HOSTED_TRIES)):
            try:
                self._fan_out([e for e in groups if unanswered(e, answers)], answers, requests, replies, label)
                break
            except Unreachable:
                if not (self.chosen.engine == "vllm" and tries_left):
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
        done, kinds = 0, Counter[str]()
        with progress(label, len(groups)) as update:
            for count, new in self.space.compute.ask(self.chosen, replies, groups, dict(answers)):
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


def _served(space: Workspace, settings: LlmSettings) -> Choice:
    """A server that is down is no fault as long as the store has every reply."""
    entry = space.store.entry("server", settings.url, settings.model)
    try:
        facts = entry.save(endpoint_of(settings).describe(), replace=True).get()
    except Unreachable as error:
        if (known := entry.find()) is None:
            raise InputError(str(error)) from None
        facts = known.get()
    return Choice.served(settings, **facts)


def choose_llm(space: Workspace, settings: LlmSettings, data: JobData, wanted: bool) -> Llm:
    """Picks the engine and model.

    Args:
        space: Its hardware sizes the default model.
        settings: The `llm` section.
        data: By default, there is no LLM for a catalogue with no text.
        wanted: Whether any stage would ask it.
    """
    with_choice = partial(Llm, space, settings, data.templates)
    by_default = settings.engine == "auto" and not (settings.model or settings.url)
    if not wanted:
        return with_choice(None, "no stage of this job asks it")
    if settings.engine == "none":
        return with_choice(None, "llm.engine is none")
    if by_default and not data.dataset.get().summary["items_with_text"]:
        return with_choice(None, "there is no catalogue text for it to read")
    if settings.url and settings.engine in ("auto", "server"):
        return with_choice(_served(space, settings))
    hardware = space.compute.hardware()
    if settings.engine == "vllm" and not getattr(hardware, "vllm", None):
        require_vllm(settings)
    try:
        return with_choice(Choice.local(settings, *pick(settings, hardware)))
    except InputError as error:
        if not by_default:
            raise
        llm = with_choice(None, f"its default model is out of reach ({error})")
        llm.complete = False
        return llm
