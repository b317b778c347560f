"""SimGCL (Yu et al., 2022): a contrast between two passes with noise after each layer."""

import torch
from torch import Tensor
from torch.nn import functional

from recray.graph.kernel import Graph
from recray.graph.model import GraphModel
from recray.graph.sampling import Batch

NOISE_POOL = 4096


class NoisyModel(GraphModel):
    def noise(self, count: int) -> Tensor:
        """Vectors of length `noise`, pointing along uniform draws.

        They are picked from a fresh pool: drawing every number singly would take longer than the rest of the step.
        """
        device = self.table.device
        pool = functional.normalize(torch.rand(min(count, NOISE_POOL), self.settings.dim, device=device))
        return pool.mul_(self.settings.noise).index_select(0, torch.randint(len(pool), (count,), device=device))

    def layers(self, graph: Graph, rows: Tensor, noisy: bool) -> list[Tensor]:
        """The given rows of layers 1 to L."""
        values: Tensor = self.table
        layers = []
        for _ in range(max(self.settings.layers, 1)):
            values = graph.hop(values)
            if noisy:
                values = values.add_(self.noise(len(values)).mul_(values.detach().sign()))
            layers.append(values.index_select(0, rows))
        return layers


def mean(layers: list[Tensor]) -> Tensor:
    return sum(layers[1:], layers[0]) / len(layers)


class SimGCL(NoisyModel):
    def encode(self, graph: Graph, rows: Tensor) -> Tensor:
        return mean(self.layers(graph, rows, noisy=False))

    def added_loss(self, batch: Batch, anchors: Tensor) -> Tensor:
        first, second = (mean(self.layers(self.graph, batch.anchors, noisy=True)) for _ in range(2))
        return self.contrast_by_side(first, second, batch)
