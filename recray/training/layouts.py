"""How the workers divide a model that was written for one device. Each way trains what one worker would."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from recray.data.interactions import Queries
from recray.graph.losses import Blocks, bpr, info_nce
from recray.graph.model import BprModel
from recray.graph.rowwise import Rowwise
from recray.models.scorer import Scorer
from recray.models.trainable import Model
from recray.training.sharding import Shard
from recray.training.shared_sampler import SharedSampler


class Layout:
    """One worker, which holds and does everything. The subclasses change the model from outside.

    Args:
        model: A model whose parameters are not on the device yet.
        shard: This worker.

    Attributes:
        name: What a fit's record calls the layout.
        piece: Which share of the table's columns this worker holds.
    """

    name = "one worker"

    def __init__(self, model: Model, shard: Shard) -> None:
        self.model, self.shard = model, shard
        self.piece = Shard()

    def backward(self, batch: Any) -> Tensor:
        """Gives this worker's parameters their whole gradient for `batch`, and returns its part for `mean_loss`."""
        loss = self.model.loss(batch)
        loss.backward()
        return loss.detach()

    def mean_loss(self, losses: list[Tensor]) -> float:
        """An epoch's loss, from the `losses` that `backward` gave. It is the same on every worker."""
        return self.shard.add_up(torch.stack(losses).mean()).item() / self.shard.size

    def for_queries(self, scorer: Scorer, queries: Queries) -> tuple[Scorer, Queries]:
        """What answers `queries` as the whole model would, given this worker's `scorer`; and how to ask it."""
        return scorer, queries

    def whole(self, scorer: Scorer) -> Scorer:
        """The whole model's scorer on the first worker, given each worker's `scorer`."""
        return scorer


class DataParallel(Layout):
    """Each worker holds the whole model and takes a share of each batch's loss. They average the gradients.

    A share counts as many times as there are workers. So a term that every worker computes in full, such as a
    user's own `added_loss`, keeps its weight in the average.
    """

    name = "data-parallel"

    def __init__(self, model: Model, shard: Shard) -> None:
        super().__init__(model, shard)
        if isinstance(model, BprModel):
            model.rowwise = SharedLosses(shard)
            model.sampler = SharedSampler(model.sampler, shard)

    def backward(self, batch: Any) -> Tensor:
        """Works on this worker's share of `batch`, and then exchanges every gradient."""
        size = self.shard.size
        parts = self.model.split(batch, size)
        loss = self.model.loss(batch) if parts is None else self.model.loss(parts[self.shard.rank]) * size
        (loss / size).backward()
        for parameter in self.model.parameters():
            if parameter.grad is not None:
                self.shard.add_up(parameter.grad)
        return loss.detach()


class SharedLosses(Rowwise):
    """The losses of the data-parallel worker `shard`: its share of each, times the number of workers."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard

    def bpr(self, encoded: Tensor, triples: Tensor, n_passed: int, l2: float) -> tuple[Tensor, Tensor]:
        """BPR over a share of the triples."""
        mine = triples[:, self.shard.span(triples.shape[1])]
        mean, passed = bpr(encoded, mine, n_passed, l2)
        return mean * (self.shard.size * mine.shape[1] / triples.shape[1]), passed

    def info_nce(self, first: Tensor, second: Tensor, temperature: float, block_size: int) -> Tensor:
        """InfoNCE in which a share of each block's rows do the picking."""
        grid = Blocks.of_at_most(block_size, len(first))
        return self.shard.size * info_nce(first, second, temperature, grid.count, asked=self.shard.span(grid.depth))
