"""The rerank at serving time: the same prompts and ballots, with no Ray. Whatever goes wrong, a list is served."""

from __future__ import annotations

import asyncio
import contextlib
import os
import secrets
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import ValidationError

from recray.base.errors import InputError, RecrayError
from recray.data.interactions import Queries
from recray.llm.choice import Choice, endpoint_of
from recray.llm.engine import Runner
from recray.llm.messages import Answers, Failure
from recray.llm.replica import Replica
from recray.llm.server import Endpoint
from recray.llm.settings import LlmSettings
from recray.models.scorer import Ranked
from recray.serving.saved import SavedModel
from recray.voting.forms import usable_ballot
from recray.voting.poll import Poll
from recray.voting.prompts import Prompter
from recray.voting.rerank import Reranker, pool_depth
from recray.voting.settings import RerankSettings

# The stored settings that can neither start a program nor pick a variable of the environment.
HARMLESS = {"engine", "model", "url", "domain", "context", "concurrency", "timeout", "retries", "tensor_parallel"}
NO_KEY = ""  # as `key_env`: no variable has this name
REST = 5.0  # seconds for which an LLM that failed or was late is left alone


def permitted(stored: dict[str, Any], url: str | None, trust: bool) -> LlmSettings:
    """A model folder's `stored` LLM settings, with the caller's `url`, and only the harmless ones without `trust`."""
    given = dict(stored) if trust else {key: value for key, value in stored.items() if key in HARMLESS}
    if url:
        given |= {"engine": "server", "url": url}
    try:
        settings = LlmSettings(**given)
    except ValidationError as error:
        raise InputError(f"{'llm_url' if url else 'The llm settings'}: {error.errors()[0]['msg']}") from None
    if not trust and (settings.model or "").startswith("-"):  # vLLM would read it as an option
        raise InputError(f"The model's llm.model, {settings.model!r}, is no model's name.")
    return settings if trust or url else settings.model_copy(update={"key_env": NO_KEY})


@dataclass(frozen=True)
class Reranked:
    """The `lists`, flags for those that the LLM `skipped`, and the `problem` that it had."""

    lists: Ranked
    skipped: np.ndarray
    problem: str | None = None


class LiveRerank:
    """Has an LLM reorder the lists of the `saved` model. For the other arguments, see `LlmAccess`."""

    def __init__(self, saved: SavedModel, *, url: str | None, trust: bool, timeout: float | None) -> None:
        assert saved.recommender.reranker is not None
        self._saved, self._plan, self._timeout = saved, saved.recommender.reranker, timeout
        self._llm, self._settings = permitted(self._plan.llm, url, trust), RerankSettings(**self._plan.settings)
        self._advice = "" if trust or url else " If it needs its own command or key, pass --trust-model or --llm-url."
        self._hosted: Endpoint | None = None
        self._sessions: dict[int, _Session] = {}  # by process: a fork's child can't use its parent's, nor close it
        self._resting_until, self._problem = 0.0, ""

    @property
    def depth(self) -> int:
        """How many items of each list it needs."""
        return pool_depth(self._settings)

    def __call__(self, queries: Queries, names: np.ndarray, lists: Ranked) -> Reranked:
        """The `lists` of the users with these `queries` and `names`, reranked as far as the LLM answers in time."""
        if time.monotonic() >= self._resting_until:
            session = self._sessions.setdefault(os.getpid(), _Session())
            try:
                return session.within(self._timeout, lambda: self._consult(session, queries, names, lists))
            except TimeoutError:
                self._problem = f"The LLM took more than {self._timeout:g} s."
            except RecrayError as error:
                self._problem = f"{error}{self._advice}"
            except Exception as error:  # an engine is other people's code, on a model that this machine may lack
                self._problem = f"The LLM failed: {error!r}"
            self._resting_until = time.monotonic() + REST
        return Reranked(lists, np.ones(len(names), bool), self._problem)

    def _open(self, session: _Session) -> None:
        llm, saved = self._llm, self._saved
        if llm.engine == "server":
            choice = Choice.served(llm, **endpoint_of(llm).describe())
        else:
            choice = Choice.local(llm, llm.engine, llm.model or "")
        if choice.engine == "vllm" and self._hosted is None:
            key = secrets.token_urlsafe(32)
            replica = Replica(llm, choice.model, choice.context, key)
            weakref.finalize(self, _in_process, os.getpid(), replica.stop)
            self._hosted = Endpoint([replica.url()], llm, key, llm.start_timeout)
        assert saved.signals is not None
        session.runner = Runner(choice.open(self._hosted))
        session.reranker = Reranker(
            settings=self._settings.model_copy(update={"ballot": usable_ballot(self._settings.ballot, choice)}),
            window=saved.window,
            signals=saved.signals,
            repeats=saved.recommender.repeats,
            prompter=Prompter(self._plan.template, llm.domain, choice.fits),
            seed=saved.seed,
        )

    def _consult(self, session: _Session, queries: Queries, names: np.ndarray, lists: Ranked) -> Reranked:
        if session.reranker is None:
            self._open(session)
        assert session.reranker is not None
        answers: Answers = {}

        def ask(polls: list[Poll]) -> tuple[list[Poll], Answers]:
            try:
                session.run(polls, answers, self._timeout)
            except RecrayError:
                session.reranker = None  # an engine that has lost its server does not try it again
                raise
            return polls, answers

        reranker = session.reranker
        opinions = reranker.consult(queries, names, reranker.ordered(queries, lists), ask, bias=self._plan.letter_bias)
        fused, abstained = opinions.fused(self._settings.alpha or 0), np.isnan(opinions.strengths).all(1)
        fused.put(abstained, lists[abstained])
        skipped = abstained & ((lists.items >= 0).sum(1) > 1)  # a list of one is not sent
        detail = next((f" One said: {answer.detail}" for answer in answers.values() if isinstance(answer, Failure)), "")
        problem = f"The LLM gave no usable reply for {skipped.sum():,} of {len(names):,} users.{detail}"
        return Reranked(fused, skipped, problem if skipped.any() else None)


class _Session:
    """One process's engine. It works on other threads, since the caller's may run a loop already, as in a notebook."""

    def __init__(self) -> None:
        self.reranker: Reranker | None = None
        self.runner: Runner | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._busy = threading.Lock()

    def within(self, timeout: float | None, work: Callable[[], Reranked]) -> Reranked:
        """The result of `work`, after any earlier work. Raises TimeoutError after `timeout` seconds."""
        result: Future[Reranked] = Future()

        def attempt() -> None:
            if not self._busy.acquire(timeout=timeout or -1):
                return
            try:
                if result.set_running_or_notify_cancel():
                    result.set_result(work())
            except Exception as error:
                result.set_exception(error)
            finally:
                self._busy.release()

        threading.Thread(target=attempt, daemon=True).start()
        try:
            return result.result(timeout)
        finally:
            result.cancel()

    def run(self, polls: list[Poll], answers: Answers, timeout: float | None) -> None:
        """Adds the replies to `polls` to `answers`. Gives up after `timeout` seconds."""
        assert self.runner is not None
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            weakref.finalize(self, _in_process, os.getpid(), self._loop.close)
        self._loop.run_until_complete(asyncio.wait_for(self.runner.run(polls, answers), timeout))


def _in_process(owner: int, close: Callable[[], object]) -> None:
    if os.getpid() == owner:
        with contextlib.suppress(RuntimeError):  # a loop that is still running
            close()
