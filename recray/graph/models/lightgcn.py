"""LightGCN (He et al., 2020): the mean of the propagated layers, with no weights between them."""

from typing import Literal

from pydantic import NonNegativeFloat
from torch import Tensor

from recray.graph.model import BprModel, BprSettings
from recray.graph.propagation import Graph
from recray.models.trainable_settings import Layers


class LightEncoderSettings(BprSettings):
    """The settings of LightGCN's encoder.

    Attributes:
        layers: Hops of propagation.
        readout: A node's vector is the mean of its layers, or the last one.
    """

    layers: Layers = 2
    readout: Literal["mean", "last"] = "mean"


class LightEncoder(BprModel):
    """LightGCN's encoder, which most of the other models build on."""

    settings: LightEncoderSettings

    def inputs(self) -> Tensor:
        """Layer 0."""
        return self.table

    def encode(self, graph: Graph, rows: Tensor) -> Tensor:
        """The readout of the inputs' layers over `graph`, at the nodes `rows`."""
        values = self.inputs()
        if self.settings.readout == "mean":
            return graph.layer_mean(values, self.settings.layers, rows)
        for _ in range(self.settings.layers):
            values = graph.hop(values)
        return values.index_select(0, rows)


class LightGCNSettings(LightEncoderSettings):
    """LightGCN's settings."""

    l2: NonNegativeFloat = 0.003


class LightGCN(LightEncoder):
    """The encoder under BPR alone."""

    settings: LightGCNSettings
    description = "a graph model that averages each user's and item's vector with its neighbours'"
    shards_by_columns = True
