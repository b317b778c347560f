"""SimGCL (Yu et al., 2022): a contrast between two passes with noise after each layer."""

from collections.abc import Iterable

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from recray.graph.model import ContrastModel, SmoothedContrastSettings
from recray.graph.propagation import Graph
from recray.graph.sampling import Batch
from recray.models.trainable_settings import Layers

NOISE_POOL = 4096  # drawing every number of the noise singly would take longer than the rest of a step


class NoiseSettings(SmoothedContrastSettings):
    """SimGCL's settings.

    Attributes:
        layers: Hops of propagation. There is at least one.
        noise: The length of the vector that is added to each node after each layer.
    """

    layers: Layers = 2
    noise: NonNegativeFloat = 0.1


class NoisyModel(ContrastModel):
    """Propagation that can add noise after each layer, for SimGCL and XSimGCL."""

    settings: NoiseSettings

    def batches(self) -> Iterable[Batch]:
        """Draws the epoch's pool of noise vectors, and then its batches."""
        directions = self.rowwise.random_directions(NOISE_POOL, self.settings.dim, self.data.device)
        self.pool = directions * self.settings.noise
        return super().batches()

    def noise(self, nodes: Tensor) -> Tensor:
        """A vector from the pool for each of `nodes`."""
        return self.pool.index_select(0, torch.randint_like(nodes, NOISE_POOL))

    def layers(self, graph: Graph, nodes: Tensor, noisy: bool) -> list[Tensor]:
        """Layers 1 to L over `graph`, at `nodes`. If `noisy`, each value is pushed away from zero."""
        values: Tensor = self.table
        layers, count = [], max(self.settings.layers, 1)
        for number in range(1, count + 1):
            is_last = number == count  # then only `nodes` need it
            reached = nodes if is_last else graph.nodes
            values = graph.hop(values, reached)
            if noisy:
                values = values.addcmul_(self.noise(reached), values.detach().sign())
            layers.append(values if is_last else values.index_select(0, nodes))
        return layers


def mean(layers: list[Tensor]) -> Tensor:
    """The mean of `layers`, without stacking them."""
    return sum(layers[1:], layers[0]) / len(layers)


class SimGCL(NoisyModel):
    """A clean pass serves BPR, and two noisy ones are contrasted."""

    description = "a graph model that contrasts two noisy passes"
    shards_by_columns = True

    def encode(self, graph: Graph, rows: Tensor) -> Tensor:
        """The mean of the clean layers over `graph`, at the nodes `rows`."""
        return mean(self.layers(graph, rows, noisy=False))

    def added_loss(self, batch: Batch, anchors: Tensor) -> Tensor:
        """The contrast between two noisy views of the anchors of `batch`."""
        first, second = (mean(self.layers(self.graph, batch.anchors, noisy=True)) for _ in range(2))
        return self.contrast_by_side(first, second, batch)
