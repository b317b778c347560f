"""The run's LLM: chosen once, asked only for what the store lacks, and kept within the budget."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from recray.base.console import progress, say
from recray.base.errors import InputError
from recray.llm.budget import Budget, Limits
from recray.llm.choice import Choice, endpoint_of, pick
from recray.llm.engine import Unreachable, judge
from recray.llm.messages import Answers, Failure, Request, RequestGroup, unanswered
from recray.llm.replica import require_vllm
from recray.llm.replies import ReplyStore
from recray.llm.settings import LlmSettings
from recray.llm.watching import watched_progress
from recray.pipeline.reading import JobData
from recray.pipeline.workspace import Workspace
from recray.voting import diagnostics, tally
from recray.voting.audition import MAX_REQUESTS, UNUSABLE, Audition
from recray.voting.ballots import kind
from recray.voting.poll import Poll, debiased, pilot
from recray.voting.prompts import Prompter

JUDGE_AFTER = 48  # new answers, before a run is stopped part of the way
HOSTED_TRIES = 3
OnAnswers = Callable[[int, Answers], None]  # is told of each count of finished groups, with their new answers


def _by_key(groups: Sequence[RequestGroup]) -> dict[str, Request]:
    return {request.key: request for group in groups for request in group.requests}


class Llm:
    """A run's use of its LLM. `choose_llm` makes one.

    Args:
        space: Holds the replies, and does the asking.
        settings: The `llm` section.
        templates: The prompts' texts, by name.
        choice: The engine and model, if there is an LLM.
        limits: The caps on its work.
        absent: Why there is none.
    """

    def __init__(
        self,
        space: Workspace,
        settings: LlmSettings,
        templates: dict[str, str],
        choice: Choice | None,
        limits: Limits | None = None,
        absent: str = "",
    ) -> None:
        self.space, self.settings, self.templates, self.choice, self.absent = space, settings, templates, choice, absent
        self.budget = Budget(limits or Limits())
        self.requests = self.cached = self.failed = 0
        self.complete = True  # false if another run could get further
        self.auditions: dict[str, dict[str, Any]] = {}  # each one's report, by stage
        self.caps: dict[str, str] = {}  # the cap that each stage reached
        self._used: Answers = {}

    @property
    def chosen(self) -> Choice:
        """The engine and model, for work that can't do without."""
        if self.choice is None:
            raise InputError(f"This job needs an LLM, but {self.absent}. Set llm.engine or llm.url.")
        return self.choice

    @property
    def holds_auditions(self) -> bool:
        """Not where the whole budget is no more than one audition would take: that would leave nothing to save."""
        return self.settings.audition and self.budget.limits.total.requests > MAX_REQUESTS

    def prompter(self, template: str) -> Prompter:
        """Fills the `template` of that name, within the model's context."""
        return Prompter(self.templates[template], self.settings.domain, self.chosen.fits)

    def totals(self) -> dict[str, Any]:
        """For `metrics.json`."""
        return {
            "engine": self.choice.engine if self.choice else "none",
            "model": self.choice and self.choice.model,
            "absent": None if self.choice else self.absent,
            "requests": self.requests,
            "cached": self.cached,
            "failed": self.failed,
            "cost": diagnostics.totals(self._used.values()),
            "auditions": self.auditions,
            "caps": self.caps,
        }

    def afford(self, stage: str, groups: Sequence[RequestGroup], share: float = 1, usual: int | None = None) -> int:
        """How many of the first groups the budget covers.

        Args:
            stage: Whose part of the budget pays.
            groups: Each counts at its most, stored or not, so that a second run picks the same ones.
            share: Of what the stage has left.
            usual: How many requests a group takes as a rule. The cap on time goes by those.
        """
        count, cap = self.budget.fit(groups, self.budget.room(stage) * share, usual)
        if cap:
            self.caps[stage] = cap
            say(f"Within {cap}, the LLM's work on the {stage} covers {count:,} of {len(groups):,} prompts.")
        return count

    @property
    def _replies(self) -> ReplyStore:
        return ReplyStore.of(self.space.store.root, self.chosen.model)

    def _see_through(self, groups: Sequence[RequestGroup], on_answers: OnAnswers) -> Answers:
        """From the store, and else from the engine. Replicas that have died are started again."""
        replies, keys = self._replies, _by_key(groups).keys()
        answers: Answers = dict(replies.find(keys))
        stored = set(answers)
        for tries_left in reversed(range(HOSTED_TRIES)):
            if not (open_groups := [group for group in groups if unanswered(group, answers)]):
                break
            try:
                for count, new in self.space.compute.ask(self.chosen, replies, open_groups, dict(answers)):
                    answers |= new
                    on_answers(count, new)
            except Unreachable:
                if not (self.chosen.engine == "vllm" and tries_left):
                    raise
                answers |= replies.find(keys)
            replies.join()
        self.requests += len(answers) - len(stored)
        self.complete &= not any(isinstance(answer, Failure) for answer in answers.values())
        for group in groups:
            self._count(group.needed(answers), answers, stored)
        return answers

    def _count(self, needed: list[Request], answers: Answers, stored: set[str]) -> None:
        self.budget.spend(needed)
        for request in needed:
            if request.key not in self._used:
                self._used[request.key] = answers[request.key]
                self.cached += request.key in stored
                self.failed += kind(request, answers[request.key]) != "valid"

    def ask(self, groups: Sequence[RequestGroup], label: str) -> Answers:
        """All that the `groups` need, with progress under `label`. Stops the run if most replies are unusable."""
        requests, kinds, done = _by_key(groups), Counter[str](), 0
        with progress(label, len(groups)) as update:

            def on_answers(count: int, new: Answers) -> None:
                nonlocal done
                update(done := done + count)
                kinds.update(kind(requests[key], answer) for key, answer in new.items())
                if kinds.total() >= JUDGE_AFTER and kinds["valid"] < kinds.total() / 4:
                    judge(kinds, new)

            answers = self._see_through(groups, on_answers)
        judge(Counter(diagnostics.cost(groups, answers)["kinds"]), answers)
        return answers

    def hear(self, audition: Audition) -> Answers:
        """All that the `audition` needs. Stops the run if no form gives usable replies."""
        with watched_progress(f"Auditioning for the {audition.name}", audition.limit, self._replies.count_loose):
            answers = self._see_through([audition], lambda count, new: None)
        if {tryout.finding for tryout in audition.tryouts(answers)} == {UNUSABLE}:
            judge(Counter(diagnostics.cost([audition], answers)["kinds"]), answers)
        return answers

    def poll(self, polls: list[Poll], label: str) -> tuple[list[Poll], Answers]:
        """Sees the `polls` through, under `label`, and gives them back with the model's bias for each letter."""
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


def _own(space: Workspace, settings: LlmSettings) -> Choice:
    """A model that recray runs. Asking for the cards may start a node, so that is done only if they decide."""
    if settings.engine == "vllm" and space.compute.is_one_machine:
        require_vllm(settings)
    if settings.engine != "auto" and settings.model:
        return Choice.local(settings, settings.engine, settings.model)
    return Choice.local(settings, *pick(settings, space.compute.hardware()))


def choose_llm(space: Workspace, settings: LlmSettings, data: JobData, stages: Sequence[str]) -> Llm:
    """Picks the engine and model.

    Args:
        space: Its hardware sizes the default model.
        settings: The `llm` section.
        data: By default, there is no LLM for a catalogue with no text.
        stages: Those that would ask it, in their order.
    """
    with_choice = partial(Llm, space, settings, data.templates)
    by_default = settings.engine == "auto" and not (settings.model or settings.url)
    if not stages:
        return with_choice(None, absent="no stage of this job asks it")
    if settings.engine == "none":
        return with_choice(None, absent="llm.engine is none")
    if by_default and not data.dataset.get().summary["items_with_text"]:
        return with_choice(None, absent="there is no catalogue text for it to read")
    is_served = settings.url and settings.engine in ("auto", "server")
    try:
        choice = _served(space, settings) if is_served else _own(space, settings)
    except InputError as error:
        if not by_default:
            raise
        llm = with_choice(None, absent=f"its default model is out of reach ({error})")
        llm.complete = False
        return llm
    return with_choice(choice, Limits.of(choice, space.compute.capacity(), stages))
