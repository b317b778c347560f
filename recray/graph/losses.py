"""BPR and InfoNCE. Each returns one worker's share of the mean, so that the shares add up."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

TILE_CELLS = 2**20  # logits held at a time on a CPU, so that they stay in its cache


@dataclass(frozen=True)
class Shard:
    rank: int = 0
    size: int = 1

    def span(self, count: int) -> slice:
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)


WHOLE = Shard()


def bpr(user: Tensor, liked: Tensor, other: Tensor, shard: Shard = WHOLE) -> Tensor:
    losses = functional.softplus((user * (other - liked)).sum(1))
    return losses[shard.span(len(losses))].sum() / len(losses)


def info_nce(first: Tensor, second: Tensor, temperature: float, block: int, shard: Shard = WHOLE) -> Tensor:
    """Row i of `first` should pick row i of `second` by cosine, among the rows of its block.

    Of n blocks, block b holds rows b, b + n, and so on. Passing one tensor twice saves a third of the work.
    """
    return _InfoNCE.apply(first, None if second is first else second, temperature, block, shard)


class _InfoNCE(torch.autograd.Function):
    """Loss and closed-form gradient in one sweep over tiles of logits."""

    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor | None, temperature: float, block: int, shard: Shard) -> Tensor:
        views = [first] if second is None else [first, second]
        norms = [view.norm(dim=1, keepdim=True).clamp_(min=1e-12) for view in views]
        units = [view / norm for view, norm in zip(views, norms, strict=True)]
        grads = [torch.zeros_like(unit) for unit in units]
        loss, count = first.new_zeros(()), -(-len(first) // block)
        for start in range(count):
            a, b, grad_a, grad_b = (part[start::count] for part in (units[0], units[-1], grads[0], grads[-1]))
            mine, keys = shard.span(len(a)), (b / temperature).T
            whole = second is None and shard.size == 1 and len(a) ** 2 <= TILE_CELLS
            step = max(TILE_CELLS // len(a), 256) if a.is_cpu else len(a)
            for low in range(mine.start, mine.stop, step):
                rows = slice(low, min(low + step, mine.stop))
                shares = a[rows] @ keys
                loss -= shares.diagonal(low).sum()
                # Cosines are at most 1, so the softmax needs no search for its maximum.
                totals = shares.sub_(1 / temperature).exp_().sum(1, keepdim=True)
                loss += (totals.log() + 1 / temperature).sum()
                if whole:  # the matrix is symmetric, so both gradients come from one product
                    inverse = totals.reciprocal()
                    shares.mul_(inverse + inverse.T).diagonal().sub_(2)
                    grad_a.addmm_(shares, a)
                else:
                    shares.div_(totals).diagonal(low).sub_(1)
                    grad_a[rows].addmm_(shares, b)
                    grad_b.addmm_(shares.T, a[rows])
        size = max(len(first), 1)
        for grad, unit, norm in zip(grads, units, norms, strict=True):  # back through the normalisation
            grad.addcmul_(unit, (grad * unit).sum(1, keepdim=True), value=-1).div_(norm * (temperature * size))
        ctx.grads = grads
        return loss / size

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        first, *second = (part * grad for part in ctx.grads)
        return first, (second[0] if second else None), None, None, None
