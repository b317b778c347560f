"""Each fast path beside its plain twin: values and gradients."""

from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from torch.nn import functional

from recray.graph.losses import Shard, bpr, full_softmax, info_nce
from recray.graph.propagation import Graph, bipartite, pick_kernel
from recray.graph.sampling import Sampler
from tests.plain import dense_operator, plain_info_nce, same

CPU = torch.device("cpu")
KERNELS = ["torch", *["dgl"] * (pick_kernel("auto", CPU) == "dgl")]
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
seeds, widths = st.integers(0, 10_000), st.sampled_from([1, 5, 16, 64, 83, 256])


@pytest.fixture(params=["cpu path", "device-neutral path"])
def either_path(request, monkeypatch):
    if request.param != "cpu path":
        monkeypatch.setattr("recray.kernels.row_sums.can_take", lambda values: False)


def random_pairs(seed, users=9, items=14):
    return sparse.csr_array((np.random.default_rng(seed).random((users, items)) < 0.3).astype(np.float32))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.usefixtures("either_path")
@given(seed=seeds, layers=st.integers(0, 4), width=widths)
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


def test_a_graph_that_outgrows_the_cache_takes_torchs_sums(monkeypatch):
    assert [pick_kernel("auto", CPU, n_nodes) for n_nodes in (1000, 10**6)] == [KERNELS[-1], "torch"]
    monkeypatch.setattr("recray.graph.propagation.CACHED_NODES", 0)
    pairs, table, rows = random_pairs(2), torch.randn(23, 8, requires_grad=True), torch.arange(40) % 20
    expected = (table + dense_operator(pairs) @ table) / 2
    same(Graph(bipartite(pairs), CPU, "torch").layer_mean(table, 1, rows), expected[rows], table)


@pytest.mark.parametrize("device", DEVICES)
def test_the_kernel_that_a_device_gets_agrees_with_dense(device):
    pairs, table = random_pairs(1), torch.randn(23, 8, requires_grad=True)
    operator, graph = dense_operator(pairs), Graph(bipartite(pairs), torch.device(device))
    same(graph.layer_mean(table.to(device), 2).cpu(), (table + operator @ (table + operator @ table)) / 3, table)


@given(seed=seeds, size=st.integers(1, 40), block=st.integers(2, 50), workers=st.integers(1, 3), twice=st.booleans())
def test_info_nce_matches_cross_entropy(seed, size, block, workers, twice):
    torch.manual_seed(seed)
    first = torch.randn(size, 6, requires_grad=True)
    second = first if twice else torch.randn(size, 6, requires_grad=True)
    shares = sum(info_nce(first, second, 0.2, block, Shard(rank, workers)) for rank in range(workers))
    same(shares, plain_info_nce(first, second, 0.2, block), first, second)


def test_info_nce_across_tiles():
    first, second = (torch.randn(1700, 4, requires_grad=True) for _ in range(2))
    same(info_nce(first, second, 0.05, 4096), plain_info_nce(first, second, 0.05, 4096), first, second)


@pytest.mark.usefixtures("either_path")
@given(seed=seeds, count=st.integers(1, 90), workers=st.integers(1, 3), l2=st.sampled_from([0, 0.1]), width=widths)
def test_bpr_matches_log_sigmoid(seed, count, workers, l2, width):
    torch.manual_seed(seed)
    encoded, triples = (torch.randn(70, width) / 4).requires_grad_(), torch.randint(70, (3, count), dtype=torch.int32)
    user, liked, other = encoded[triples]
    expected = -functional.logsigmoid((user * liked).sum(1) - (user * other).sum(1)).mean()
    expected = expected + l2 * encoded[triples].square().sum() / count
    losses, passed = zip(*(bpr(encoded, triples, 9, l2, Shard(rank, workers)) for rank in range(workers)), strict=True)
    same(sum(losses) + passed[0].sin(), expected + encoded[:9].sin(), encoded)


@given(seed=seeds, size=st.integers(1, 60), cells=st.sampled_from([1, 200, 2**22]))
def test_an_epoch_holds_each_edge_once_with_unseen_negatives(seed, size, cells):
    torch.manual_seed(seed)
    pairs, seen = random_pairs(seed, 9, 40), []
    with mock.patch("recray.graph.sampling.GROUP_CELLS", cells):
        batches = Sampler(pairs, CPU).epoch(size, Shard(), anchors=True)
    assert all(len(batch) == size for batch in batches[:-1])
    for batch in batches:
        seen += zip(batch.user.tolist(), (batch.liked - 9).tolist(), strict=True)
        assert not pairs.toarray()[batch.user.tolist(), (batch.other - 9).tolist()].any()
        assert sorted(batch.rows.tolist()) == torch.cat([batch.user, batch.liked, batch.other]).unique().tolist()
        assert sorted(batch.anchors.tolist()) == torch.cat([batch.user, batch.liked]).unique().tolist()
        assert (batch.anchors < 9).tolist() == [at < batch.n_anchor_users for at in range(len(batch.anchors))]
    assert sorted(seen) == sorted(zip(*pairs.nonzero(), strict=True))


@given(seed=seeds, rows=st.integers(1, 150), items=st.sampled_from([1, 7, 40_000]))
def test_full_softmax_matches_cross_entropy(seed, rows, items):
    torch.manual_seed(seed)
    states, table = (torch.randn(count, 3, requires_grad=True) for count in (rows, items))
    wanted = torch.randint(items, (rows,))
    same(full_softmax(states, table, wanted) / rows, functional.cross_entropy(states @ table.T, wanted), states, table)
