"""How well a model in training ranks the validation events. The workers share the users out."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from recray.base.seeds import sample
from recray.data.interactions import Interactions, Queries
from recray.evaluation.metrics import hits, ndcg
from recray.models.popularity import Popularity
from recray.models.scorer import Rules, Scorer
from recray.training.layouts import Layout

VALIDATION_USERS = 10_000  # a larger log chooses its epoch on a sample
FEW_USERS = 2000  # with fewer, NDCG@10 is too noisy to choose by
DEPTH, DEPTH_FOR_FEW = 10, 100
DECIMALS = 12  # so that equal epochs tie, in whatever order the workers add their users up


@dataclass(frozen=True)
class Accuracy:
    """Validation NDCG.

    Attributes:
        at_10: At depth 10.
        criterion: At the depth by which the epoch is chosen.
    """

    at_10: float
    criterion: float


class Validation:
    """Scores a model on the events that follow its own.

    Args:
        layout: The model, and how the workers hold it.
        targets: The validation events.
        repeats: Whether a user's own items may be recommended.
        seed: Chooses the sample of users.

    Attributes:
        floor: The NDCG@10 below which a model has not started to learn: half of popularity's.
    """

    def __init__(self, layout: Layout, targets: Interactions, repeats: bool, seed: int) -> None:
        self.layout = layout
        events = layout.model.data.events
        users = sample(np.flatnonzero(targets.lengths), VALIDATION_USERS, seed, "validation")
        self.queries = events.queries(users)
        self.depth = layout.model.settings.choose_at or (DEPTH_FOR_FEW if len(users) < FEW_USERS else DEPTH)
        self._mine = layout.shard.span(len(users))
        self._wanted = targets.matrix[users[self._mine]]
        self._rules = Rules.unseen(self.queries[self._mine], repeats)
        self.floor = self._accuracy(Popularity(events.popularity), self.queries).at_10 / 2

    def accuracy(self, scorer: Scorer) -> Accuracy:
        """The model's accuracy, given this worker's `scorer`. Every worker gets the same figures."""
        return self._accuracy(*self.layout.for_queries(scorer, self.queries))

    def _accuracy(self, scorer: Scorer, queries: Queries) -> Accuracy:
        device, depths, sums = self.layout.model.data.device, (DEPTH, self.depth), [0.0, 0.0]
        if len(mine := queries[self._mine]):
            found = hits(scorer.on(device).top(mine, max(depths), self._rules).items, self._wanted)
            sums = [float(ndcg(found, np.diff(self._wanted.indptr), depth).sum()) for depth in depths]
        at_10, criterion = self.layout.shard.add_up(torch.tensor(sums, dtype=torch.float64, device=device)).tolist()
        return Accuracy(round(at_10 / len(queries), DECIMALS), round(criterion / len(queries), DECIMALS))
