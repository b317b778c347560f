"""A whole epoch's batches, drawn at once on the device, so that no step waits for the host."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from scipy import sparse
from torch import Tensor

from recray.data.events import row_ids
from recray.graph.losses import Shard

REDRAWS = 20  # bounds the search for a user who has seen nearly everything


@dataclass(frozen=True)
class Batch:
    """Node numbers. `anchors` are the batch's distinct users, then its distinct liked items."""

    user: Tensor
    liked: Tensor
    other: Tensor
    anchors: Tensor
    n_anchor_users: int
    shard: Shard

    @property
    def rows(self) -> Tensor:
        return torch.cat([self.user, self.liked, self.other, self.anchors])

    def anchor_part(self, encoded: Tensor) -> Tensor:
        """Of the encoded `rows`."""
        return encoded[3 * len(self.user) :]


class Sampler:
    def __init__(self, pairs: sparse.csr_array, device: torch.device) -> None:
        self.n_users, self.n_items = pairs.shape
        pairs.sort_indices()
        users, items = (torch.from_numpy(part).to(device).long() for part in (row_ids(pairs), pairs.indices))
        self.keys = users * self.n_items + items  # ascending

    def negatives(self, users: Tensor) -> Tensor:
        """One uniform unseen item for each user."""
        items = torch.randint_like(users, self.n_items)
        pending = torch.arange(len(users), device=users.device)
        for _ in range(REDRAWS):
            keys = users[pending] * self.n_items + items[pending]
            pending = pending[self.keys[torch.searchsorted(self.keys, keys).clamp_(max=len(self.keys) - 1)] == keys]
            if not len(pending):
                break
            items[pending] = torch.randint_like(pending, self.n_items)
        return items

    def epoch(self, size: int, shard: Shard, anchors: bool) -> Iterator[Batch]:
        device = self.keys.device
        users = self.keys // self.n_items
        # Negatives are drawn before the shuffle: searching in order is several times as fast.
        triples = users, self.keys % self.n_items + self.n_users, self.negatives(users) + self.n_users
        order = torch.randperm(len(users), device=device)
        user, liked, other = (part[order] for part in triples)
        count = -(-len(user) // size)
        found, n_users = self._anchors(user, liked, size, count) if anchors else ([user[:0]] * count, [0] * count)
        for parts in zip(user.split(size), liked.split(size), other.split(size), found, n_users, strict=True):
            yield Batch(*parts, shard)

    def _anchors(self, user: Tensor, liked: Tensor, size: int, count: int) -> tuple[list[Tensor], list[int]]:
        """Each batch's distinct nodes, users first, in a random order so that contrast blocks are random too."""
        device, n_nodes = user.device, self.n_users + self.n_items
        present = torch.zeros(count, n_nodes, dtype=torch.bool, device=device) if count <= 256 else None
        place = torch.cat([torch.randperm(self.n_users), torch.randperm(self.n_items) + self.n_users]).to(device)
        base = torch.arange(len(user), device=device) // size * n_nodes
        keys = torch.cat([base + place[user], base + place[liked]])
        keys = keys.unique() if present is None else present.view(-1).index_fill_(0, keys, True).nonzero()[:, 0]
        nodes, batch = place.argsort()[keys % n_nodes], keys // n_nodes
        n_users = torch.bincount(batch[nodes < self.n_users], minlength=count)
        return list(nodes.split(torch.bincount(batch, minlength=count).tolist())), n_users.tolist()
