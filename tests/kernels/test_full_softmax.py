import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from recray.kernels.full_softmax import full_softmax
from tests.plain import same


@given(seed=st.integers(0, 10_000), rows=st.integers(1, 150), items=st.sampled_from([1, 7, 40_000]))
def test_full_softmax_matches_cross_entropy(seed, rows, items):
    torch.manual_seed(seed)
    states, table = (torch.randn(count, 3, requires_grad=True) for count in (rows, items))
    wanted = torch.randint(items, (rows,))
    same(full_softmax(states, table, wanted) / rows, functional.cross_entropy(states @ table.T, wanted), states, table)
