"""A saved model that answers in the user's own ids."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

import recray.models.index
import recray.models.random
import recray.models.sequences
import recray.serving.migrations  # noqa: F401 (these define the records that a model may hold)
from recray.base.errors import InputError
from recray.base.files import Location
from recray.base.parallel import blocks
from recray.data.interactions import Queries
from recray.models.nearest import unit
from recray.models.scorer import Embeddings, Ranked, Rules
from recray.serving import asking
from recray.serving.asking import Asked
from recray.serving.reasons import reasons
from recray.serving.saved import SavedModel, read_model
from recray.voting.rerank import pool_depth

if TYPE_CHECKING:
    from recray.serving.reranking import LiveRerank

BLOCK_ROWS = 2**18  # recommendations held at a time
Spread = Callable[[Callable[[slice], Ranked], int], list[Ranked]]


class LoadedModel:
    def __init__(self, saved: SavedModel, llm_url: str | None = None) -> None:
        self.saved, self.system, self._llm_url = saved, saved.system, llm_url
        self.users, self.items = (pd.Index(ids, dtype=object) for ids in (saved.window.user_ids, saved.window.item_ids))

    @staticmethod
    def load(run: str | os.PathLike[str], llm_url: str | None = None) -> LoadedModel:
        folder = Location.of(run)
        try:
            saved = read_model(folder / "model") or read_model(folder)
        except OSError:
            saved = None
        if saved is None:
            raise InputError(f"{folder} holds no saved model. Name a finished run's folder, or its model folder.")
        return LoadedModel(saved, llm_url)

    @cached_property
    def _rerank(self) -> LiveRerank:
        from recray.serving.reranking import LiveRerank

        return LiveRerank(self.saved, self._llm_url)

    def _ids(self, given: Any, key: str, role: str) -> list[str]:
        return asking.id_list(given, key, role, self.saved.reading["columns"][role])

    def _allowed(self, allow: Any, deny: Any) -> np.ndarray | None:
        if allow is None and deny is None:
            return None
        allowed = (
            np.ones(len(self.items), bool) if allow is None else self.items.isin(self._ids(allow, "allow", "item"))
        )
        if not allowed.any():
            raise InputError("allow: none of its items is in the log or the catalogue.")
        return allowed if deny is None else allowed & ~self.items.isin(self._ids(deny, "deny", "item"))

    def _seen(self, asked: Asked) -> sparse.csr_array:
        seen = asking.for_users(self.saved, asked.names, asked.known).queries.decayed(len(self.items))
        if self.saved.dropped.nnz:
            seen = seen + self.saved.dropped[np.maximum(asked.known, 0)] * (asked.known >= 0)[:, None]
        return seen if asked.also_seen is None else seen + asked.also_seen

    def _top(self, asked: Asked, k: int, filter_seen: bool, allowed: np.ndarray | None) -> Ranked:
        return self.saved.recommender.top(asked.queries, k, Rules(self._seen(asked) if filter_seen else None, allowed))

    def batches(
        self,
        users: Any = None,
        k: int = 10,
        *,
        history: Any = None,
        filter_seen: bool | None = None,
        allow: Any = None,
        deny: Any = None,
        explain: bool = False,
        rerank: bool = True,
        spread: Spread = lambda work, count: [work(slice(0, count))],
    ) -> Iterator[pd.DataFrame]:
        """`recommend`, a block of users at a time."""
        k = self._size(k)
        if history is not None and users is not None:
            raise InputError("Give users or a history, not both.")
        if history is not None:
            asked = asking.for_histories(self.saved, history, self.users, self.items)
        else:
            names = self.saved.window.user_ids if users is None else np.array(self._ids(users, "users", "user"), object)
            asked = asking.for_users(self.saved, names, self.users.get_indexer(pd.Index(names, dtype=object)))
        unseen = not self.saved.recommender.repeats if filter_seen is None else filter_seen
        allowed, marked = self._allowed(allow, deny), bool((asked.queries.starts == asked.queries.ends).any())
        live = self._rerank if rerank and self.saved.recommender.reranker else None
        depth = self._size(max(k, pool_depth(live.settings))) if live else k
        plain = LoadedModel(self.saved) if live else self  # what travels to other nodes holds no engine
        for block in blocks(len(asked.names), BLOCK_ROWS // depth):
            some = asked[block]
            work = lambda rows, some=some: plain._top(some[rows], depth, unseen, allowed)  # noqa: E731
            lists, empty = Ranked.join(spread(work, len(some.names))), some.queries.starts == some.queries.ends
            if live and not empty.all():
                fused = live(some.queries[~empty], some.names[~empty], lists[~empty])
                lists.items[~empty], lists.scores[~empty] = fused.items, fused.scores
            lists = Ranked(lists.items[:, :k], lists.scores[:, :k])
            extra = {"fallback": np.broadcast_to(empty[:, None], lists.items.shape)} if marked else {}
            extra |= {"reason": reasons(self.saved, some.queries, lists.items)} if explain else {}
            yield self._frame(("user", "item"), some.names, lists, extra)

    def recommend(self, users: Any = None, k: int = 10, **options: Any) -> pd.DataFrame:
        """The k best items for the given users, for all users, or for each `history`. See `batches` for the options.

        The columns are user, item, rank and score. If any user has no known history they get the most
        popular items, and a `fallback` column says who.
        """
        frames = list(self.batches(users, k, **options))
        return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)

    def _size(self, k: int) -> int:
        if not isinstance(k, int | np.integer) or k < 1:
            raise InputError(f"k must be a whole number of at least 1, not {k!r}.")
        return min(int(k), len(self.items))

    def _frame(self, labels: tuple[str, str], names: np.ndarray, lists: Ranked, extra: dict[str, Any]) -> pd.DataFrame:
        rows, places = np.nonzero(lists.items >= 0)
        columns = dict(zip(labels, (names[rows], self.saved.window.item_ids[lists.items[rows, places]]), strict=True))
        columns |= {"rank": places + 1, "score": lists.scores[rows, places]}
        return pd.DataFrame(columns | {name: values[rows, places] for name, values in extra.items()})

    def similar(self, items: Any, k: int = 10, *, by_text: bool = False) -> pd.DataFrame:
        """The nearest items by the graph model's cosine; by the text's for an item with no events, or if asked."""
        names, k, text = np.array(self._ids(items, "items", "item"), object), self._size(k), self.saved.text
        found = self.items.get_indexer(pd.Index(names, dtype=object))
        if (found < 0).any():
            raise InputError(f"The item {names[found.argmin()]!r} is in neither the log nor the catalogue.")
        own = sparse.eye_array(len(self.items), format="csr")[found]
        lists = text.like(own, k, Rules(own))
        if (vectors := self.saved.vectors) is not None and not by_text:
            rows = np.flatnonzero(np.append(vectors.trained, False)[np.minimum(found, vectors.n_items)])
            units, none = unit(vectors.item_vectors), np.zeros(len(rows), int)
            queries = Queries(self.saved.window.events, found[rows], none, none)
            near = Embeddings(units, vectors.trained, units).top(queries, k, Rules(own[rows]))
            lists.items[rows] = -1
            lists.put(rows, near)
        return self._frame(("item", "similar"), names, lists, {})

    def embeddings(self, of: str = "items") -> pd.DataFrame:
        """The graph model's vectors for `items` or `users`: an id, and a column for each dimension."""
        vectors, window = self.saved.vectors, self.saved.window
        if vectors is None or of not in ("items", "users"):
            raise InputError("Embeddings are of `items` or `users`, from a model that has vectors.")
        if of == "items":
            ids, values = window.item_ids[: vectors.n_items][vectors.trained], vectors.item_vectors[vectors.trained]
        else:
            ids, values = window.user_ids, vectors.query_vectors(window.events.queries(np.arange(len(self.users))))
        return pd.concat([pd.DataFrame({of[:-1]: ids}), pd.DataFrame(values).add_prefix("d")], axis=1)

    def edges(self) -> pd.DataFrame:
        """The added edges, in the form that `augment.edges` reads."""
        edges, window = self.saved.edges, self.saved.window
        users, items = ([], []) if edges is None else (window.user_ids[edges.users], window.item_ids[edges.items])
        return pd.DataFrame({"user": users, "item": items}, dtype=str)
