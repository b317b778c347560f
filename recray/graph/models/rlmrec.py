"""RLMRec (Ren et al., 2024): profiles guide training by a contrast. Inference uses no text."""

import torch
from torch import Tensor, nn

from recray.graph.model import FitData
from recray.graph.models.profiled import ProfiledModel, mlp
from recray.graph.sampling import Batch
from recray.graph.settings import ModelSettings


class RLMRecCon(ProfiledModel):
    """Maps profiles to the model's width."""

    def __init__(self, data: FitData, settings: ModelSettings) -> None:
        super().__init__(data, settings)
        self.mapping = mlp(self.text_dim, settings.dim)

    def added_loss(self, batch: Batch, anchors: Tensor) -> Tensor:
        known = self.has_profile[batch.anchors, 0]
        return self.contrast(anchors[known], self.mapping(self.profiles[batch.anchors[known]]), batch)


class RLMRecGen(ProfiledModel):
    """Masks some nodes' inputs, and rebuilds their profiles from their outputs."""

    def __init__(self, data: FitData, settings: ModelSettings) -> None:
        super().__init__(data, settings)
        self.mapping = mlp(settings.dim, self.text_dim)
        self.mask = nn.Parameter(torch.zeros(settings.dim))

    def inputs(self) -> Tensor:
        if not self.training:
            return self.table
        self.masked = torch.rand(len(self.table), 1, device=self.table.device) < self.settings.dropout
        return torch.where(self.masked, self.mask, self.table)

    def added_loss(self, batch: Batch, anchors: Tensor) -> Tensor:
        known = (self.masked & self.has_profile)[batch.anchors, 0]
        return self.contrast(self.mapping(anchors[known]), self.profiles[batch.anchors[known]], batch)
