"""Recommends at random, to show what chance achieves."""

import numpy as np

from recray.base.codec import record
from recray.base.seeds import mix
from recray.data.interactions import Queries
from recray.models.baselines import BaselineInputs
from recray.models.scorer import DenseScorer


@record
class Random(DenseScorer):
    """Scores `size` items by a hash of the user, the item and the `seed`."""

    size: int
    seed: int

    @property
    def n_items(self) -> int:
        return self.size

    def dense(self, queries: Queries) -> np.ndarray:
        rows = mix((queries.users + self.seed).astype(np.uint64))[:, None]
        draws = mix(rows + np.arange(self.size, dtype=np.uint64)) / 2.0**64
        return draws.astype(np.float32)


def fit_random(inputs: BaselineInputs) -> Random:
    """The `random` baseline."""
    return Random(inputs.window.events.n_items, abs(inputs.seed))
