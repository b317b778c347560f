"""Scores vectors on a GPU. Importing this loads torch, which scoring on the CPU does without."""

import numpy as np
import torch

from recray.data.interactions import Queries, row_ids
from recray.models.scorer import Ranked, Rules, Scorer, VectorScorer, query_blocks


class VectorsOnDevice(Scorer):
    """A `model` whose items' vectors are held on a `device`."""

    def __init__(self, model: VectorScorer, device: torch.device) -> None:
        self.model, self.device = model, device
        self._item_vectors = torch.from_numpy(model.item_vectors).to(device)
        self._untrained = torch.from_numpy(~model.trained).to(device)

    @property
    def n_items(self) -> int:
        return self.model.n_items

    def _top(self, queries: Queries, k: int, rules: Rules) -> Ranked:
        scores = torch.from_numpy(self.model.query_vectors(queries)).to(self.device) @ self._item_vectors.T
        scores.masked_fill_(self._untrained, -torch.inf)
        if rules.banned is not None:
            cells = row_ids(rules.banned).astype(np.int64) * self.n_items + rules.banned.indices
            scores.view(-1)[torch.from_numpy(cells).to(self.device)] = -torch.inf
        if rules.allowed is not None:
            scores.masked_fill_(torch.from_numpy(~rules.allowed).to(self.device), -torch.inf)
        best, items = (part.cpu().numpy() for part in scores.topk(k))
        return Ranked(np.where(best > -np.inf, items, -1).astype(np.int32), best)

    def top(self, queries: Queries, k: int, rules: Rules) -> Ranked:
        k, rules = min(k, self.n_items), rules.within(self.n_items)
        blocks = query_blocks(len(queries), self.n_items)
        return Ranked.join([self._top(queries[rows], k, rules[rows]) for rows in blocks])

    def score(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        return self.model.score(queries, items)
