"""VoteGCL: an objective over any encoder, contrasting the graph with voted edges and the graph without."""

from functools import cached_property

from torch import Tensor

from recray.graph.model import GraphModel
from recray.graph.models.lightgcn import LightGCN
from recray.graph.models.ngcf import NGCF
from recray.graph.models.xsimgcl import XSimGCL
from recray.graph.propagation import Graph
from recray.graph.sampling import Batch


class VoteContrast(GraphModel):
    @cached_property
    def observed_graph(self) -> Graph:
        data = self.data
        return self.graph if data.augmented.nnz == data.observed.nnz else data.graph(data.observed)

    @property
    def served_graph(self) -> Graph:
        return self.graph if self.settings.served_graph == "augmented" else self.observed_graph

    def added_loss(self, batch: Batch, anchors: Tensor) -> Tensor | float:
        own = super().added_loss(batch, anchors)
        if not self.contrasts:
            return own
        same = self.observed_graph is self.graph
        return own + self.contrast(anchors, anchors if same else self.encode(self.observed_graph, batch.anchors), batch)


class VoteGCL(VoteContrast, LightGCN):
    pass


class VoteNGCF(VoteContrast, NGCF):
    pass


class VoteXSimGCL(VoteContrast, XSimGCL):
    pass
