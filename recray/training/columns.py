"""Sharding by columns: each worker holds every node, and a share of the columns of its vector.

Propagation and Adam treat each column alone, so they need no exchange, and their time and memory divide by the
workers. BPR adds up one number for each triple. A contrast brings each worker the whole rows of its blocks.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn

from recray.data.interactions import Queries
from recray.graph.losses import Blocks, bpr, info_nce
from recray.graph.model import BprModel
from recray.graph.rowwise import Rowwise
from recray.models.scorer import Embeddings, Scorer
from recray.training.layouts import Layout
from recray.training.sharding import Shard
from recray.training.shared_sampler import SharedSampler


def _length(span: slice) -> int:
    return span.stop - span.start


class ByColumns(Layout):
    """Cuts the table of a model that `shards_by_columns`, and replaces the operations that read whole rows."""

    name = "by columns"

    def __init__(self, model: BprModel, shard: Shard) -> None:
        super().__init__(model, shard)
        self.piece = shard
        model.table = nn.Parameter(model.table.detach()[:, shard.span(model.settings.dim)].contiguous())
        model.rowwise = ShardedRows(shard, model.settings.dim)
        model.sampler = SharedSampler(model.sampler, shard)

    def for_queries(self, scorer: Scorer, queries: Queries) -> tuple[Scorer, Queries]:
        """Joins the columns of every item, but of only the users of `queries`, who are numbered afresh."""
        assert isinstance(scorer, Embeddings)
        items, users = self._joined(scorer.item_vectors), self._joined(scorer.user_vectors[queries.users])
        return replace(scorer, item_vectors=items, user_vectors=users), replace(queries, users=np.arange(len(queries)))

    def whole(self, scorer: Scorer) -> Scorer:
        """Joins the columns on the first worker. The others keep their own."""
        assert isinstance(scorer, Embeddings)
        keep = self.shard.is_first
        items, users = self._joined(scorer.item_vectors, keep), self._joined(scorer.user_vectors, keep)
        return replace(scorer, item_vectors=items, user_vectors=users)

    def _joined(self, own: np.ndarray, keep: bool = True) -> np.ndarray:
        """Every worker's columns on the host. They pass through the device one worker's at a time."""
        dim, device = self.model.settings.dim, self.model.data.device
        whole = np.empty((len(own), dim), np.float32) if keep else own
        for rank, columns in enumerate(self.shard.spans(dim)):
            if rank == self.shard.rank:
                part = torch.from_numpy(own).to(device)
            else:
                part = torch.empty(len(own), _length(columns), device=device)
            distributed.broadcast(part, src=rank)
            if keep:
                whole[:, columns] = part.cpu().numpy()
        return whole


class ShardedRows(Rowwise):
    """The operations on whole rows, for the worker `shard` that holds its span of `dim` columns."""

    def __init__(self, shard: Shard, dim: int) -> None:
        self.shard, self.dim = shard, dim

    def bpr(self, encoded: Tensor, triples: Tensor, n_passed: int, l2: float) -> tuple[Tensor, Tensor]:
        """The whole loss. The workers add up their parts of each inner product."""
        return bpr(encoded, triples, n_passed, l2, complete=self.shard.add_up)

    def info_nce(self, first: Tensor, second: Tensor, temperature: float, block_size: int) -> Tensor:
        """This worker's share of the loss, whose gradient reaches every worker's columns.

        Its value, which is only reported, is multiplied by the number of workers, since their reports are averaged.
        """
        shard, grid = self.shard, Blocks.of_at_most(block_size, len(first))
        if not grid.n_rows:
            return first.sum()
        if grid.count >= shard.size:
            route, asked = _Route(shard, grid, shard.spans(grid.count), shard.spans(self.dim)), slice(None)
        else:  # too few blocks to deal out, so each worker gets them all and a share of their rows do the picking
            every_block = [slice(0, grid.count)] * shard.size
            route, asked = _Route(shard, grid, every_block, shard.spans(self.dim)), shard.span(grid.depth)
        whole_first = _WholeRows.apply(first, route)
        whole_second = whole_first if second is first else _WholeRows.apply(second, route)
        mean = info_nce(whole_first, whole_second, temperature, _length(route.blocks[shard.rank]), asked)
        share = mean * (len(whole_first) / grid.n_rows)
        return share + share.detach() * (shard.size - 1)

    def mean_square_length(self, vectors: Tensor) -> Tensor:
        """The sum of the workers' parts."""
        return self.shard.add_up(super().mean_square_length(vectors))

    def random_directions(self, count: int, dim: int, device: torch.device) -> Tensor:
        """This worker's columns of the vectors that every worker draws."""
        return super().random_directions(count, dim, device)[:, self.shard.span(dim)]


@dataclass(frozen=True)
class _Route:
    """Which blocks of a contrast's rows go to each worker, and which columns each worker holds.

    Rows are dealt out to blocks in turn, so the rows form a grid of depth x blocks, whose last line may be short.
    A span of that grid's blocks is such a grid again.
    """

    shard: Shard
    grid: Blocks
    blocks: list[slice]
    columns: list[slice]

    def rows_of(self, values: Tensor, rank: int) -> tuple[Tensor, Tensor]:
        """Views of the rows of `values` that go to a worker: those in full lines, and those in the short one."""
        full_lines = self.grid.n_rows // self.grid.count
        full, short = values.tensor_split([full_lines * self.grid.count])
        return full.unflatten(0, (full_lines, self.grid.count))[:, self.blocks[rank]], short[self.blocks[rank]]

    def n_rows(self, rank: int) -> int:
        """How many rows go to a worker."""
        full_lines, left_over = divmod(self.grid.n_rows, self.grid.count)
        return full_lines * _length(self.blocks[rank]) + len(range(left_over)[self.blocks[rank]])

    def outward_lengths(self) -> list[int]:
        """How many numbers of this worker's columns go to each worker."""
        return [self.n_rows(rank) * _length(self.columns[self.shard.rank]) for rank in range(self.shard.size)]

    def inward_lengths(self) -> list[int]:
        """How many numbers of this worker's blocks come from each worker."""
        return [self.n_rows(self.shard.rank) * _length(columns) for columns in self.columns]


def _shaped_like(flat: Tensor, full: Tensor, short: Tensor) -> tuple[Tensor, Tensor]:
    return flat[: full.numel()].view(full.shape), flat[full.numel() :].view(short.shape)


class _WholeRows(torch.autograd.Function):
    """From some columns of every row to every column of some rows. The gradient takes the same way back."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, route: _Route) -> Tensor:
        ctx.route, ctx.shape = route, values.shape
        outward = route.outward_lengths()
        sent = values.new_empty(sum(outward))
        for rank, part in enumerate(sent.split(outward)):
            rows = route.rows_of(values, rank)
            for place, source in zip(_shaped_like(part, *rows), rows, strict=True):
                place.copy_(source)
        received = route.shard.exchange(sent, outward, route.inward_lengths())
        return torch.cat([part.view(route.n_rows(route.shard.rank), -1) for part in received], dim=1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        route = ctx.route
        inward = route.inward_lengths()
        sent = grad.new_empty(sum(inward))
        for columns, part in zip(route.columns, sent.split(inward), strict=True):
            part.view(len(grad), -1).copy_(grad[:, columns])
        total = grad.new_zeros(ctx.shape)
        for rank, part in enumerate(route.shard.exchange(sent, inward, route.outward_lengths())):
            rows = route.rows_of(total, rank)
            for place, source in zip(rows, _shaped_like(part, *rows), strict=True):
                place.add_(source)
        return total, None
