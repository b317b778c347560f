"""The kernels that sum each node's neighbours: DGL's where it has the device, else torch's."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import struct
import sys
import warnings
from collections.abc import Callable, Iterator
from types import ModuleType

import torch
from torch import Tensor
from torch.nn import functional

from recray.base.errors import InputError

NeighbourSum = Callable[[Tensor], Tensor]
# More nodes outgrow a CPU's cache. torch's sums fetch ahead, and are then up to twice as fast as DGL's.
CACHED_NODES = 100_000


@contextlib.contextmanager
def _libxsmm_locked_out() -> Iterator[None]:
    """Keeps the libxsmm inside DGL from closing descriptor 0 when the process exits.

    As it loads, libxsmm locks a file to learn whether it is the user's only instance. If so, it keeps the call's
    result, 0, in place of the descriptor, and closes that at exit. Ray's gRPC threads are still running then, and
    abort if they get 0 for a socket. While this lock is held, libxsmm's fails, and it closes nothing.
    """
    with contextlib.ExitStack() as held:
        if sys.platform == "linux":
            import fcntl

            with contextlib.suppress(OSError):  # then libxsmm can't open or lock the file either
                flags = os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
                descriptor = os.open(f"/tmp/.libxsmm.{os.getuid()}", flags, 0o600)
                held.callback(os.close, descriptor)
                # Unlike an ordinary lock, this kind also excludes the process that holds it.
                whole_file = struct.pack("hhqqi4x", fcntl.F_RDLCK, os.SEEK_SET, 0, 0, 0)
                fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, whole_file)
        yield


@functools.cache
def import_dgl() -> ModuleType:
    """DGL, imported so that it prints nothing, writes no settings and leaves descriptor 0 alone."""
    os.environ["DGLBACKEND"] = "pytorch"
    with _libxsmm_locked_out():
        return importlib.import_module("dgl")


def _dgl_sum(indptr: Tensor, indices: Tensor) -> NeighbourSum:
    dgl, no_edge_ids = import_dgl(), indices[:0]
    graph = dgl.graph(("csc", (indptr, indices, no_edge_ids)), num_nodes=len(indptr) - 1, idtype=torch.int32)
    return lambda values: dgl.ops.copy_u_sum(graph, values)


def _torch_sum(indptr: Tensor, indices: Tensor) -> NeighbourSum:
    if indices.is_cpu:  # the same CSR product, through a kernel that skips the multiplications by one
        return lambda values: functional.embedding_bag(indices, values, indptr, mode="sum", include_last_offset=True)
    n_nodes, ones = len(indptr) - 1, torch.ones(len(indices), device=indices.device)
    with warnings.catch_warnings(action="ignore"):  # torch calls its CSR support beta
        matrix = torch.sparse_csr_tensor(indptr, indices, ones, (n_nodes, n_nodes))
    return lambda values: matrix @ values


@functools.cache
def pick_kernel(wanted: str, device: torch.device, n_nodes: int = 0) -> str:
    """The kernel, "dgl" or "torch", that `wanted` means for a graph of `n_nodes` on `device`.

    Raises:
        InputError: DGL is wanted, but is missing or lacks the device.
    """
    outgrows_the_cache = device.type == "cpu" and n_nodes > CACHED_NODES
    if wanted == "torch" or (wanted == "auto" and outgrows_the_cache):
        return "torch"
    try:
        one_loop = torch.tensor([0, 1], dtype=torch.int32, device=device)
        _dgl_sum(one_loop, one_loop[:1])(torch.ones(1, 1, device=device))
    except Exception as error:  # DGL raises types of its own, from its import and for a device that it lacks
        if wanted == "dgl":
            raise InputError(f"train.kernel=dgl, but DGL can't run on {device.type}: {error}") from None
        return "torch"
    return "dgl"


def neighbour_sum(indptr: Tensor, indices: Tensor, kernel: str) -> NeighbourSum:
    """A function that multiplies nodes x width by an adjacency of ones, with no gradient.

    Args:
        indptr: Where each node's neighbours start in `indices`, as int32.
        indices: The neighbours, as int32.
        kernel: "auto", "dgl" or "torch".
    """
    picked = pick_kernel(kernel, indptr.device, len(indptr) - 1)
    return _dgl_sum(indptr, indices) if picked == "dgl" else _torch_sum(indptr, indices)
