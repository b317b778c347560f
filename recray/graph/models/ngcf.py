"""NGCF (Wang et al., 2019): weighted layers with a node-neighbour product, concatenated."""

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from recray.graph.model import BprModel, BprSettings
from recray.graph.propagation import Graph
from recray.models.trainable import FitData
from recray.models.trainable_settings import Dropout, Layers, Width

LEAK = 0.2  # the activation's slope below zero


class NGCFSettings(BprSettings):
    """NGCF's settings.

    Attributes:
        layers: Hops of propagation. Each adds `dim` columns to a node's vector.
        dropout: The share of each layer's values that training drops.
    """

    dim: Width = 128
    learning_rate: PositiveFloat = 0.005
    layers: Layers = 2
    dropout: Dropout = 0.1


class NGCF(BprModel):
    """Each layer maps a node plus its neighbours, and a node times its neighbours."""

    settings: NGCFSettings
    description = "a graph model with learnt weights between its layers"

    def __init__(self, data: FitData, settings: NGCFSettings) -> None:
        super().__init__(data, settings)
        # A bias would dwarf the small starting vectors, and normalising would then make all the nodes alike.
        self.plain = nn.ModuleList(nn.Linear(settings.dim, settings.dim, bias=False) for _ in range(settings.layers))
        self.product = nn.ModuleList(nn.Linear(settings.dim, settings.dim, bias=False) for _ in range(settings.layers))
        for weight in self.plain.parameters():  # it starts as a plain neighbour sum, which is already worth something
            nn.init.eye_(weight)

    def encode(self, graph: Graph, rows: Tensor) -> Tensor:
        """The table and each layer over `graph`, side by side, at the nodes `rows`."""
        values: Tensor = self.table
        layers = [values.index_select(0, rows)]
        for plain, product in zip(self.plain, self.product, strict=True):
            is_last = plain is self.plain[-1]  # then only `rows` need it
            own = layers[-1] if is_last else values
            around = graph.hop(values, rows if is_last else None)
            values = functional.leaky_relu(plain(around + own) + product(around * own), LEAK)
            if self.training and self.settings.dropout:  # uniform draws are several times as fast as Bernoulli's
                values = values * (torch.rand_like(values) >= self.settings.dropout)
            values = functional.normalize(values)
            layers.append(values if is_last else values.index_select(0, rows))
        return torch.cat(layers, 1)
