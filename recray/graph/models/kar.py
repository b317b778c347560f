"""KAR (Xi et al., 2024), over LightGCN: knowledge texts pass through a gated mixture of experts."""

import torch
from torch import Tensor, nn

from recray.graph.models.lightgcn import LightEncoderSettings
from recray.graph.models.profiled import ProfiledModel, mlp
from recray.graph.propagation import Graph
from recray.models.trainable import FitData

SHARED_EXPERTS, OWN_EXPERTS, EXPERT_WIDTH = 2, 5, 32


class KAR(ProfiledModel):
    """Users and items each have a gate and some experts of their own, and share the other experts."""

    description = "a graph model with LLM-written knowledge added to its vectors"
    needs = ("factors",)

    def __init__(self, data: FitData, settings: LightEncoderSettings) -> None:
        super().__init__(data, settings)
        count = SHARED_EXPERTS + 2 * OWN_EXPERTS  # the shared ones, the users', the items'
        self.experts = nn.ModuleList(mlp(self.text_dim, settings.dim, EXPERT_WIDTH) for _ in range(count))
        self.gates = nn.ModuleList(nn.Linear(self.text_dim, SHARED_EXPERTS + OWN_EXPERTS) for _ in range(2))
        known = self.has_profile[:, 0].nonzero()[:, 0]
        self.sides = known[known < self.n_users], known[known >= self.n_users]

    def knowledge(self) -> Tensor:
        """Nodes x width: the experts' mixed outputs, or zeros for a node with no text."""
        experts, result = list(self.experts), torch.zeros_like(self.table)
        for side, (nodes, gate) in enumerate(zip(self.sides, self.gates, strict=True)):
            first_own = SHARED_EXPERTS + side * OWN_EXPERTS
            consulted = experts[:SHARED_EXPERTS] + experts[first_own : first_own + OWN_EXPERTS]
            text = self.profiles[nodes]
            outputs = torch.stack([expert(text) for expert in consulted], 1)  # nodes x experts x width
            mixed = (gate(text).softmax(1)[:, :, None] * outputs).sum(1)
            result = result.index_add(0, nodes, mixed)
        return result

    def encode(self, graph: Graph, rows: Tensor) -> Tensor:
        """LightGCN's vectors over `graph` plus the knowledge, at the nodes `rows`."""
        return super().encode(graph, rows) + self.knowledge().index_select(0, rows)
