"""GraphAug (Zhang et al., 2024): a mix-hop encoder, contrasted over two graphs that a learnt edge scorer draws."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from recray.graph.model import FitData, GraphModel
from recray.graph.propagation import Graph, bipartite
from recray.graph.sampling import Batch
from recray.graph.settings import ModelSettings

CUT, BOTTLENECK, SCORER_WIDTH = 0.2, 1e-5, 8


class GraphAug(GraphModel):
    def __init__(self, data: FitData, settings: ModelSettings) -> None:
        super().__init__(data, settings)
        self.mix = nn.Parameter(torch.zeros(3, settings.dim))
        # The scorer's first layer is linear, so it runs once for each node and not for each edge.
        self.node_part, self.edge_part = nn.Linear(settings.dim, SCORER_WIDTH), nn.Linear(SCORER_WIDTH, 1)
        numbered = data.augmented.astype("int64")
        numbered.data[:] = range(1, numbered.nnz + 1)
        adjacency = bipartite(numbered)
        self.indptr, self.sources, self.edge_of = (
            torch.from_numpy(part).long().to(data.device)
            for part in (adjacency.indptr, adjacency.indices, adjacency.data - 1)
        )
        self.ends = self.sampler.keys // self.sampler.n_items, self.sampler.keys % self.sampler.n_items + self.n_users

    def mix_hop(self, hop: Callable[[Tensor], Tensor]) -> Tensor:
        """Adjacency powers 0 to 2, mixed by learnt weights for each dimension."""
        once, weights = hop(self.table), self.mix.softmax(0)
        return weights[0] * self.table + weights[1] * once + weights[2] * hop(once)

    def encode(self, graph: Graph, rows: Tensor) -> Tensor:
        self.clean = self.mix_hop(graph.hop)
        return self.clean.index_select(0, rows)

    def weighted_hop(self, weights: Tensor) -> Callable[[Tensor], Tensor]:
        both_ways, scale = weights[self.edge_of], self.graph.scale
        return lambda values: (
            scale
            * functional.embedding_bag(
                self.sources,
                values * scale,
                self.indptr,
                mode="sum",
                per_sample_weights=both_ways,
                include_last_offset=True,
            )
        )

    def added_loss(self, batch: Batch, anchors: Tensor) -> Tensor:
        nodes = self.node_part(self.clean.detach())
        logits = self.edge_part(functional.relu(torch.add(*(nodes.index_select(0, end) for end in self.ends))))[:, 0]
        views = []
        for _ in range(2):
            weights = torch.sigmoid(logits + torch.rand_like(logits).logit(1e-6))  # a relaxed Bernoulli draw
            views.append(self.mix_hop(self.weighted_hop(weights * (weights > CUT))).index_select(0, batch.anchors))
        centre, spread = ((views[0] + views[1]) / 2).tensor_split([self.settings.dim // 2], 1)
        variance = functional.softplus(spread).square() + 1e-8
        divergence = (centre.square().sum(1) + (variance - variance.log() - 1).sum(1)).mean() / 2
        return self.contrast_by_side(views[0], views[1], batch) + BOTTLENECK * divergence / batch.shard.size
