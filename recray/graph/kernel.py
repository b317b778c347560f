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
from recray.graph.partial_sum import partial_sum

NeighbourSum = Callable[[Tensor], Tensor]
CACHED_NODES = 100_000  # more outgrow a CPU's cache; torch's sums fetch ahead, and are then twice as fast as the others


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
        self._sum = make(indptr, indices)
        self.scale = indptr.diff().clamp(min=1).float().rsqrt()[:, None]
        self._square, self._csr = self.scale.square(), (indptr, indices)
        self._partial = device.type == "cpu"
        self.nodes = torch.arange(len(self.scale), device=device)

    def hop(self, values: Tensor, nodes: Tensor | None = None) -> Tensor:
        """A @ values, or its rows for the given distinct nodes."""
        return _Hop.apply(values, self, nodes)

    def distinct(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Nodes that cover the rows, and each row's place among them. A GPU takes all, and so waits for no host."""
        return rows.unique(return_inverse=True) if self._partial else (self.nodes, rows)

    def layer_mean(self, table: Tensor, layers: int, rows: Tensor | None = None) -> Tensor:
        """The given rows of (I + A + ... + A^layers) @ table / (layers + 1)."""
        rows = self.nodes if rows is None else rows
        return _LayerMean.apply(table, self, layers, rows) if layers else table.index_select(0, rows)

    def _hop(self, values: Tensor) -> Tensor:
        return self._sum(values * self.scale).mul_(self.scale)

    def _few(self, nodes: Tensor) -> bool:
        return self._partial and len(nodes) <= max(CACHED_NODES, len(self.nodes) // 2)

    def _sum_into(self, nodes: Tensor, values: Tensor) -> Tensor:
        """The given rows of D^-1/2 S values."""
        if self._few(nodes):
            return partial_sum(*self._csr, nodes, self.nodes, values, self.scale)
        return self._sum(values).index_select(0, nodes).mul_(self.scale[nodes])

    def _sum_from(self, nodes: Tensor, values: Tensor, scale: Tensor) -> Tensor:
        """scale * S x, where x is zero but for `values` at the given rows."""
        if self._few(nodes):
            return partial_sum(*self._csr, self.nodes, nodes, values, scale)
        return self._sum(values.new_zeros(len(scale), values.shape[1]).index_add_(0, nodes, values)).mul_(scale)


class _Hop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, graph: Graph, nodes: Tensor | None) -> Tensor:
        ctx.call, values = (graph, nodes), values.detach()
        return graph._hop(values) if nodes is None else graph._sum_into(nodes, values * graph.scale)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        (graph, nodes), grad = ctx.call, grad.contiguous()
        if nodes is None:
            return graph._hop(grad), None, None
        return graph._sum_from(nodes, grad * graph.scale[nodes], graph.scale), None, None


class _LayerMean(torch.autograd.Function):
    """All the layers as one step, by Horner's rule. A is symmetric, so the backward pass needs nothing saved."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, graph: Graph, layers: int, rows: Tensor) -> Tensor:
        # Finding the distinct rows would make a GPU wait for the host.
        nodes, places = rows.unique(return_inverse=True) if graph._partial else (rows, None)
        ctx.call, table = (graph, layers, nodes, places), table.detach()
        inner = scaled = table * graph.scale
        for _ in range(layers - 1):
            inner = graph._sum(inner)
            torch.addcmul(scaled, inner, graph._square, out=inner)
        picked = graph._sum_into(nodes, inner).add_(table.index_select(0, nodes)).div_(layers + 1)
        return picked if places is None else picked.index_select(0, places)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        graph, layers, nodes, places = ctx.call
        if places is not None:
            grad = grad.new_zeros(len(nodes), grad.shape[1]).index_add_(0, places, grad)
        scaled = grad * (graph.scale[nodes] / (layers + 1))
        scales = [graph._square] * (layers - 1) + [graph.scale]
        total = graph._sum_from(nodes, scaled, scales[0])
        for scale in scales[1:]:
            total = graph._sum(total.index_add_(0, nodes, scaled)).mul_(scale)
        return total.index_add_(0, nodes, grad / (layers + 1)), None, None, None
