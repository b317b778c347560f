"""LightGCN (He et al., 2020): the mean of the propagated layers, with no weights between them."""

from torch import Tensor

from recray.graph.model import GraphModel
from recray.graph.propagation import Graph


class LightGCN(GraphModel):
    def inputs(self) -> Tensor:
        return self.table

    def encode(self, graph: Graph, rows: Tensor) -> Tensor:
        values = self.inputs()
        if self.settings.readout == "mean":
            return graph.layer_mean(values, self.settings.layers, rows)
        for _ in range(self.settings.layers):
            values = graph.hop(values)
        return values.index_select(0, rows)
