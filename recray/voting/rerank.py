"""GraphRAG-IRL's rerank: one vote on a shortlist, with a persona in the prompt."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from recray.base.parallel import blocks
from recray.base.seeds import mix, seed_for
from recray.data.interactions import Queries
from recray.data.window import Window
from recray.llm.messages import LIKELIHOOD, Answers
from recray.models.scorer import Ranked
from recray.ranking.assembly import graph_retrieval
from recray.ranking.context import WHOLE, Context
from recray.ranking.fusion import fuse
from recray.ranking.scaling import standard_scores
from recray.ranking.signals import Signals
from recray.voting.ballots import FORMS
from recray.voting.poll import Poll
from recray.voting.prompts import Prompter, describe, plain
from recray.voting.questions import Question
from recray.voting.settings import RerankSettings
from recray.voting.shortlists import history_lines

POOL = 100  # the model's best items, from which the other kinds of shortlist are taken
GRAPH_WEIGHT = 0.3  # of graph retrieval, in the blend
TOP_TASTES = 5


def pool_depth(settings: RerankSettings) -> int:
    """How many of the model's best items the shortlist of these `settings` is taken from."""
    return settings.top if settings.shortlist == "model" else POOL


@dataclass(frozen=True)
class Opinions:
    """Lists, and the LLM's view of the head of each.

    Args:
        lists: In the order of `rerank.shortlist`.
        strengths: Lists x places, higher for better. A row that was not asked, or that abstains, is NaN.
        fusion: `rerank.fusion`.
    """

    lists: Ranked
    strengths: np.ndarray
    fusion: str

    def fused(self, alpha: float) -> Ranked:
        """The lists, with a weight of `alpha` on the LLM's order."""
        return fuse(self.lists, self.strengths, alpha, self.fusion)


Ask = Callable[[list[Poll]], tuple[list[Poll], Answers]]  # gives the polls that it saw through, which are the first


@dataclass(frozen=True)
class Reranker:
    """Asks an LLM about users' lists, in a run and in serving alike.

    Args:
        settings: The `rerank` section, with a ballot other than `auto`.
        window: Holds the items' texts.
        signals: For the persona, and for graph retrieval.
        repeats: Whether users' own items may be recommended.
        prompter: Fills the template.
        seed: Orders the candidates in a prompt.
    """

    settings: RerankSettings
    window: Window
    signals: Signals
    repeats: bool
    prompter: Prompter
    seed: int

    def ordered(self, queries: Queries, pool: Ranked) -> Ranked:
        """The pool in the order of `rerank.shortlist`. Its head goes to the LLM."""
        kind = self.settings.shortlist
        if kind == "model":
            return pool
        if kind == "random":
            rows = mix((queries.users + seed_for(self.seed, "shortlist")).astype(np.uint64))[:, None]
            scores = mix(rows + pool.items.astype(np.uint64)) / 2.0**64
        else:
            scores = standard_scores(graph_retrieval(self.signals, self.repeats).score(queries, pool.items))
            if kind == "blend":
                scores = GRAPH_WEIGHT * scores + (1 - GRAPH_WEIGHT) * standard_scores(pool.scores)
        return Ranked.best(pool.items, scores, pool.items.shape[1])

    def consult(
        self,
        queries: Queries,
        names: np.ndarray,
        lists: Ranked,
        ask: Ask,
        worth_asking: np.ndarray | bool = True,
        bias: np.ndarray | None = None,
    ) -> Opinions:
        """The LLM's view of each list.

        Args:
            queries: The users' histories.
            names: Their ids.
            lists: From `ordered`.
            ask: Gets the answers. If its budget ends early, the result covers only the lists up to there.
            worth_asking: Flags the lists to send. One with no choice in it is never sent.
            bias: The model's liking for each letter, if it is known already.
        """
        rows = np.flatnonzero(worth_asking & (lists.items[:, 1:].max(1, initial=-1) >= 0))
        polls, answers = ask(self.polls(queries[rows], names[rows], lists[rows], bias))
        covered = slice(0, rows[len(polls)] if len(polls) < len(rows) else len(queries))
        strengths = self._strengths(lists, rows[: len(polls)], polls, answers)
        return Opinions(lists[covered], strengths[covered], self.settings.fusion)

    def polls(self, queries: Queries, names: np.ndarray, lists: Ranked, bias: np.ndarray | None = None) -> list[Poll]:
        """One vote on the head of each list. The arguments are as for `consult`."""
        if self.settings.ballot == LIKELIHOOD:
            return self._likelihood_polls(queries, names, lists)
        return self._letter_polls(queries, names, lists, bias)

    def _likelihood_polls(self, queries: Queries, names: np.ndarray, lists: Ranked) -> list[Poll]:
        found = []
        for name, start, end, items in zip(names, queries.starts, queries.ends, lists.items, strict=True):
            history, head = queries.events.items[start:end][-self.settings.history :], items[: self.settings.top]
            question = self.prompter.list_question(name, self.window, history, head[head >= 0])
            found.append(Poll(question, LIKELIHOOD, self.seed))
        return found

    def _letter_polls(self, queries: Queries, names: np.ndarray, lists: Ranked, bias: np.ndarray | None) -> list[Poll]:
        found = []
        for rows in blocks(len(queries), 256) if len(queries) else ():
            context, items = Context(self.signals, queries[rows]), lists.items[rows, : self.settings.top]
            known = np.where((items >= 0) & (items < context.past.n_items), items, 0)
            support = context.community_mean(self.signals.pool_items, known)
            confidence = standard_scores(lists.scores[rows, : self.settings.top])
            for row, name in enumerate(names[rows]):
                question = self._question(name, context, row, items[row], support[row], confidence[row])
                found.append(Poll(question, self.settings.ballot, self.seed, letter_bias=bias))
        return found

    def _question(
        self, name: str, context: Context, row: int, items: np.ndarray, support: np.ndarray, confidence: np.ndarray
    ) -> Question:
        knowledge, persona = context.signals.knowledge, self.settings.prompt == "persona"
        shares, form = context.profiles[row, WHOLE], FORMS[self.settings.ballot]
        best = np.argsort(-shares, kind="stable")[: TOP_TASTES if knowledge.categories.nnz else 0]

        def line(place: int, width: int) -> str:
            item, level = items[place], confidence[place]
            tags = plain(knowledge.top_tags[item], width // 2) if item < len(knowledge.top_tags) else ""
            text = describe(self.window, item, width) + (f'; tags "{tags}"' if tags else "")
            word = "high" if level > 0.5 else "low" if level < -0.5 else "medium"
            return f"{text}; {support[place]:.0%}; {word}" if persona else text

        def content(count: int, width: int) -> dict[str, Any]:
            start, end = context.past.indptr[row : row + 2]
            return {
                "persona": persona,
                "tastes": [f"{plain(knowledge.category_names[at], 40)} {shares[at]:.0%}" for at in best if shares[at]],
                "history": history_lines(self.window, context.past, start, end, count, width),
                "instruction": form.instruction,
                "lines": [line(place, width) for place in np.flatnonzero(items >= 0).tolist()],
            }

        return self.prompter.question(name, self.settings.history, form.max_tokens(len(items)), content)

    def _strengths(self, lists: Ranked, rows: np.ndarray, polls: list[Poll], answers: Answers) -> np.ndarray:
        """The LLM's view of each list's head. Rows that were not asked, or that abstain, are NaN."""
        result: np.ndarray = np.full(lists.items[:, : self.settings.top].shape, np.nan)
        for row, poll in zip(rows, polls, strict=True):
            if (found := poll.strengths(0, answers)) is not None:
                result[row] = np.pad(found, (0, result.shape[1] - len(found)), constant_values=-np.inf)
        return result
