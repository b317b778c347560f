"""SGL (Wu et al., 2021): a contrast between two graphs that each lack some edges."""

from collections.abc import Iterable

import torch
from torch import Tensor

from recray.graph.model import ContrastModel, SmoothedContrastSettings
from recray.graph.models.lightgcn import LightEncoder, LightEncoderSettings
from recray.graph.propagation import Graph
from recray.graph.sampling import Batch
from recray.models.trainable_settings import Dropout


class SGLSettings(LightEncoderSettings, SmoothedContrastSettings):
    """SGL's settings.

    Attributes:
        dropout: The share of the edges that each view lacks.
    """

    dropout: Dropout = 0.1


class SGL(LightEncoder, ContrastModel):
    """LightGCN, with a contrast between two thinned graphs."""

    settings: SGLSettings
    description = "a graph model that contrasts two copies of the log that each lack some events"
    shards_by_columns = True

    def batches(self) -> Iterable[Batch]:
        """Draws the epoch's two views, and then its batches."""
        self.views = [self._thinned(), self._thinned()]
        return super().batches()

    def _thinned(self) -> Graph:
        pairs = self.data.augmented.copy()
        dropped = torch.randperm(pairs.nnz)[: int(pairs.nnz * self.settings.dropout)]
        pairs.data[dropped.numpy()] = 0
        pairs.eliminate_zeros()
        return self.graph_of(pairs)

    def added_loss(self, batch: Batch, anchors: Tensor) -> Tensor:
        """The contrast between the two views of the anchors of `batch`."""
        first, second = (self.encode(view, batch.anchors) for view in self.views)
        return self.contrast(first, second)
