"""KAR (Xi et al., 2024), over LightGCN: knowledge texts pass through a gated mixture of experts."""

import torch
from torch import Tensor, nn

from recray.graph.model import FitData
from recray.graph.models.profiled import ProfiledModel, mlp
from recray.graph.propagation import Graph
from recray.graph.settings import ModelSettings

SHARED_EXPERTS, OWN_EXPERTS, EXPERT_WIDTH = 2, 5, 32


class KAR(ProfiledModel):
    needs = ("factors",)

    def __init__(self, data: FitData, settings: ModelSettings) -> None:
        super().__init__(data, settings)
        count = SHARED_EXPERTS + 2 * OWN_EXPERTS  # the shared ones, the users', the items'
        self.experts = nn.ModuleList(mlp(self.text_dim, settings.dim, EXPERT_WIDTH) for _ in range(count))
        self.gates = nn.ModuleList(nn.Linear(self.text_dim, SHARED_EXPERTS + OWN_EXPERTS) for _ in range(2))
        known = self.has_profile[:, 0].nonzero()[:, 0]
        self.sides = known[known < self.n_users], known[known >= self.n_users]

    def knowledge(self) -> Tensor:
        experts, result = list(self.experts), torch.zeros_like(self.table)
        for side, (nodes, gate) in enumerate(zip(self.sides, self.gates, strict=True)):
            text, first = self.profiles[nodes], SHARED_EXPERTS + side * OWN_EXPERTS
            outputs = torch.stack([e(text) for e in experts[:SHARED_EXPERTS] + experts[first : first + OWN_EXPERTS]], 1)
            result = result.index_add(0, nodes, (gate(text).softmax(1)[:, :, None] * outputs).sum(1))
        return result

    def encode(self, graph: Graph, rows: Tensor) -> Tensor:
        return super().encode(graph, rows) + self.knowledge().index_select(0, rows)
