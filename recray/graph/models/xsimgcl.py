"""XSimGCL (Yu et al., 2023): one noisy pass serves BPR, and is contrasted with its own first layer."""

from pydantic import NonNegativeFloat
from torch import Tensor

from recray.graph.model import Temperature
from recray.graph.models.simgcl import NoiseSettings, NoisyModel, mean
from recray.graph.propagation import Graph
from recray.graph.sampling import Batch


class XSimGCLSettings(NoiseSettings):
    """XSimGCL's settings."""

    temperature: Temperature = 0.15
    noise: NonNegativeFloat = 0.2


class XSimGCL(NoisyModel):
    """SimGCL with one pass in place of three."""

    settings: XSimGCLSettings
    description = "a graph model that contrasts a noisy pass with its own first layer"
    shards_by_columns = True

    def encode(self, graph: Graph, rows: Tensor) -> Tensor:
        """The mean of the layers over `graph`, at the nodes `rows`. They are noisy in training."""
        layers = self.layers(graph, rows, noisy=self.training)
        self.first_layer = layers[0]
        return mean(layers)

    def added_loss(self, batch: Batch, anchors: Tensor) -> Tensor | float:
        """The contrast between `anchors` and their first layer."""
        return self.contrast_by_side(anchors, self.first_layer[: len(anchors)], batch)
