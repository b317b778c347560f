"""SGL (Wu et al., 2021): a contrast between two graphs that each lack some edges."""

from collections.abc import Iterable

import torch
from torch import Tensor

from recray.graph.losses import Shard
from recray.graph.models.lightgcn import LightGCN
from recray.graph.propagation import Graph
from recray.graph.sampling import Batch


class SGL(LightGCN):
    def batches(self, shard: Shard) -> Iterable[Batch]:
        self.views = [self._thinned(), self._thinned()]
        return super().batches(shard)

    def _thinned(self) -> Graph:
        pairs = self.data.augmented.copy()
        pairs.data[torch.randperm(pairs.nnz)[: int(pairs.nnz * self.settings.dropout)].numpy()] = 0
        pairs.eliminate_zeros()
        return self.data.graph(pairs)

    def added_loss(self, batch: Batch, anchors: Tensor) -> Tensor:
        first, second = (self.encode(view, batch.anchors) for view in self.views)
        return self.contrast(first, second, batch)
