"""RLMRec (Ren et al., 2024): profiles guide training by a contrast. Inference uses no text."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from recray.base.parallel import blocks
from recray.graph.model import ContrastModel, ContrastSettings
from recray.graph.models.lightgcn import LightEncoderSettings
from recray.graph.models.profiled import ProfiledModel, mlp
from recray.graph.sampling import Batch
from recray.models.trainable import FitData
from recray.models.trainable_settings import Dropout

MASK_CELLS = 2**26  # batches x nodes whose masks are drawn ahead


@dataclass(frozen=True)
class GuidedBatch(Batch):
    """A batch that says which of its anchors are contrasted with their profiles.

    Attributes:
        guided: Their places among the anchors.
        masked: Nodes x 1 flags for the inputs that are hidden in this step, if any are.
    """

    guided: Tensor
    masked: Tensor | None = None


def _places_of(flags: list[Tensor]) -> list[Tensor]:
    """Where each of several rows of flags is set. The host waits once for them all, and not once in each step."""
    counts = torch.stack([row.sum() for row in flags]).tolist()
    return [(~row).byte().argsort(stable=True)[:count] for row, count in zip(flags, counts, strict=True)]


class RLMRecConSettings(LightEncoderSettings, ContrastSettings):
    """The settings of RLMRec's contrastive form."""

    cl_weight: NonNegativeFloat = 0.01


class RLMRecCon(ProfiledModel, ContrastModel):
    """Maps profiles to the model's width, and contrasts them with the nodes' vectors."""

    settings: RLMRecConSettings
    description = "a graph model that is trained to agree with LLM-written profiles"

    def __init__(self, data: FitData, settings: RLMRecConSettings) -> None:
        super().__init__(data, settings)
        self.mapping = mlp(self.text_dim, settings.dim)

    def batches(self) -> Iterator[GuidedBatch]:
        """The usual batches, guided at the anchors that have a profile."""
        batches = list(super().batches())
        guided = _places_of([self.has_profile[batch.anchors, 0] for batch in batches])
        for batch, places in zip(batches, guided, strict=True):
            yield GuidedBatch(**vars(batch), guided=places)

    def added_loss(self, batch: Batch, anchors: Tensor) -> Tensor:
        """The contrast between the guided `anchors` of `batch` and their mapped profiles."""
        assert isinstance(batch, GuidedBatch)
        profiles = self.profiles[batch.anchors[batch.guided]]
        return self.contrast(anchors.index_select(0, batch.guided), self.mapping(profiles))


class RLMRecGenSettings(LightEncoderSettings, ContrastSettings):
    """The settings of RLMRec's generative form.

    Attributes:
        dropout: The share of the nodes whose inputs are masked in a step.
    """

    cl_weight: NonNegativeFloat = 0.1
    dropout: Dropout = 0.1


class RLMRecGen(ProfiledModel, ContrastModel):
    """Masks some nodes' inputs, and rebuilds their profiles from their outputs."""

    settings: RLMRecGenSettings
    description = "a graph model that is trained to rebuild LLM-written profiles"

    def __init__(self, data: FitData, settings: RLMRecGenSettings) -> None:
        super().__init__(data, settings)
        self.mapping = mlp(settings.dim, self.text_dim)
        self.mask = nn.Parameter(torch.zeros(settings.dim))
        self.masked: Tensor | None = None

    def batches(self) -> Iterator[GuidedBatch]:
        """The usual batches, each with a mask, and guided at the masked anchors that have a profile."""
        batches, n_nodes = list(super().batches()), len(self.table)
        for part in blocks(len(batches), MASK_CELLS // n_nodes):
            some = batches[part]
            masks = [torch.rand(n_nodes, 1, device=self.data.device) < self.settings.dropout for _ in some]
            flags = [(masked & self.has_profile)[batch.anchors, 0] for batch, masked in zip(some, masks, strict=True)]
            for batch, masked, places in zip(some, masks, _places_of(flags), strict=True):
                yield GuidedBatch(**vars(batch), guided=places, masked=masked)

    def loss(self, batch: Batch) -> Tensor:
        """The usual loss, under the mask of `batch`."""
        assert isinstance(batch, GuidedBatch)
        self.masked = batch.masked
        return super().loss(batch)

    def inputs(self) -> Tensor:
        """The table. In training, one learnt vector stands in for the masked nodes."""
        if not self.training or self.masked is None:
            return self.table
        return torch.where(self.masked, self.mask, self.table)

    def added_loss(self, batch: Batch, anchors: Tensor) -> Tensor:
        """The contrast between what is rebuilt from the guided `anchors` of `batch`, and their profiles."""
        assert isinstance(batch, GuidedBatch)
        rebuilt = self.mapping(anchors.index_select(0, batch.guided))
        return self.contrast(rebuilt, self.profiles[batch.anchors[batch.guided]])
