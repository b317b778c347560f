"""Matrix factorisation with BPR (Rendle et al., 2009)."""

from pydantic import NonNegativeFloat
from torch import Tensor

from recray.graph.model import BprModel, BprSettings
from recray.graph.propagation import Graph


class MFSettings(BprSettings):
    """Matrix factorisation's settings."""

    l2: NonNegativeFloat = 0.01


class MF(BprModel):
    """A free vector for each user and item."""

    settings: MFSettings
    description = "matrix factorisation, which learns a vector for each user and item"
    shards_by_columns = True

    def encode(self, graph: Graph, rows: Tensor) -> Tensor:
        """The table's `rows`. The graph plays no part."""
        return self.table.index_select(0, rows)
