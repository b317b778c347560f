"""Matrix factorisation with BPR (Rendle et al., 2009)."""

from torch import Tensor

from recray.graph.model import GraphModel
from recray.graph.propagation import Graph


class MF(GraphModel):
    def encode(self, graph: Graph, rows: Tensor) -> Tensor:
        return self.table.index_select(0, rows)
