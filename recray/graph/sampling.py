"""A whole epoch's batches, drawn at once on the device, so that no step waits for the host."""

from dataclasses import dataclass

import torch
from scipy import sparse
from torch import Tensor

from recray.base.parallel import blocks
from recray.data.interactions import row_ids

REDRAWS = 20  # bounds the search for a user who has seen nearly everything
GROUP_CELLS = 2**20  # batches x nodes, or edges, that are worked on at a time


@dataclass(frozen=True)
class Batch:
    """One step's triples of a user, an item that they liked and one that they lack.

    Attributes:
        rows: The distinct nodes: the users, the liked items, then the rest.
        triples: 3 x batch: the places in `rows` of the users, their liked items and their other items.
        n_anchor_users: How many of the anchors are users.
        n_anchors: How many of the first `rows` are anchors: the users and liked items, or none without a contrast.
    """

    rows: Tensor
    triples: Tensor
    n_anchor_users: int
    n_anchors: int

    def __len__(self) -> int:
        return self.triples.shape[1]

    @property
    def anchors(self) -> Tensor:
        """The nodes that a contrast is over."""
        return self.rows[: self.n_anchors]

    @property
    def user(self) -> Tensor:
        """Each triple's user, as a node."""
        return self.rows[self.triples[0]]

    @property
    def liked(self) -> Tensor:
        """Each triple's liked item, as a node."""
        return self.rows[self.triples[1]]

    @property
    def other(self) -> Tensor:
        """Each triple's other item, as a node."""
        return self.rows[self.triples[2]]


@dataclass(frozen=True)
class Draws:
    """All that is random in an epoch.

    Attributes:
        negatives: For each edge, an item that its user lacks.
        order: The edges, shuffled.
        places: For each node, its turn when a batch lists its nodes. Users come before items.
    """

    negatives: Tensor
    order: Tensor
    places: Tensor


class Sampler:
    """Draws batches from a graph's edges, with torch's generator.

    Args:
        pairs: Users x items, with an entry for each edge.
        device: Where the batches are made.

    Attributes:
        users: Each edge's user.
        items: Each edge's item, numbered from 0.
    """

    def __init__(self, pairs: sparse.csr_array, device: torch.device) -> None:
        pairs.sort_indices()
        self.n_users, self.n_items = pairs.shape
        self.users = torch.from_numpy(row_ids(pairs)).to(device)
        self.items = torch.from_numpy(pairs.indices).to(device, torch.int32)
        self._keys = self._key(self.users, self.items)  # ascending

    def _key(self, users: Tensor, items: Tensor) -> Tensor:
        return users.long().mul_(self.n_items).add_(items)

    def epoch(self, size: int, anchors: bool) -> list[Batch]:
        """Every edge once, in batches of `size`. They name their anchors if `anchors` is set."""
        device = self.users.device
        # Negatives are drawn before the shuffle: searching in order is several times as fast.
        negatives = self.negatives()
        order = torch.randperm(len(self.users), dtype=torch.int32, device=device)
        # With anchors a batch lists its nodes in a random order, so that the contrast's blocks are random too.
        arrange = torch.randperm if anchors else torch.arange
        user_places, item_places = arrange(self.n_users, device=device), arrange(self.n_items, device=device)
        places = torch.cat([user_places, item_places + self.n_users])
        return self.batches(Draws(negatives, order, places), size, anchors)

    def negatives(self) -> Tensor:
        """For each edge, an item drawn uniformly from those that its user lacks."""
        items = torch.randint_like(self.users, self.n_items)
        pending = self.are_edges(self.users, items).nonzero()[:, 0]
        for _ in range(REDRAWS):
            if not len(pending):
                break
            items[pending] = torch.randint_like(pending, self.n_items, dtype=items.dtype)
            pending = pending[self.are_edges(self.users[pending], items[pending])]
        return items

    def are_edges(self, users: Tensor, items: Tensor) -> Tensor:
        """A flag for each pair of `users` and `items`: whether the graph has it."""
        flags = []
        for part in blocks(len(users), GROUP_CELLS):
            keys = self._key(users[part], items[part])
            nearest = torch.searchsorted(self._keys, keys).clamp_(max=len(self._keys) - 1)
            flags.append(self._keys[nearest] == keys)
        return torch.cat(flags)

    def batches(self, draws: Draws, size: int, anchors: bool) -> list[Batch]:
        """Cuts the order of `draws` into batches of `size`, which name their anchors if `anchors` is set."""
        user_places, item_places = draws.places[: self.n_users], draws.places[self.n_users :]
        nodes = torch.empty_like(draws.places)
        nodes[draws.places] = torch.arange(len(nodes), device=nodes.device)
        group_size = size * max(GROUP_CELLS // max(len(nodes), size), 1)
        found = []
        for start in range(0, len(draws.order), group_size):
            edges = draws.order[start : start + group_size]
            columns = (user_places, self.users), (item_places, self.items), (item_places, draws.negatives)
            triples = torch.stack([places.index_select(0, ends.index_select(0, edges)) for places, ends in columns])
            found += self._list_nodes(triples, nodes, size, anchors)
        return found

    def _list_nodes(self, triples: Tensor, nodes: Tensor, size: int, anchors: bool) -> list[Batch]:
        """Several batches at once, from triples of places. `nodes` holds the node at each place."""
        n_nodes, n_batches = len(nodes), -(-triples.shape[1] // size)
        # Each batch has two rows of flags: one for its users and liked items, and one for its remaining items.
        flags = torch.zeros(n_batches * 2 * n_nodes, dtype=torch.bool, device=triples.device)
        batch_of = torch.arange(triples.shape[1], device=triples.device) // size
        cells = triples.add_(batch_of * (2 * n_nodes))
        flags.index_fill_(0, cells[:2].flatten(), True)
        cells[2] += n_nodes * ~flags[cells[2]]
        flags.index_fill_(0, cells[2], True)
        # Counting the flags up to a node gives its row in the batch.
        counts = flags.view(n_batches, -1).cumsum(1, dtype=torch.int32)
        ends = torch.stack([counts[:, self.n_users - 1], counts[:, n_nodes - 1], counts[:, -1]])
        n_users, n_anchors, n_rows = ends.tolist()
        rows = nodes[flags.nonzero()[:, 0] % n_nodes].split(n_rows)
        slots = (counts.take(cells) - 1).split(size, 1)
        if not anchors:
            n_users = n_anchors = [0] * n_batches
        return [Batch(rows[at], slots[at].contiguous(), n_users[at], n_anchors[at]) for at in range(n_batches)]
