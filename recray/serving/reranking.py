"""The rerank at serving time: the same prompts and ballots, with the engine in this process and no Ray."""

import asyncio
import contextlib
import secrets
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from recray.data.interactions import Queries
from recray.llm.choice import Choice, endpoint_of
from recray.llm.engine import Runner, judge
from recray.llm.messages import Answers
from recray.llm.replica import Replica
from recray.llm.server import Endpoint
from recray.llm.settings import LlmSettings
from recray.models.scorer import Ranked
from recray.serving.saved import SavedModel
from recray.voting.ballots import kind
from recray.voting.poll import Poll
from recray.voting.prompts import Prompter
from recray.voting.rerank import Reranker
from recray.voting.settings import RerankSettings


class LiveRerank:
    def __init__(self, saved: SavedModel, url: str | None) -> None:
        plan = saved.recommender.reranker
        assert plan and saved.signals
        llm = LlmSettings(**plan.llm | ({"engine": "server", "url": url} if url else {}))
        self.settings, self.bias = RerankSettings(**plan.settings), plan.letter_bias
        if llm.engine == "server":
            choice = Choice.served(llm, **endpoint_of(llm).describe())
        else:
            choice = Choice.local(llm, llm.engine, llm.model or "")
        hosted = None
        if choice.engine == "vllm":
            replica = Replica(llm, choice.model, choice.context, key := secrets.token_urlsafe(32))
            weakref.finalize(self, replica.stop)
            hosted = Endpoint([replica.url()], llm, key, llm.start_timeout)
        prompter = Prompter(plan.template, llm.domain, choice.fits)
        self.reranker = Reranker(
            self.settings, saved.window, saved.signals, saved.recommender.repeats, prompter, saved.seed
        )
        # A thread and a loop of its own, since the caller's may be running already, as in a notebook.
        self._thread, self._loop, self._runner = (
            ThreadPoolExecutor(1),
            asyncio.new_event_loop(),
            Runner(choice.open(hosted)),
        )
        weakref.finalize(self, _close, self._loop)

    def _ask(self, polls: list[Poll]) -> tuple[list[Poll], Answers]:
        answers: Answers = {}
        self._thread.submit(self._loop.run_until_complete, self._runner.run(polls, answers)).result()
        judge(Counter(kind(request, answers[request.key]) for poll in polls for request in poll.requests), answers)
        return polls, answers

    def __call__(self, queries: Queries, names: np.ndarray, lists: Ranked) -> Ranked:
        ordered = self.reranker.ordered(queries, lists)
        return self.reranker.consult(queries, names, ordered, self._ask, bias=self.bias).fused(self.settings.alpha or 0)


def _close(loop: asyncio.AbstractEventLoop) -> None:
    with contextlib.suppress(RuntimeError):
        loop.close()
