"""LLMRec (Wei et al., 2024): LLM-picked triples join BPR, and propagated profiles join the embeddings."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from recray.graph.model import FitData
from recray.graph.models.profiled import ProfiledModel
from recray.graph.propagation import Graph
from recray.graph.sampling import Batch
from recray.graph.settings import ModelSettings

TEXT_WEIGHT, TRIPLE_SHARE, KEPT_SHARE = 0.2, 0.1, 0.3


class LLMRec(ProfiledModel):
    needs = ("profiles", "triples")

    def __init__(self, data: FitData, settings: ModelSettings) -> None:
        super().__init__(data, settings)
        self.projection = nn.Linear(self.text_dim, settings.dim, bias=False)
        # Projection and propagation are both linear, so the frozen profiles are propagated once.
        self.spread_profiles = self.graph.layer_mean(self.profiles, settings.layers)
        picks: np.ndarray = data.extras["triples"]  # rows of user, liked item, disliked item
        nodes = np.column_stack([picks[:, 0], data.local[picks[:, 1:]] + self.n_users])
        self.triples = torch.from_numpy(nodes).long().to(data.device)

    def encode(self, graph: Graph, rows: Tensor) -> Tensor:
        text = functional.normalize(self.projection(self.spread_profiles), eps=1e-6).index_select(0, rows)
        return super().encode(graph, rows) + TEXT_WEIGHT * text

    def added_loss(self, batch: Batch, anchors: Tensor) -> Tensor | float:
        drawn = self.triples[torch.randperm(len(self.triples))[: int(len(batch) * TRIPLE_SHARE) + 1]]
        if not len(drawn):
            return 0.0
        user, liked, other = self.encode(self.graph, drawn.T.flatten()).chunk(3)
        losses = functional.softplus((user * (other - liked)).sum(1))
        # As in the authors' code, the highest losses are the ones kept.
        return losses.topk(int(len(losses) * KEPT_SHARE) + 1).values.sum() / len(batch) / batch.shard.size
