"""A log's rows as arrays, before anything is judged, split or numbered."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

_BY_ROW = "users", "items", "ratings", "times", "types", "weights", "quantities", "baskets"


@dataclass
class Log:
    """Rows in file order.

    Attributes:
        users: Each row's place in `user_ids`.
        items: Each row's place in `item_ids`.
        user_ids: The users' own ids, as text.
        item_ids: The items' own ids, as text.
        ratings: float32, and NaN where there is none.
        times: Nanoseconds since 1970.
        without_id: How many more rows had no user or no item.
        columns: The column that played each role.
        types: int8: each row's place in `type_names`.
        type_names: The event types, in lower case.
        weights: float32: the weight of each row's type, at most 1.
        quantities: float32, and 1 where there is none.
        baskets: int32: a number for each order or session, and -1 where there is none.
    """

    users: np.ndarray
    items: np.ndarray
    user_ids: np.ndarray
    item_ids: np.ndarray
    ratings: np.ndarray
    times: np.ndarray | None
    without_id: int = 0
    columns: dict[str, str] = field(default_factory=dict)
    types: np.ndarray | None = None
    type_names: list[str] = field(default_factory=list)
    weights: np.ndarray | None = None
    quantities: np.ndarray | None = None
    baskets: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> Log:
        """The `rows` given by flags or by places. Only their items stay in `item_ids`."""
        if rows.dtype == bool and rows.all():
            return self
        taken = {name: column[rows] for name in _BY_ROW if (column := getattr(self, name)) is not None}
        used = np.bincount(taken["items"], minlength=len(self.item_ids)) > 0
        taken["items"] = (np.cumsum(used, dtype=np.int32) - 1)[taken["items"]]
        return replace(self, **taken, item_ids=self.item_ids[used])
