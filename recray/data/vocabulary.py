"""Ids to numbers. Outside recray an id is the user's own text; inside it is its place in a vocabulary."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import pandas as pd


class Vocabulary:
    """Ids in the order in which they became known. It only ever grows, so no number changes its meaning.

    Args:
        ids: The ids so far, as text. An id's number is its place.
    """

    def __init__(self, ids: np.ndarray | None = None) -> None:
        self.ids = np.zeros(0, object) if ids is None else ids

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.ids, dtype=object)

    def numbers(self, ids: np.ndarray | pd.Series | pd.Index) -> np.ndarray:
        """The number of each of `ids`, or -1 for an unknown one."""
        return self._index.get_indexer(pd.Index(ids, dtype=object)).astype(np.int32)

    def extended(self, ids: np.ndarray) -> Vocabulary:
        """With the unknown ones of `ids` added at the end. They are sorted, so their given order changes nothing."""
        new = pd.unique(ids[self.numbers(ids) < 0])
        return Vocabulary(np.concatenate([self.ids, np.sort(new)]))
