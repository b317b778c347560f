from unittest import mock

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from recray.graph.sampling import Sampler
from tests.graph.toy import CPU


@given(seed=st.integers(0, 10_000), size=st.integers(1, 60), cells=st.sampled_from([7, 200, 2**22]))
def test_an_epoch_holds_each_edge_once_with_unseen_negatives(seed, size, cells):
    torch.manual_seed(seed)
    has_edge, seen = np.random.default_rng(seed).random((9, 40)) < 0.3, []
    with mock.patch("recray.graph.sampling.GROUP_CELLS", cells):
        batches = Sampler(sparse.csr_array(has_edge), CPU).epoch(size, anchors=True)
    assert all(len(batch) == size for batch in batches[:-1])
    for batch in batches:
        seen += zip(batch.user.tolist(), (batch.liked - 9).tolist(), strict=True)
        assert not has_edge[batch.user.tolist(), (batch.other - 9).tolist()].any()
        assert sorted(batch.rows.tolist()) == torch.cat([batch.user, batch.liked, batch.other]).unique().tolist()
        assert sorted(batch.anchors.tolist()) == torch.cat([batch.user, batch.liked]).unique().tolist()
        assert (batch.anchors < 9).tolist() == [at < batch.n_anchor_users for at in range(len(batch.anchors))]
    assert sorted(seen) == sorted(zip(*has_edge.nonzero(), strict=True))


def test_a_user_who_has_every_item_does_not_hold_an_epoch_up():
    (batch,) = Sampler(sparse.csr_array(np.ones((1, 3))), CPU).epoch(8, anchors=False)
    assert (sorted(batch.liked.tolist()), batch.n_anchors) == ([1, 2, 3], 0)
