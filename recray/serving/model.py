"""A saved model that answers in the user's own ids."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from recray.base.console import say
from recray.base.errors import InputError
from recray.base.parallel import blocks
from recray.serving.answering import Answerer, LlmAccess, Spread, Table
from recray.serving.filters import Conditions
from recray.serving.opening import open_model
from recray.serving.saved import SavedModel

BLOCK_ROWS = 2**18  # recommendations held at a time
Ids = Any  # one id; a list, array, Series or tensor of them; a DataFrame; or a file


class LoadedModel:
    """A trained recommender. `recray.load` opens one.

    Attributes:
        system: The name of the system that won on validation.
        users: The ids of the users that it knows, as text.
        items: The ids of the items in the log or the catalogue, as text.
    """

    def __init__(self, saved: SavedModel, llm: LlmAccess | None = None) -> None:
        self.saved, self.system = saved, saved.system
        self._answerer = Answerer(saved, llm or LlmAccess())
        self.users, self.items = self._answerer.reader.users, self._answerer.reader.items

    @staticmethod
    def load(run: str | os.PathLike[str], llm_url: str | None = None, *, trust_model: bool = False) -> LoadedModel:
        """See `recray.load`."""
        return LoadedModel(open_model(run), LlmAccess(llm_url, trust_model))

    def __repr__(self) -> str:
        recommender, fields = self.saved.recommender, self._answerer.catalogue.fields
        lines = [
            f"LoadedModel: {self.system}{', reranked by an LLM' if recommender.reranker else ''}",
            f"  {len(self.users):,} users, {len(self.items):,} items, {len(self.saved.window.events):,} events",
            f"  seen items are {'recommended again' if recommender.repeats else 'left out'}",
        ]
        return "\n".join(lines + [f"  filters: {', '.join(fields[:10])}"] * bool(fields))

    def recommend(
        self,
        users: Ids = None,
        k: int = 10,
        *,
        events: Any = None,
        history: Any = None,
        basket: Ids = None,
        filter_seen: bool | None = None,
        allow: Ids = None,
        deny: Ids = None,
        where: Conditions | None = None,
        where_not: Conditions | None = None,
        cap: int | dict[str, int] | None = None,
        explain: bool = False,
        rerank: bool = True,
    ) -> pd.DataFrame:
        """The best items for each user.

        Ids may be given as one id, as a list, array or DataFrame, or as a file. They are read as the log was.
        If some match nothing you are told how many, and a list of which none matches is refused.

        Args:
            users: Whose lists to make. By default every user's, or those of `events`, `history` or `basket`.
            k: The length of each list.
            events: Events since the model was trained, which are added to the users' own for this call:
                a file or DataFrame like the log, or `{user: [items]}`.
            history: Users' whole histories, in the same forms or as one list of items. They need not be known
                users. A stranger's items that come with no times count as a basket.
            basket: The items in a basket, which are never recommended for it. It is an anonymous visitor's,
                or that of the one user in `users`.
            filter_seen: Whether to leave out what a user has had or rated. By default yes, unless the
                run kept repeats.
            allow: The only items to recommend.
            deny: Items never to recommend.
            where: Conditions that an item must all meet, on `category`, a word of its `title`, or another column
                of the catalogue: `{"category": ["Comedy", "Drama"], "price": "5..20"}`.
            where_not: Conditions that it must meet none of.
            cap: The most items of one kind in a list: `{"brand": 2}`, or `{"title": 2}` for those that share a
                word. A bare number caps each category, or each title word if there are no categories.
            explain: Whether to add a `reason` column.
            rerank: Whether to ask the LLM, if the model gives it weight. Where it fails, the model's own order stands.

        Returns:
            The columns `user`, `item`, `rank` and `score`. Scores order one user's list and mean nothing across
            users. A user with no known history gets popular items, and then a `fallback` column says who did.
        """
        frames = list(
            self.batches(
                users,
                k,
                events=events,
                history=history,
                basket=basket,
                filter_seen=filter_seen,
                allow=allow,
                deny=deny,
                where=where,
                where_not=where_not,
                cap=cap,
                explain=explain,
                rerank=rerank,
            )
        )
        return frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)

    def batches(
        self,
        users: Ids = None,
        k: int = 10,
        *,
        events: Any = None,
        history: Any = None,
        basket: Ids = None,
        filter_seen: bool | None = None,
        allow: Ids = None,
        deny: Ids = None,
        where: Conditions | None = None,
        where_not: Conditions | None = None,
        cap: int | dict[str, int] | None = None,
        explain: bool = False,
        rerank: bool = True,
        spread: Spread | None = None,
    ) -> Iterator[pd.DataFrame]:
        """The rows of `recommend`, a block of users at a time. `spread` runs a block's scoring on a cluster."""
        answerer, notes = self._answerer, list[str]()
        limits = answerer.limits(notes, k, allow=allow, deny=deny, where=where, where_not=where_not, cap=cap)
        asked = answerer.reader.ask(
            notes, users=users, history=history, events=events, basket=basket, keep_seen=filter_seen is False
        )
        _tell(notes)
        # Every block has the same columns, of the same types.
        names, any_fallback = answerer.typed(asked.names, "user"), asked.no_history.any()
        for block in blocks(len(asked), BLOCK_ROWS // answerer.depth(limits, rerank)):
            table = answerer.recommend(
                asked[block], limits, notes, filter_seen=filter_seen, explain=explain, rerank=rerank, spread=spread
            )
            _tell(notes)
            columns = table.columns | {"user": names[block][table.lists]}
            columns["item"] = answerer.typed(columns["item"], "item")
            if not any_fallback:
                del columns["fallback"]
            yield pd.DataFrame(columns, copy=False)

    def similar(
        self,
        items: Ids,
        k: int = 10,
        *,
        by_text: bool = False,
        allow: Ids = None,
        deny: Ids = None,
        where: Conditions | None = None,
        where_not: Conditions | None = None,
        cap: int | dict[str, int] | None = None,
    ) -> pd.DataFrame:
        """The `k` items nearest to each of `items`, in the columns `item`, `similar`, `rank` and `score`.

        The score is the graph model's cosine. It is the text's for an item with no events, or with `by_text`.
        `allow`, `deny`, `where`, `where_not` and `cap` are as in `recommend`.
        """
        notes: list[str] = []
        limits = self._answerer.limits(notes, k, allow=allow, deny=deny, where=where, where_not=where_not, cap=cap)
        return self._frame(self._answerer.similar(items, limits, notes, by_text), notes)

    def together(
        self,
        items: Ids,
        k: int = 10,
        *,
        allow: Ids = None,
        deny: Ids = None,
        where: Conditions | None = None,
        where_not: Conditions | None = None,
        cap: int | dict[str, int] | None = None,
    ) -> pd.DataFrame:
        """Up to `k` items that are bought with each of `items`, in the columns `item`, `together`, `rank` and `score`.

        The score is a cosine over baskets. If the log has no basket column, a basket is one user's day.
        `allow`, `deny`, `where`, `where_not` and `cap` are as in `recommend`.
        """
        notes: list[str] = []
        limits = self._answerer.limits(notes, k, allow=allow, deny=deny, where=where, where_not=where_not, cap=cap)
        return self._frame(self._answerer.together(items, limits, notes), notes)

    def audience(self, items: Ids, k: int = 10, *, filter_seen: bool | None = None) -> pd.DataFrame:
        """The `k` best users for each of `items`, in the columns `item`, `user`, `rank` and `score`.

        They are those who took most of what goes with the item. `filter_seen` leaves out those who have had it,
        which is the default unless the run kept repeats.
        """
        notes: list[str] = []
        return self._frame(self._answerer.audience(items, k, notes, filter_seen), notes)

    def embeddings(self, of: str = "items") -> pd.DataFrame:
        """The graph model's vectors `of` the `items` or the `users`: an id, and a column for each dimension."""
        vectors, window = self.saved.vectors, self.saved.window
        if vectors is None or of not in ("items", "users"):
            raise InputError("Embeddings are of `items` or `users`, from a model that has vectors.")
        if of == "items":
            ids, values = window.item_ids[: vectors.n_items][vectors.trained], vectors.item_vectors[vectors.trained]
        else:
            ids, values = window.user_ids, vectors.query_vectors(window.events.queries(np.arange(len(self.users))))
        role = of.removesuffix("s")
        id_column = pd.DataFrame({role: self._answerer.typed(ids, role)})
        return pd.concat([id_column, pd.DataFrame(values).add_prefix("d")], axis=1)

    def edges(self) -> pd.DataFrame:
        """The added edges, in the form that `augment.edges` reads."""
        edges, window = self.saved.edges, self.saved.window
        if edges is None:
            return pd.DataFrame({"user": [], "item": []}, dtype=str)
        ids = {"user": window.user_ids[edges.users], "item": window.item_ids[edges.items]}
        return pd.DataFrame({role: self._answerer.typed(values, role) for role, values in ids.items()})

    def _frame(self, table: Table, notes: list[str]) -> pd.DataFrame:
        _tell(notes)
        return pd.DataFrame(self._answerer.typed_columns(table.columns))


def _tell(notes: list[str]) -> None:
    while notes:
        say(notes.pop(0))
