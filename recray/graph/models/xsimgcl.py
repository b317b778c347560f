"""XSimGCL (Yu et al., 2023): one noisy pass serves BPR, and is contrasted with its own first layer."""

from torch import Tensor

from recray.graph.models.simgcl import NoisyModel, mean
from recray.graph.propagation import Graph
from recray.graph.sampling import Batch


class XSimGCL(NoisyModel):
    def encode(self, graph: Graph, rows: Tensor) -> Tensor:
        layers = self.layers(graph, rows, noisy=self.training)
        self.first_layer = layers[0]
        return mean(layers)

    def added_loss(self, batch: Batch, anchors: Tensor) -> Tensor | float:
        return self.contrast_by_side(anchors, self.first_layer[: len(anchors)], batch)
