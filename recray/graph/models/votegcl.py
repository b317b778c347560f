"""VoteGCL: an objective over any encoder, contrasting the graph with voted edges and the graph without."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

from torch import Tensor

from recray.graph.model import ContrastModel, SmoothedContrastSettings, Temperature
from recray.graph.models.lightgcn import LightGCN, LightGCNSettings
from recray.graph.models.ngcf import NGCF, NGCFSettings
from recray.graph.models.xsimgcl import XSimGCL, XSimGCLSettings
from recray.graph.propagation import Graph
from recray.graph.sampling import Batch
from recray.models.trainable import Model


class VoteSettings(SmoothedContrastSettings):
    """VoteGCL's settings, to which the backbone adds its own.

    Attributes:
        backbone: The encoder.
        served_graph: Whether the served vectors are propagated over the voted edges too.
    """

    backbone: Literal["lightgcn", "ngcf", "xsimgcl"] = "lightgcn"
    served_graph: Literal["augmented", "observed"] = "augmented"


class VoteGCL(ContrastModel):
    """The objective. The classes below join it to an encoder."""

    settings: VoteSettings
    description = "a graph model that contrasts the log with and without the added edges"
    uses_added_edges = True

    @classmethod
    def variant(cls, given: Mapping[str, Any]) -> type[Model]:
        """The objective over the `given` backbone. A subclass has its own encoder, and stands for itself."""
        return BACKBONES.get(str(given.get("backbone")), VoteLightGCN) if cls is VoteGCL else cls

    @cached_property
    def observed_graph(self) -> Graph:
        """The graph without the voted edges."""
        has_new_edges = self.data.augmented.nnz > self.data.observed.nnz
        return self.graph_of(self.data.observed) if has_new_edges else self.graph

    @property
    def served_graph(self) -> Graph:
        """The graph that the setting names."""
        return self.graph if self.settings.served_graph == "augmented" else self.observed_graph

    def added_loss(self, batch: Batch, anchors: Tensor) -> Tensor | float:
        """The backbone's own, plus the contrast between `anchors` and the same nodes over the observed graph."""
        backbones_loss = super().added_loss(batch, anchors)
        if not self.contrasts:
            return backbones_loss
        views_are_equal = self.observed_graph is self.graph
        observed = anchors if views_are_equal else self.encode(self.observed_graph, batch.anchors)
        return backbones_loss + self.contrast(anchors, observed)


class VoteLightGCNSettings(LightGCNSettings, VoteSettings):
    """LightGCN's settings and VoteGCL's."""


class VoteLightGCN(VoteGCL, LightGCN):
    """VoteGCL over LightGCN, as in the paper."""

    settings: VoteLightGCNSettings
    shards_by_columns = True


class VoteNGCFSettings(NGCFSettings, VoteSettings):
    """NGCF's settings and VoteGCL's."""


class VoteNGCF(VoteGCL, NGCF):
    """VoteGCL over NGCF."""

    settings: VoteNGCFSettings


class VoteXSimGCLSettings(XSimGCLSettings, VoteSettings):
    """XSimGCL's settings and VoteGCL's, whose temperature serves both contrasts."""

    temperature: Temperature = 0.2


class VoteXSimGCL(VoteGCL, XSimGCL):
    """VoteGCL over XSimGCL."""

    settings: VoteXSimGCLSettings
    shards_by_columns = True


BACKBONES: dict[str, type[Model]] = {"lightgcn": VoteLightGCN, "ngcf": VoteNGCF, "xsimgcl": VoteXSimGCL}
