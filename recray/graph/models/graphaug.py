"""GraphAug (Zhang et al., 2024): a mix-hop encoder, contrasted over two graphs that a learnt edge scorer draws."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from recray.graph.model import ContrastModel, SmoothedContrastSettings, Temperature
from recray.graph.propagation import Graph, bipartite
from recray.graph.sampling import Batch
from recray.models.trainable import FitData

POWERS = 3  # of the adjacency: 0, 1 and 2
SCORER_WIDTH = 8
CUT = 0.2  # an edge whose drawn weight is lower is dropped
BOTTLENECK = 1e-5  # the weight of the information bottleneck
MIN_CHANCE, MIN_VARIANCE = 1e-6, 1e-8  # keep the logarithms finite
Hop = Callable[[Tensor], Tensor]


class GraphAugSettings(SmoothedContrastSettings):
    """GraphAug's settings."""

    temperature: Temperature = 0.9


class GraphAug(ContrastModel):
    """Learns which edges to keep in the contrast's two views."""

    settings: GraphAugSettings
    description = "a graph model that learns which edges to keep in two contrasted views"

    def __init__(self, data: FitData, settings: GraphAugSettings) -> None:
        super().__init__(data, settings)
        self.mix = nn.Parameter(torch.zeros(POWERS, settings.dim))
        # The scorer's first layer is linear, so it runs once for each node and not for each edge.
        self.node_part = nn.Linear(settings.dim, SCORER_WIDTH)
        self.edge_part = nn.Linear(SCORER_WIDTH, 1)
        self.edge_users = self.sampler.users.long()
        self.edge_items = self.sampler.items.long() + self.n_users
        # An edge has two entries in the adjacency. They are numbered from 1, since a sparse matrix drops zeros.
        numbered = data.augmented.astype(np.int64)
        numbered.data[:] = np.arange(1, numbered.nnz + 1)
        adjacency = bipartite(numbered)
        self.indptr, self.sources, self.edge_of = (
            torch.from_numpy(part).long().to(data.device)
            for part in (adjacency.indptr, adjacency.indices, adjacency.data - 1)
        )

    def mix_hop(self, hop: Hop) -> Tensor:
        """The table after 0, 1 and 2 of `hop`, mixed by learnt weights for each dimension."""
        once, weights = hop(self.table), self.mix.softmax(0)
        return weights[0] * self.table + weights[1] * once + weights[2] * hop(once)

    def encode(self, graph: Graph, rows: Tensor) -> Tensor:
        """The mixed hops over `graph`, at the nodes `rows`."""
        self.clean = self.mix_hop(graph.hop)
        return self.clean.index_select(0, rows)

    def weighted_hop(self, weights: Tensor) -> Hop:
        """A hop in which each edge is multiplied by its entry in `weights`."""
        both_ways, scale = weights[self.edge_of], self.graph.scale

        def hop(values: Tensor) -> Tensor:
            sums = functional.embedding_bag(
                self.sources,
                values * scale,
                self.indptr,
                mode="sum",
                per_sample_weights=both_ways,
                include_last_offset=True,
            )
            return scale * sums

        return hop

    def added_loss(self, batch: Batch, anchors: Tensor) -> Tensor:
        """The contrast between two drawn views of the anchors of `batch`, plus the bottleneck on their mean."""
        logits = self._edge_logits()
        first, second = (self._drawn_view(logits).index_select(0, batch.anchors) for _ in range(2))
        divergence = self._divergence((first + second) / 2)
        return self.contrast_by_side(first, second, batch) + BOTTLENECK * divergence

    def _edge_logits(self) -> Tensor:
        nodes = self.node_part(self.clean.detach())
        both_ends = nodes.index_select(0, self.edge_users) + nodes.index_select(0, self.edge_items)
        return self.edge_part(functional.relu(both_ends))[:, 0]

    def _drawn_view(self, logits: Tensor) -> Tensor:
        weights = torch.sigmoid(logits + torch.rand_like(logits).logit(MIN_CHANCE))  # a relaxed Bernoulli draw
        return self.mix_hop(self.weighted_hop(weights * (weights > CUT)))

    def _divergence(self, vectors: Tensor) -> Tensor:
        """Reads a vector's halves as a normal's centre and spread, and gives its mean KL from the standard normal."""
        centre, spread = vectors.tensor_split([self.settings.dim // 2], 1)
        variance = functional.softplus(spread).square() + MIN_VARIANCE
        doubled = centre.square().sum(1) + (variance - variance.log() - 1).sum(1)
        return doubled.sum() / max(len(doubled), 1) / 2
