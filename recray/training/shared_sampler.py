"""A sampler whose searching and listing the workers share out."""

from dataclasses import replace

import torch
from torch import Tensor

from recray.graph.sampling import Batch, Draws, Sampler
from recray.training.sharding import Shard

COUNTS = 4  # numbers that describe a batch on its way to the other workers


class SharedSampler(Sampler):
    """Every worker makes the same draws, which are cheap, and ends with the batches that one alone would have.

    Args:
        sampler: The sampler to stand in for.
        shard: This worker.
    """

    def __init__(self, sampler: Sampler, shard: Shard) -> None:
        vars(self).update(vars(sampler))
        self.shard = shard

    def are_edges(self, users: Tensor, items: Tensor) -> Tensor:
        """Each worker looks up a share of the pairs of `users` and `items`."""
        mine = self.shard.span(len(users))
        flags = super().are_edges(users[mine], items[mine])
        return torch.cat(self.shard.gather(flags.byte())).bool()

    def batches(self, draws: Draws, size: int, anchors: bool) -> list[Batch]:
        """Each worker lists a share of the batches, and sends them to the others."""
        mine = self.shard.span(-(-len(draws.order) // size))
        own_draws = replace(draws, order=draws.order[mine.start * size : mine.stop * size])
        own = super().batches(own_draws, size, anchors)
        counts = [[len(batch.rows), len(batch), batch.n_anchor_users, batch.n_anchors] for batch in own]
        all_counts = self.shard.gather(torch.tensor(counts, dtype=torch.int64, device=draws.order.device).flatten())
        # The empty tensors give a worker that has no batch the right types.
        rows = torch.cat([draws.places[:0], *(batch.rows for batch in own)])
        triples = torch.cat([draws.order[:0], *(batch.triples.flatten() for batch in own)])
        del own
        from_each_worker = zip(all_counts, self.shard.gather(rows), self.shard.gather(triples), strict=True)
        return [batch for parts in from_each_worker for batch in _unpacked(*parts)]


def _unpacked(counts: Tensor, rows: Tensor, triples: Tensor) -> list[Batch]:
    batches = []
    for n_rows, n_triples, n_anchor_users, n_anchors in counts.view(len(counts) // COUNTS, COUNTS).tolist():
        batches.append(Batch(rows[:n_rows], triples[: 3 * n_triples].view(3, n_triples), n_anchor_users, n_anchors))
        rows, triples = rows[n_rows:], triples[3 * n_triples :]
    return batches
