"""NGCF (Wang et al., 2019): weighted layers with a node-neighbour product, concatenated."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from recray.graph.model import FitData, GraphModel
from recray.graph.propagation import Graph
from recray.graph.settings import ModelSettings


class NGCF(GraphModel):
    def __init__(self, data: FitData, settings: ModelSettings) -> None:
        super().__init__(data, settings)
        # A bias would dwarf the small starting vectors, and normalising would then make all the nodes alike.
        self.plain = nn.ModuleList(nn.Linear(settings.dim, settings.dim, bias=False) for _ in range(settings.layers))
        self.product = nn.ModuleList(nn.Linear(settings.dim, settings.dim, bias=False) for _ in range(settings.layers))
        for weight in self.plain.parameters():  # it starts as a plain neighbour sum, which is already worth something
            nn.init.eye_(weight)

    def encode(self, graph: Graph, rows: Tensor) -> Tensor:
        values: Tensor = self.table
        layers = [values.index_select(0, rows)]
        for plain, product in zip(self.plain, self.product, strict=True):
            last = plain is self.plain[-1]  # only the batch's nodes need it
            own, around = (layers[-1], graph.hop(values, rows)) if last else (values, graph.hop(values))
            values = functional.leaky_relu(plain(around + own) + product(around * own), 0.2)
            if self.training and self.settings.dropout:  # uniform draws are several times as fast as Bernoulli's
                values = values * (torch.rand_like(values) >= self.settings.dropout)
            values = functional.normalize(values)
            layers.append(values if last else values.index_select(0, rows))
        return torch.cat(layers, 1)
