"""A whole epoch's batches, drawn at once on the device, so that no step waits for the host."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from scipy import sparse
from torch import Tensor

from recray.data.interactions import row_ids
from recray.graph.losses import Shard

REDRAWS = 20  # bounds the search for a user who has seen nearly everything
GROUP_CELLS = 2**22  # batches x nodes, or triples, that are sorted out at a time


@dataclass(frozen=True)
class Batch:
    rows: Tensor  # the distinct nodes: the users, the liked items, then the rest
    triples: Tensor  # 3 x batch: the places in `rows` of the users, their liked items and their other items
    n_anchor_users: int
    n_anchors: int  # the users and liked items, or none if there is no contrast
    shard: Shard

    def __len__(self) -> int:
        return self.triples.shape[1]

    @property
    def anchors(self) -> Tensor:
        return self.rows[: self.n_anchors]

    @property
    def user(self) -> Tensor:
        return self.rows[self.triples[0]]

    @property
    def liked(self) -> Tensor:
        return self.rows[self.triples[1]]

    @property
    def other(self) -> Tensor:
        return self.rows[self.triples[2]]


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

    def epoch(self, size: int, shard: Shard, anchors: bool) -> list[Batch]:
        device, sides = self.keys.device, (self.n_users, self.n_items)
        users = self.keys // self.n_items
        # Negatives are drawn before the shuffle: searching in order is several times as fast.
        triples = users, self.keys % self.n_items + self.n_users, self.negatives(users) + self.n_users
        shuffled = torch.randperm(len(users), device=device)
        # A batch lists its nodes in a random order, so that contrast blocks are random too.
        user_places, item_places = (torch.randperm(n) if anchors else torch.arange(n) for n in sides)
        places = torch.cat([user_places, item_places + self.n_users]).to(device)
        nodes = places.argsort()
        return [
            Batch(nodes[rows], slots, n_users if anchors else 0, n_anchors if anchors else 0, shard)
            for some in shuffled.split(size * max(GROUP_CELLS // max(len(nodes), size), 1))
            for rows, slots, n_users, n_anchors in self._listed(torch.stack([places[p[some]] for p in triples]), size)
        ]

    def _listed(self, triples: Tensor, size: int) -> Iterator[tuple[Tensor, Tensor, int, int]]:
        """For several batches at once: the distinct nodes, the triples' places in them, and the two anchor counts."""
        n_nodes, count = self.n_users + self.n_items, -(-triples.shape[1] // size)
        # Each batch has two rows of flags: its users and liked items, then its remaining items.
        flags = torch.zeros(count * 2 * n_nodes, dtype=torch.bool, device=triples.device)
        cells = triples + torch.arange(triples.shape[1], device=triples.device) // size * (2 * n_nodes)
        flags.index_fill_(0, cells[:2].flatten(), True)
        cells[2] += n_nodes * ~flags[cells[2]]
        flags.index_fill_(0, cells[2], True)
        counts = flags.view(count, -1).cumsum(1, dtype=torch.int32)
        n_users, n_anchors, n_rows = counts[:, [self.n_users - 1, n_nodes - 1, -1]].T.tolist()
        rows, slots = (flags.nonzero()[:, 0] % n_nodes).split(n_rows), (counts.take(cells) - 1).split(size, 1)
        return zip(rows, (part.contiguous() for part in slots), n_users, n_anchors, strict=True)
