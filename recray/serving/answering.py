"""Makes the lists, for Python, the command line and the server alike."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from recray.base.errors import InputError
from recray.base.parallel import survive_fork
from recray.data.ids import as_given
from recray.models.scorer import Ranked, Rules
from recray.serving.asking import Asked, Reader
from recray.serving.filters import Cap, Catalogue, Conditions, Top
from recray.serving.reasons import reasons
from recray.serving.related import Related
from recray.serving.saved import SavedModel

if TYPE_CHECKING:
    from recray.serving.reranking import LiveRerank

Spread = Callable[[Callable[[slice], Ranked], int], list[Ranked]]  # runs the work on so many rows, in any blocks


@dataclass(frozen=True)
class LlmAccess:
    """What the caller lets the rerank do.

    Attributes:
        url: A server to ask, in place of the run's engine.
        trust: Whether the model folder's own `llm.command`, `llm.arguments` and `llm.key_env` may be used.
        timeout: The longest wait for the LLM in seconds, if there is one.
    """

    url: str | None = None
    trust: bool = False
    timeout: float | None = None


@dataclass(frozen=True)
class Limits:
    """What a list may hold: `k` items that are `allowed` (a flag for each, or None for all), within a `cap`."""

    k: int
    allowed: np.ndarray | None = None
    cap: Cap | None = None

    def top(self, top: Top, count: int, banned: sparse.csr_array | None, depth: int | None = None) -> Ranked:
        """The `count` lists of `top`, without the `banned` items. `depth` is their length, if it is not k."""
        rules, k = Rules(banned, self.allowed), depth or self.k
        return top(slice(0, count), k, rules) if self.cap is None else self.cap.top(top, count, k, rules)


@dataclass(frozen=True)
class Table:
    """Lists, one after the other.

    Attributes:
        columns: By name. Ids are text.
        lists: The number of the list that each row belongs to.
        without_llm: Flags the lists that the LLM should have reranked, and did not.
    """

    columns: dict[str, np.ndarray]
    lists: np.ndarray
    without_llm: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))


class Answerer:
    """Answers for the `saved` model. `llm` governs its rerank; for `lenient` and `notes`, see `Reader`."""

    def __init__(self, saved: SavedModel, llm: LlmAccess, lenient: bool = False) -> None:
        self.saved, self.llm = saved, llm
        self.reader, self.catalogue, self.related = Reader(saved, lenient), Catalogue(saved.window), Related(saved)

    def __reduce__(self) -> tuple[Any, ...]:
        return Answerer, (self.saved, self.llm, self.reader.lenient)  # an open engine can't travel

    @cached_property
    def live(self) -> LiveRerank:
        """The rerank, for a model that has one."""
        from recray.serving.reranking import LiveRerank

        return LiveRerank(self.saved, url=self.llm.url, trust=self.llm.trust, timeout=self.llm.timeout)

    def limits(
        self,
        notes: list[str],
        k: int,
        *,
        allow: Any = None,
        deny: Any = None,
        where: Conditions | None = None,
        where_not: Conditions | None = None,
        cap: int | dict[str, int] | None = None,
    ) -> Limits:
        """Reads the arguments of `LoadedModel.recommend` that say what a list may hold."""
        allowed = None
        if any(given is not None for given in (allow, deny, where, where_not)):
            allowed = self.catalogue.flags(where, where_not)
            if allow is not None:
                allowed &= self._listed(allow, "allow", notes)
            if deny is not None:
                allowed &= ~self._listed(deny, "deny", notes)
        size = _list_size(k, len(self.reader.items))
        return Limits(size, allowed, None if cap is None or cap == {} else self.catalogue.cap(cap))

    def depth(self, limits: Limits, rerank: bool) -> int:
        """How many items a user's list holds before it is cut to the k of `limits`. A `rerank` needs more."""
        if not (rerank and self.saved.recommender.reranker):
            return limits.k
        return min(max(limits.k, self.live.depth), len(self.reader.items))

    def recommend(
        self,
        asked: Asked,
        limits: Limits,
        notes: list[str],
        *,
        filter_seen: bool | None = None,
        explain: bool = False,
        rerank: bool = True,
        spread: Spread | None = None,
    ) -> Table:
        """The lists of those who `asked`, with a `fallback` column. `spread` shares the scoring out."""
        survive_fork()
        recommender, depth = self.saved.recommender, self.depth(limits, rerank)
        banned = self.reader.banned(asked, self._filters_seen(filter_seen))

        def work(block: slice) -> Ranked:
            queries = asked.queries[block]
            own_bans = Rules(banned)[block].banned
            return limits.top(
                lambda rows, k, rules: recommender.top(queries[rows], k, rules), len(queries), own_bans, depth
            )

        lists = Ranked.join(spread(work, len(asked))) if spread else work(slice(0, len(asked)))
        without_llm, known = np.zeros(len(asked), bool), ~asked.no_history
        if rerank and recommender.reranker and known.any():
            reranked = self.live(asked.queries[known], asked.names[known], lists[known])
            lists.put(known, reranked.lists)
            without_llm[known] = reranked.skipped
            if reranked.problem:
                notes.append(f"rerank: the model's own order is served. {reranked.problem}")
        lists = Ranked(lists.items[:, : limits.k], lists.scores[:, : limits.k])
        extra = {"fallback": np.broadcast_to(asked.no_history[:, None], lists.items.shape)}
        if explain:
            extra["reason"] = reasons(self.saved, asked.queries, lists.items)
        table = self._table({"user": asked.names}, "item", lists, extra)
        return Table(table.columns, table.lists, without_llm)

    def similar(self, items: Any, limits: Limits, notes: list[str], by_text: bool = False) -> Table:
        """See `LoadedModel.similar`."""
        numbers = self._subjects(items, notes)
        return self._beside(
            numbers, "similar", limits, lambda rows, k, rules: self.related.similar(numbers[rows], k, rules, by_text)
        )

    def together(self, items: Any, limits: Limits, notes: list[str]) -> Table:
        """See `LoadedModel.together`."""
        numbers = self._subjects(items, notes)
        return self._beside(
            numbers,
            "together",
            limits,
            lambda rows, k, rules: self.related.baskets.shared_with(numbers[rows], k, rules),
        )

    def audience(self, items: Any, k: int, notes: list[str], filter_seen: bool | None = None) -> Table:
        """See `LoadedModel.audience`."""
        numbers, size = self._subjects(items, notes), _list_size(k, len(self.reader.users))
        lists = self.related.audience(numbers, size, self._filters_seen(filter_seen))
        return self._table({"item": self.saved.window.item_ids[numbers]}, "user", lists)

    def typed(self, ids: np.ndarray, column: str) -> np.ndarray:
        """The `ids` of a table's `column`, as integers if that is how they came in training."""
        if column == "user":
            return as_given(ids, self.saved.reading, "user")
        return as_given(ids, self.saved.reading, "item") if self._integer_items else ids

    @cached_property
    def _integer_items(self) -> bool:
        """Decided once, so that every block of an output has the same type."""
        return as_given(self.saved.window.item_ids, self.saved.reading, "item").dtype != object

    def typed_columns(self, columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """A table's `columns`, with the first two, which hold ids, `typed`."""
        return columns | {name: self.typed(columns[name], name) for name in list(columns)[:2]}

    def _filters_seen(self, filter_seen: bool | None) -> bool:
        return not self.saved.recommender.repeats if filter_seen is None else filter_seen

    def _listed(self, given: Any, key: str, notes: list[str]) -> np.ndarray:
        numbers = self.reader.ids(given, key, "item", notes, needed=True).numbers
        if key == "allow" and not len(numbers):
            raise InputError("allow: it lists no items, so nothing could be recommended.")
        flags = np.zeros(len(self.reader.items), bool)
        flags[numbers[numbers >= 0]] = True
        return flags

    def _subjects(self, items: Any, notes: list[str]) -> np.ndarray:
        survive_fork()
        found = self.reader.ids(items, "items", "item", notes, needed=True)
        if found.matched < len(found.ids):
            raise InputError(f"items: {found.ids[found.numbers.argmin()]!r} is in neither the log nor the catalogue.")
        return found.numbers

    def _beside(self, items: np.ndarray, column: str, limits: Limits, top: Top) -> Table:
        lists = limits.top(top, len(items), self.related.own(items))
        return self._table({"item": self.saved.window.item_ids[items]}, column, lists)

    def _table(
        self, subjects: dict[str, np.ndarray], column: str, lists: Ranked, extra: dict[str, np.ndarray] | None = None
    ) -> Table:
        """`subjects` is the first column, with an id for each list. `column` names the lists' own."""
        rows, places = np.nonzero(lists.items >= 0)
        ids = self.saved.window.user_ids if column == "user" else self.saved.window.item_ids
        columns = {name: names[rows] for name, names in subjects.items()} | {column: ids[lists.items[rows, places]]}
        columns |= {"rank": places + 1, "score": lists.scores[rows, places]}
        return Table(columns | {name: values[rows, places] for name, values in (extra or {}).items()}, rows)


def _list_size(k: int, most: int) -> int:
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
        raise InputError(f"k must be a whole number of at least 1, not {k!r}.")
    return min(int(k), most)
