"""Propagation over a symmetric, degree-normalised graph: on DGL where it has the device, else on torch's CSR."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import platform
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from recray.base.errors import InputError
from recray.kernels import row_sums
from recray.kernels.partial_sum import Rows, Weights, partial_sum

NeighbourSum = Callable[[Tensor], Tensor]
# More nodes outgrow a CPU's cache. torch's sums fetch ahead, and are then up to twice as fast as DGL's.
CACHED_NODES = 100_000


def keep_freed_memory() -> None:
    """Stops glibc from handing each step's large blocks back to the system, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**30)


def _dgl_sum(indptr: Tensor, indices: Tensor) -> NeighbourSum:
    os.environ["DGLBACKEND"] = "pytorch"  # else the import prints, and writes to the home folder
    import dgl

    graph = dgl.graph(("csc", (indptr, indices, indices[:0])), num_nodes=len(indptr) - 1, idtype=torch.int32)
    return lambda values: dgl.ops.copy_u_sum(graph, values)


def _torch_sum(indptr: Tensor, indices: Tensor) -> NeighbourSum:
    if indices.device.type == "cpu":  # the same CSR product, through a kernel that skips the multiplications by one
        return lambda values: functional.embedding_bag(indices, values, indptr, mode="sum", include_last_offset=True)
    with warnings.catch_warnings(action="ignore"):  # torch calls its CSR support beta
        ones = torch.ones(len(indices), device=indices.device)
        matrix = torch.sparse_csr_tensor(indptr, indices, ones, (len(indptr) - 1,) * 2)
    return lambda values: matrix @ values


@functools.cache
def pick_kernel(wanted: str, device: torch.device, n_nodes: int = 0) -> str:
    if wanted == "torch" or (wanted == "auto" and device.type == "cpu" and n_nodes > CACHED_NODES):
        return "torch"
    try:
        if not importlib.util.find_spec("dgl"):
            raise ImportError("it is not installed")
        indptr = torch.tensor([0, 1], dtype=torch.int32, device=device)
        _dgl_sum(indptr, indptr[:1])(torch.ones(1, 1, device=device))
    except Exception as error:  # DGL raises types of its own, from its import and for a device that it lacks
        if wanted == "dgl":
            raise InputError(f"train.kernel=dgl, but DGL can't run on {device.type}: {error}") from None
        return "torch"
    return "dgl"


def bipartite(pairs: sparse.csr_array) -> sparse.csr_array:
    """Users x items as an adjacency over nodes: the users, then the items."""
    return sparse.block_array([[None, pairs], [pairs.T, None]], format="csr")


class Graph:
    """The operator A = D^-1/2 S D^-1/2. The scale sits on the nodes, since plain sums are the fast kernel."""

    def __init__(self, adjacency: sparse.csr_array, device: torch.device, kernel: str = "auto") -> None:
        indptr, indices = (
            torch.from_numpy(a.astype(np.int32)).to(device) for a in (adjacency.indptr, adjacency.indices)
        )
        make = {"dgl": _dgl_sum, "torch": _torch_sum}[pick_kernel(kernel, device, adjacency.shape[0])]
        self._sum, self._csr = make(indptr, indices), (indptr, indices)
        self.scale = indptr.diff().clamp(min=1).float().rsqrt()[:, None]
        self.nodes = torch.arange(len(self.scale), device=device)

    def hop(self, values: Tensor, rows: Tensor | None = None) -> Tensor:
        """A @ values, or its given rows."""
        return _Hop.apply(values, self, self.nodes if rows is None else rows)

    def layer_mean(self, table: Tensor, layers: int, rows: Tensor | None = None) -> Tensor:
        """The given rows of (I + A + ... + A^layers) @ table / (layers + 1)."""
        rows = self.nodes if rows is None else rows
        return _LayerMean.apply(table, self, layers, rows) if layers else table.index_select(0, rows)

    def _weights(self, factor: float = 1) -> Weights:
        return Weights(self.scale * factor, self.scale, torch.zeros_like(self.scale))

    def _whole(self, rows: Rows) -> Tensor:
        if rows.nodes is self.nodes:
            return rows.values
        return rows.values.new_zeros(len(self.nodes), rows.values.shape[1]).index_add_(0, *rows)

    def _layer(
        self, weights: Weights, targets: Tensor, given: Rows, added: Rows | None = None, share: float = 1
    ) -> Tensor:
        """The targets' rows of the weighted adjacency @ given + share * added."""
        if row_sums.can_take(given.values):
            return partial_sum(self._csr, weights, targets, given, added, share)
        values = self._whole(given)
        total = self._sum(values * weights.source).mul_(weights.target).addcmul_(values, weights.own)
        if added:
            total.add_(self._whole(added), alpha=share)
        return total if targets is self.nodes else total.index_select(0, targets)


class _Hop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, graph: Graph, rows: Tensor) -> Tensor:
        ctx.call, values = (graph, rows), values.detach()
        if rows is graph.nodes:
            return graph._sum(values * graph.scale).mul_(graph.scale)
        return graph._layer(graph._weights(), rows, Rows(graph.nodes, values))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        graph, rows = ctx.call
        return graph._layer(graph._weights(), graph.nodes, Rows(rows, grad)), None, None


class _LayerMean(torch.autograd.Function):
    """All the layers as one step. A is symmetric, so the backward pass is Horner's rule, and needs nothing saved."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, graph: Graph, layers: int, rows: Tensor) -> Tensor:
        # A layer is `values` times `scale`. The next product applies the scale, which saves a pass over the table.
        values, scale, share, earlier = table.detach(), torch.ones_like(graph.scale), 1 / (layers + 1), None
        for _ in range(layers - 1):
            earlier = Rows(graph.nodes, torch.addcmul(earlier.values, values, scale) if earlier else values)
            values, scale = graph._sum(values * (scale * graph.scale)), graph.scale
        ctx.call, last_two = (graph, layers, rows), Weights(graph.scale * share, graph.scale * scale, scale * share)
        return graph._layer(last_two, rows, Rows(graph.nodes, values), earlier, share)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        graph, layers, rows = ctx.call
        total = given = Rows(rows, grad)
        for share in [1] * (layers - 1) + [1 / (layers + 1)]:
            total = Rows(graph.nodes, graph._layer(graph._weights(share), graph.nodes, total, given, share))
        return total.values, None, None, None
