"""SimGCL (Yu et al., 2022): a contrast between two passes with noise after each layer."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

from recray.graph.losses import Shard
from recray.graph.model import GraphModel
from recray.graph.propagation import Graph
from recray.graph.sampling import Batch

NOISE_POOL = 4096


class NoisyModel(GraphModel):
    def batches(self, shard: Shard) -> Iterable[Batch]:
        # Drawing every number of the noise singly would take longer than the rest of a step.
        draws = torch.rand(NOISE_POOL, self.settings.dim, device=self.table.device)
        self.pool = functional.normalize(draws) * self.settings.noise
        return super().batches(shard)

    def noise(self, nodes: Tensor) -> Tensor:
        """For each node, a vector of length `noise` that points along uniform draws."""
        return self.pool.index_select(0, torch.randint_like(nodes, NOISE_POOL))

    def layers(self, graph: Graph, nodes: Tensor, noisy: bool) -> list[Tensor]:
        """Layers 1 to L, at the given nodes."""
        values: Tensor = self.table
        layers = []
        for left in reversed(range(max(self.settings.layers, 1))):
            values = graph.hop(values, None if left else nodes)
            if noisy:
                values = values.addcmul_(self.noise(graph.nodes if left else nodes), values.detach().sign())
            layers.append(values.index_select(0, nodes) if left else values)
        return layers


def mean(layers: list[Tensor]) -> Tensor:
    return sum(layers[1:], layers[0]) / len(layers)


class SimGCL(NoisyModel):
    def encode(self, graph: Graph, rows: Tensor) -> Tensor:
        return mean(self.layers(graph, rows, noisy=False))

    def added_loss(self, batch: Batch, anchors: Tensor) -> Tensor:
        first, second = (mean(self.layers(self.graph, batch.anchors, noisy=True)) for _ in range(2))
        return self.contrast_by_side(first, second, batch)
