"""XSimGCL (Yu et al., 2023): one noisy pass serves BPR, and is contrasted with its own first layer."""

from torch import Tensor

from recray.graph.kernel import Graph
from recray.graph.models.simgcl import NoisyModel, mean
from recray.graph.sampling import Batch


class XSimGCL(NoisyModel):
    def encode(self, graph: Graph, rows: Tensor) -> Tensor:
        nodes, self.places = graph.distinct(rows)
        layers = self.layers(graph, nodes, noisy=self.training)
        self.first_layer = layers[0]
        return mean(layers).index_select(0, self.places)

    def added_loss(self, batch: Batch, anchors: Tensor) -> Tensor | float:
        return self.contrast_by_side(anchors, self.first_layer.index_select(0, batch.anchor_part(self.places)), batch)
