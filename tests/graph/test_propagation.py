"""Propagation on each kernel beside dense powers of the adjacency: values and gradients."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from recray.base.errors import InputError
from recray.graph.neighbour_sums import import_dgl, pick_kernel
from recray.graph.propagation import Graph, bipartite
from tests.graph.toy import CPU, DGL_IS_DECLARED, KERNELS
from tests.plain import dense_operator, same

needs_dgl = pytest.mark.skipif(not DGL_IS_DECLARED, reason="DGL has no wheel for this platform")


@pytest.fixture(params=["compiled", "as on a large graph", "torch's operations"])
def each_path(request, monkeypatch):
    if request.param == "as on a large graph":
        monkeypatch.setattr("recray.graph.propagation.LARGE_ENTRIES", 0)
    if request.param == "torch's operations":
        monkeypatch.setattr("recray.graph.propagation.can_take", lambda values: False)


def random_pairs(seed):
    return sparse.csr_array((np.random.default_rng(seed).random((9, 14)) < 0.3).astype(np.float32))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.usefixtures("each_path")
@given(seed=st.integers(0, 10_000), layers=st.integers(0, 4), width=st.sampled_from([1, 5, 32, 64, 115, 256]))
def test_layer_mean_matches_dense_powers(kernel, seed, layers, width):
    torch.manual_seed(seed)
    pairs = random_pairs(seed)
    graph, operator = Graph(bipartite(pairs), CPU, kernel), dense_operator(pairs)
    table, rows = torch.randn(23, width, requires_grad=True), torch.randint(23, (17,))
    expected = torch.stack([operator.matrix_power(power) @ table for power in range(layers + 1)]).mean(0)
    same(graph.layer_mean(table, layers, rows), expected[rows], table)
    same(graph.hop(table), operator @ table, table)
    same(graph.hop(table, rows), operator[rows] @ table, table)
    same(graph.hop(table, rows.unique()), operator[rows.unique()] @ table, table)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_gpu_agrees_with_dense():
    pairs, table = random_pairs(1), torch.randn(23, 8, requires_grad=True)
    operator, graph = dense_operator(pairs), Graph(bipartite(pairs), torch.device("cuda"))
    same(graph.layer_mean(table.cuda(), 2).cpu(), (table + operator @ (table + operator @ table)) / 3, table)


@needs_dgl
def test_dgl_does_the_sums_by_default_until_the_graph_outgrows_the_cache(monkeypatch):
    assert [pick_kernel("auto", CPU, n_nodes) for n_nodes in (1000, 10**6)] == ["dgl", "torch"]
    graph, operations = Graph(bipartite(random_pairs(0)), CPU), import_dgl().ops
    monkeypatch.setattr(operations, "copy_u_sum", lambda graph, values: torch.zeros_like(values))
    assert not graph.hop(torch.ones(23, 2)).any()


def test_dgl_is_refused_for_a_device_that_it_lacks():
    assert pick_kernel("auto", torch.device("meta")) == "torch"
    with pytest.raises(InputError, match="DGL can't run on meta"):
        pick_kernel("dgl", torch.device("meta"))


# Exit handlers run last to first, so this one runs after any that DGL's libraries add.
LOOKS_AT_EXIT = """
import ctypes, os
libc = ctypes.CDLL(None)
command = ctypes.create_string_buffer(b"test -e /proc/%d/fd/0 && echo open || echo closed" % os.getpid())
libc.strdup.restype = ctypes.c_void_p
getattr(libc, "__cxa_atexit")(libc.system, ctypes.c_void_p(libc.strdup(command)), None)
from recray.graph.neighbour_sums import import_dgl
import_dgl()
"""


@needs_dgl
@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_descriptor_0_outlives_dgls_destructors():
    script = [sys.executable, "-c", LOOKS_AT_EXIT]
    assert subprocess.check_output(script, stdin=subprocess.DEVNULL, text=True) == "open\n"
