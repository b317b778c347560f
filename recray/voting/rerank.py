"""GraphRAG-IRL's rerank: one vote on a shortlist, with a persona in the prompt."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from recray.base.parallel import blocks
from recray.base.seeds import mix, seed_for
from recray.data.interactions import Queries
from recray.data.window import Window
from recray.llm.messages import Answers
from recray.models.scorer import Ranked
from recray.ranking.candidates import Candidates
from recray.ranking.context import WHOLE, Context
from recray.ranking.fusion import standardised
from recray.ranking.ranker import Ranker
from recray.voting.ballots import FORMS
from recray.voting.poll import Poll, Question
from recray.voting.prompts import Prompter, describe, plain
from recray.voting.settings import RerankSettings
from recray.voting.shortlists import history_lines

POOL = 100  # the model's best items, from which the other kinds of shortlist are taken
GRAPH_WEIGHT = 0.3  # of graph retrieval, in the blend
TOP_TASTES = 5


def pool_depth(settings: RerankSettings) -> int:
    return settings.top if settings.shortlist == "model" else POOL


@dataclass(frozen=True)
class Reranker:
    settings: RerankSettings
    window: Window
    candidates: Candidates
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
            scores = standardised(Ranker(self.candidates, [], None).score(queries, pool.items))
            if kind == "blend":
                scores = GRAPH_WEIGHT * scores + (1 - GRAPH_WEIGHT) * standardised(pool.scores)
        return Ranked.best(pool.items, scores, pool.items.shape[1])

    def polls(self, queries: Queries, names: np.ndarray, lists: Ranked, bias: np.ndarray | None = None) -> list[Poll]:
        found = []
        for rows in blocks(len(queries), 256) if len(queries) else ():
            context, items = Context(self.candidates.signals, queries[rows]), lists.items[rows, : self.settings.top]
            known = np.where((items >= 0) & (items < context.past.n_items), items, 0)
            support = context.community_mean(context.signals.events.matrix, known)
            confidence = standardised(lists.scores[rows, : self.settings.top])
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

    def strengths(self, lists: Ranked, rows: np.ndarray, polls: list[Poll], answers: Answers) -> np.ndarray:
        """The LLM's view of each list's head. Rows that were not asked, or that abstain, are NaN."""
        result: np.ndarray = np.full(lists.items[:, : self.settings.top].shape, np.nan)
        for row, poll in zip(rows, polls, strict=True):
            if (found := poll.strengths(0, answers)) is not None:
                result[row] = np.pad(found, (0, result.shape[1] - len(found)), constant_values=-np.inf)
        return result
