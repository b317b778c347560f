"""LLMRec (Wei et al., 2024): LLM-picked triples join BPR, and propagated profiles join the embeddings."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from recray.graph.models.lightgcn import LightEncoderSettings
from recray.graph.models.profiled import ProfiledModel
from recray.graph.propagation import Graph
from recray.graph.sampling import Batch
from recray.models.trainable import FitData

TEXT_WEIGHT = 0.2  # the length of the text's part of a vector
TRIPLE_SHARE = 0.1  # the LLM's triples in a step, as a share of the batch
KEPT_SHARE = 0.3  # of those triples' losses


class LLMRec(ProfiledModel):
    """Its "triples" are rows of a user, an item that the LLM expects them to like, and one that it doesn't."""

    description = "a graph model with LLM-written profiles and LLM-picked examples"
    needs = ("profiles", "triples")

    def __init__(self, data: FitData, settings: LightEncoderSettings) -> None:
        super().__init__(data, settings)
        self.projection = nn.Linear(self.text_dim, settings.dim, bias=False)
        # Projection and propagation are both linear, so the frozen profiles are propagated once.
        self.spread_profiles = self.graph.layer_mean(self.profiles, settings.layers)
        picks: np.ndarray = data.extras["triples"]
        nodes = np.column_stack([picks[:, 0], data.local[picks[:, 1:]] + self.n_users])
        self.triples = torch.from_numpy(nodes).long().to(data.device)

    def encode(self, graph: Graph, rows: Tensor) -> Tensor:
        """LightGCN's vectors over `graph` plus the text's part, at the nodes `rows`."""
        text = functional.normalize(self.projection(self.spread_profiles), eps=1e-6).index_select(0, rows)
        return super().encode(graph, rows) + TEXT_WEIGHT * text

    def added_loss(self, batch: Batch, anchors: Tensor) -> Tensor | float:
        """BPR over a draw of the LLM's triples. Each weighs as much as one of the triples of `batch`."""
        if not len(self.triples):
            return 0.0
        shuffled = torch.randperm(len(self.triples), device=self.data.device)
        drawn = self.triples[shuffled[: int(len(batch) * TRIPLE_SHARE) + 1]]
        user, liked, other = self.encode(self.graph, drawn.T.flatten()).chunk(3)
        losses = functional.softplus((user * (other - liked)).sum(1))
        kept = losses.topk(int(len(losses) * KEPT_SHARE) + 1).values  # the highest, as in the authors' code
        return kept.sum() / len(batch)
