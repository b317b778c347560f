"""Propagation over a symmetric, degree-normalised graph."""

from __future__ import annotations

from typing import Any

import torch
from scipy import sparse
from torch import Tensor

from recray.graph.neighbour_sums import neighbour_sum
from recray.kernels.partial_sum import Rows, Weights, partial_sum
from recray.kernels.row_sums import can_take

# Where plain sums over the whole graph overtake `partial_sum`, if they have few nodes to spare.
LARGE_ENTRIES, NARROW = 2**20, 128


def bipartite(pairs: sparse.csr_array) -> sparse.csr_array:
    """`pairs`, which is users x items, as an adjacency over nodes: the users, then the items."""
    n_users, n_items = pairs.shape
    # With CSR blocks alone, scipy joins the arrays and neither sorts nor copies them into coordinates.
    no_user_links, no_item_links = (sparse.csr_array((n, n), dtype=pairs.dtype) for n in (n_users, n_items))
    return sparse.block_array([[no_user_links, pairs], [pairs.T.tocsr(), no_item_links]], format="csr")


class Graph:
    """The operator A = D^-1/2 S D^-1/2. The scale sits on the nodes, since plain sums are the fast kernel.

    Args:
        adjacency: S, which must be symmetric. Only where its entries are counts, and not their values.
        device: Where it multiplies.
        kernel: "auto", "dgl" or "torch".

    Attributes:
        nodes: Every node's number.
        scale: D^-1/2, as a column.
    """

    def __init__(self, adjacency: sparse.csr_array, device: torch.device, kernel: str = "auto") -> None:
        indptr = torch.from_numpy(adjacency.indptr).to(device, torch.int32)
        indices = torch.from_numpy(adjacency.indices).to(device, torch.int32)
        self._sum = neighbour_sum(indptr, indices, kernel)
        self._csr = indptr, indices
        self.scale = indptr.diff().clamp(min=1).float().rsqrt()[:, None]
        self.nodes = torch.arange(len(self.scale), device=device)

    def hop(self, values: Tensor, rows: Tensor | None = None) -> Tensor:
        """A @ `values`, which is nodes x width. With `rows`, only those of the result."""
        return _Hop.apply(values, self, self.nodes if rows is None else rows)

    def layer_mean(self, table: Tensor, layers: int, rows: Tensor | None = None) -> Tensor:
        """(I + A + ... + A^`layers`) @ `table` / (`layers` + 1). With `rows`, only those of the result."""
        rows = self.nodes if rows is None else rows
        return _LayerMean.apply(table, self, layers, rows) if layers else table.index_select(0, rows)

    def _weights(self, factor: float = 1) -> Weights:
        """A times `factor`."""
        return Weights(target=self.scale * factor, source=self.scale)

    def _layer(
        self, weights: Weights, targets: Tensor, given: Rows, added: Rows | None = None, share: float = 1
    ) -> Tensor:
        """The targets' rows of the weighted adjacency @ given + share * added."""
        if can_take(given.values) and self._listing_pays(targets, given):
            return partial_sum(self._csr, weights, targets, given, added, share)
        if given.nodes is self.nodes:
            scaled = given.values * weights.source
        else:
            scaled = given.values.new_zeros(len(self.nodes), given.values.shape[1])
            self._add(scaled, given).mul_(weights.source)
        total = self._sum(scaled).mul_(weights.target)
        del scaled
        if weights.own is not None:
            assert given.nodes is self.nodes
            total.addcmul_(given.values, weights.own)
        if added:
            self._add(total, added, share)
        return total if targets is self.nodes else total.index_select(0, targets)

    def _listing_pays(self, targets: Tensor, given: Rows) -> bool:
        """Whether to list the edges between `targets` and `given` first, which costs the same at any width."""
        most_nodes_take_part = min(len(targets), len(given.nodes)) > len(self.nodes) / 2
        is_large_and_narrow = len(self._csr[1]) > LARGE_ENTRIES and given.values.shape[1] <= NARROW
        return not (most_nodes_take_part and is_large_and_narrow)

    def _add(self, table: Tensor, rows: Rows, share: float = 1) -> Tensor:
        if rows.nodes is self.nodes:
            return table.add_(rows.values, alpha=share)
        # With `alpha`, index_add_ takes seven times as long on a CPU.
        return table.index_add_(0, rows.nodes, rows.values if share == 1 else rows.values * share)


class _Hop(torch.autograd.Function):
    """A is symmetric, so the backward pass is another hop."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, graph: Graph, rows: Tensor) -> Tensor:
        ctx.graph, ctx.rows = graph, rows
        values = values.detach()
        if rows is graph.nodes:
            return graph._sum(values * graph.scale).mul_(graph.scale)
        return graph._layer(graph._weights(), rows, Rows(graph.nodes, values))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        graph = ctx.graph
        return graph._layer(graph._weights(), graph.nodes, Rows(ctx.rows, grad)), None, None


class _LayerMean(torch.autograd.Function):
    """All the layers as one step. A is symmetric, so the backward pass is Horner's rule, and needs nothing saved."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, graph: Graph, layers: int, rows: Tensor) -> Tensor:
        ctx.graph, ctx.layers, ctx.rows = graph, layers, rows
        # A layer is `values` times `scale`. The next product applies the scale, which saves a pass over the table.
        values, scale = table.detach(), torch.ones_like(graph.scale)
        earlier = None  # the sum of the layers before that one
        for _ in range(layers - 1):
            earlier = Rows(graph.nodes, torch.addcmul(earlier.values, values, scale) if earlier else values)
            values, scale = graph._sum(values * (scale * graph.scale)), graph.scale
        share = 1 / (layers + 1)
        last_two_layers = Weights(target=graph.scale * share, source=graph.scale * scale, own=scale * share)
        return graph._layer(last_two_layers, rows, Rows(graph.nodes, values), earlier, share)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        graph, layers = ctx.graph, ctx.layers
        total = given = Rows(ctx.rows, grad)
        for layer in range(1, layers + 1):
            share = 1 / (layers + 1) if layer == layers else 1
            total = Rows(graph.nodes, graph._layer(graph._weights(share), graph.nodes, total, given, share))
        return total.values, None, None, None
