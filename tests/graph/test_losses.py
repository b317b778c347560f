"""Each loss with a closed-form gradient beside autograd's."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from recray.graph.losses import Blocks, bpr, info_nce
from tests.plain import plain_info_nce, same

seeds = st.integers(0, 10_000)


@given(seed=seeds, size=st.integers(1, 40), block=st.integers(2, 50), cut=st.integers(0, 9), twice=st.booleans())
def test_info_nce_matches_cross_entropy_whole_or_in_parts(seed, size, block, cut, twice):
    torch.manual_seed(seed)
    first = torch.randn(size, 6, requires_grad=True)
    second = first if twice else torch.randn(size, 6, requires_grad=True)
    n_blocks, expected = Blocks.of_at_most(block, size).count, plain_info_nce(first, second, 0.2, block)
    same(info_nce(first, second, 0.2, n_blocks), expected, first, second)
    parts = [info_nce(first, second, 0.2, n_blocks, asked) for asked in (slice(cut), slice(cut, None))]
    same(sum(parts), expected, first, second)


def test_info_nce_across_tiles():
    first, second = (torch.randn(1700, 4, requires_grad=True) for _ in range(2))
    same(info_nce(first, second, 0.05, n_blocks=1), plain_info_nce(first, second, 0.05), first, second)


@pytest.fixture(params=["compiled", "torch's operations"])
def either_path(request, monkeypatch):
    if request.param != "compiled":
        monkeypatch.setattr("recray.kernels.row_pairs.can_take", lambda values: False)


@pytest.mark.usefixtures("either_path")
@given(seed=seeds, count=st.integers(1, 90), l2=st.sampled_from([0, 0.1]), width=st.sampled_from([1, 5, 32, 115, 256]))
def test_bpr_matches_log_sigmoid(seed, count, l2, width):
    torch.manual_seed(seed)
    encoded, triples = (torch.randn(70, width) / 4).requires_grad_(), torch.randint(70, (3, count), dtype=torch.int32)
    user, liked, other = encoded[triples]
    expected = -functional.logsigmoid((user * liked).sum(1) - (user * other).sum(1)).mean()
    expected = expected + l2 * encoded[triples].square().sum() / count
    loss, passed = bpr(encoded, triples, 9, l2)
    same(loss + passed.sin(), expected + encoded[:9].sin(), encoded)
