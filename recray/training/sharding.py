"""One worker's place among those that share a fit, and what they exchange. One worker needs no process group."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, distributed

T = TypeVar("T")


@dataclass(frozen=True)
class Shard:
    """Worker number `rank` out of `size`. Every worker must make the same exchanges, in the same order."""

    rank: int = 0
    size: int = 1

    @property
    def is_first(self) -> bool:
        """Whether this is the worker that decides for all, and stores the result."""
        return self.rank == 0

    def span(self, count: int) -> slice:
        """This worker's share of `count` things in a row."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def spans(self, count: int) -> list[slice]:
        """Every worker's share of `count` things in a row."""
        return [Shard(rank, self.size).span(count) for rank in range(self.size)]

    def add_up(self, values: Tensor) -> Tensor:
        """Replaces `values` with their sum over the workers, and returns them."""
        if self.size > 1:
            distributed.all_reduce(values)
        return values

    def firsts(self, value: T) -> T:
        """The first worker's small `value`. The others wait here for it."""
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box, src=0)
        return box[0]

    def all_agree(self, flag: bool, device: torch.device) -> bool:
        """Whether `flag` is set on every worker. They all wait here, and exchange it on `device`."""
        if self.size == 1:
            return flag
        return int(self.add_up(torch.tensor(int(flag), device=device))) == self.size

    def gather(self, own: Tensor) -> list[Tensor]:
        """Every worker's one-dimensional `own`. Their lengths may differ."""
        lengths = torch.zeros(self.size, dtype=torch.int64, device=own.device)
        lengths[self.rank] = len(own)
        parts = [own.new_empty(length) for length in self.add_up(lengths).tolist()]
        parts[self.rank] = own.contiguous()
        for rank, part in enumerate(parts):
            if self.size > 1 and len(part):
                distributed.broadcast(part, src=rank)
        return parts

    def exchange(self, sent: Tensor, sent_lengths: list[int], received_lengths: list[int]) -> list[Tensor]:
        """Cuts the one-dimensional `sent` into a part for each worker, and returns the part from each.

        Args:
            sent: What goes to the first worker, then what goes to the second, and so on.
            sent_lengths: The lengths of those parts.
            received_lengths: The length of the part that each worker sends here.
        """
        received = sent.new_empty(sum(received_lengths))
        distributed.all_to_all_single(received, sent, received_lengths, sent_lengths)
        return list(received.split(received_lengths))


WHOLE = Shard()
