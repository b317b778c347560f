"""Each fast path beside its plain twin: values and gradients."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from torch.nn import functional

from recray.graph.kernel import Graph, bipartite, pick_kernel
from recray.graph.losses import Shard, bpr, full_softmax, info_nce
from recray.graph.sampling import Sampler
from tests.plain import dense_operator, plain_info_nce, same

CPU = torch.device("cpu")
KERNELS = ["torch", *["dgl"] * (pick_kernel("auto", CPU) == "dgl")]
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
seeds = st.integers(0, 10_000)


def random_pairs(seed, users=9, items=14):
    return sparse.csr_array((np.random.default_rng(seed).random((users, items)) < 0.3).astype(np.float32))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("partial", [True, False], ids=["cpu path", "device-neutral path"])
@given(seed=seeds, layers=st.integers(0, 4), width=st.sampled_from([1, 5, 16, 64, 83, 256]))
def test_layer_mean_matches_dense_powers(kernel, partial, seed, layers, width):
    torch.manual_seed(seed)
    pairs = random_pairs(seed)
    graph, operator = Graph(bipartite(pairs), CPU, kernel), dense_operator(pairs)
    graph._partial = partial
    table, rows = torch.randn(23, width, requires_grad=True), torch.randint(23, (17,))
    expected = torch.stack([operator.matrix_power(power) @ table for power in range(layers + 1)]).mean(0)
    same(graph.layer_mean(table, layers, rows), expected[rows], table)
    same(graph.hop(table), operator @ table, table)
    nodes, places = graph.distinct(rows)
    same(graph.hop(table, nodes)[places], operator[rows] @ table, table)


def test_a_graph_that_outgrows_the_cache_takes_torchs_sums(monkeypatch):
    assert [pick_kernel("auto", CPU, n_nodes) for n_nodes in (1000, 10**6)] == [KERNELS[-1], "torch"]
    monkeypatch.setattr("recray.graph.kernel.CACHED_NODES", 0)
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


@given(seed=seeds, count=st.integers(1, 12), workers=st.integers(1, 3), l2=st.sampled_from([0, 0.1]))
def test_bpr_matches_log_sigmoid(seed, count, workers, l2):
    torch.manual_seed(seed)
    encoded = torch.randn(3 * count + 4, 5, requires_grad=True)
    user, liked, other = encoded[: 3 * count].chunk(3)
    expected = -functional.logsigmoid((user * liked).sum(1) - (user * other).sum(1)).mean()
    expected = expected + l2 * encoded[: 3 * count].square().sum() / count
    same(sum(bpr(encoded, count, l2, Shard(rank, workers)) for rank in range(workers)), expected, encoded)


@given(seed=seeds, size=st.integers(1, 60))
def test_an_epoch_holds_each_edge_once_with_unseen_negatives(seed, size):
    torch.manual_seed(seed)
    pairs, seen = random_pairs(seed, 9, 40), []
    for batch in Sampler(pairs, CPU).epoch(size, Shard(), anchors=True):
        seen += zip(batch.user.tolist(), (batch.liked - 9).tolist(), strict=True)
        assert not pairs.toarray()[batch.user.tolist(), (batch.other - 9).tolist()].any()
        assert sorted(batch.anchors.tolist()) == torch.cat([batch.user, batch.liked]).unique().tolist()
        assert (batch.anchors < 9).tolist() == [at < batch.n_anchor_users for at in range(len(batch.anchors))]
    assert sorted(seen) == sorted(zip(*pairs.nonzero(), strict=True))


@given(seed=seeds, rows=st.integers(1, 150), items=st.sampled_from([1, 7, 40_000]))
def test_full_softmax_matches_cross_entropy(seed, rows, items):
    torch.manual_seed(seed)
    states, table = (torch.randn(count, 3, requires_grad=True) for count in (rows, items))
    wanted = torch.randint(items, (rows,))
    same(full_softmax(states, table, wanted) / rows, functional.cross_entropy(states @ table.T, wanted), states, table)
