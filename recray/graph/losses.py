"""BPR, InfoNCE and the full softmax. The first two return one worker's share of the mean, so that the shares add up."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from recray.base.parallel import blocks

GPU_TILE_CELLS = 2**26
TILE_CELLS = 2**21  # logits held at a time on a CPU, so that they stay in its cache


@dataclass(frozen=True)
class Shard:
    rank: int = 0
    size: int = 1

    def span(self, count: int) -> slice:
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)


WHOLE = Shard()


def bpr(encoded: Tensor, count: int, l2: float, shard: Shard = WHOLE) -> Tensor:
    """The first rows of `encoded` are `count` users, their liked items and their other items."""
    return _BPR.apply(encoded, count, l2, shard)


class _BPR(torch.autograd.Function):
    """The gradient is written in closed form, into one block."""

    @staticmethod
    def forward(ctx: Any, encoded: Tensor, count: int, l2: float, shard: Shard) -> Tensor:
        mine, ctx.grad = shard.span(count), torch.empty_like(encoded)
        ctx.grad[3 * count if shard.size == 1 else 0 :] = 0
        triples, grads = (part[: 3 * count].unflatten(0, (3, count))[:, mine] for part in (encoded, ctx.grad))
        margins = torch.einsum("bd,bd->b", triples[0], torch.sub(triples[2], triples[1], out=grads[0]))
        slopes = margins.sigmoid()[:, None] / count
        grads[0].mul_(slopes)
        torch.mul(triples[0], -slopes, out=grads[1])
        torch.mul(triples[0], slopes, out=grads[2])
        loss = functional.softplus(margins).sum()
        if l2:
            grads.add_(triples, alpha=2 * l2 / count)
            loss += l2 * torch.dot(triples.flatten(), triples.flatten())
        return loss / count

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        result, ctx.grad = ctx.grad, None
        return result.mul_(grad), None, None, None


def info_nce(first: Tensor, second: Tensor, temperature: float, block: int, shard: Shard = WHOLE) -> Tensor:
    """Row i of `first` should pick row i of `second` by cosine, among the rows of its block.

    Of n blocks, block b holds rows b, b + n, and so on. The two may be one tensor.
    """
    return _InfoNCE.apply(first, second, temperature, block, shard)


class _InfoNCE(torch.autograd.Function):
    """Loss and closed-form gradient in one sweep over tiles of logits."""

    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor, temperature: float, block: int, shard: Shard) -> Tensor:
        size, count = len(first), max(-(-len(first) // block), 1)
        depth = -(-size // count)
        norms = [view.norm(dim=1, keepdim=True).clamp_(min=1e-12) for view in (first, second)]
        units = first.new_empty(2, depth * count, first.shape[1])
        units[:, size:] = 0  # some blocks are one row short
        for view, norm, unit in zip((first, second), norms, units, strict=True):
            torch.div(view, norm, out=unit[:size])
        real = (torch.arange(depth * count, device=first.device) < size).to(first.dtype).view(depth, count).T
        a, b = units.unflatten(1, (depth, count)).transpose(1, 2)  # blocks x rows x width
        grad_a, grad_b = grads = first.new_zeros(2, *a.shape)
        cells = TILE_CELLS if first.is_cpu else GPU_TILE_CELLS
        loss, mine, step = first.new_zeros(()), shard.span(depth), max(cells // max(depth, 1), 256)
        group = max(cells // max(depth, 1) ** 2, 1)
        for some in (slice(start, start + group) for start in range(0, count, group)):
            for low in range(mine.start, mine.stop, step):
                rows = slice(low, min(low + step, mine.stop))
                # Cosines are at most 1, so the softmax needs no search for its maximum.
                shares = torch.bmm(a[some, rows], b[some].mT).sub_(1).div_(temperature)
                own = shares.diagonal(low, 1, 2).clone()
                shares.exp_()[:, :, -1].mul_(real[some, -1:])
                totals = shares.sum(2)
                loss += ((totals.log() - own) * real[some, rows]).sum()
                shares.div_(totals[:, :, None]).diagonal(low, 1, 2).sub_(1)
                grad_a[some, rows].baddbmm_(shares, b[some])
                grad_b[some].baddbmm_(shares.mT, a[some, rows])
        grads, units = grads.transpose(1, 2).flatten(1, 2)[:, :size], units[:, :size]
        # Back through the normalisation.
        ctx.grads = grads.addcmul_(units, (grads * units).sum(2, keepdim=True), value=-1)
        ctx.divisors = torch.stack(norms) * (temperature * size)
        return loss / max(size, 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *(ctx.grads * (grad / ctx.divisors)), None, None, None


def full_softmax(states: Tensor, table: Tensor, wanted: Tensor) -> Tensor:
    """The summed cross-entropy of `states @ table.T`, which is never held whole."""
    return _FullSoftmax.apply(states, table, wanted)


class _FullSoftmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, table: Tensor, wanted: Tensor) -> Tensor:
        loss, grad_states, grad_table = states.new_zeros(()), torch.empty_like(states), torch.zeros_like(table)
        for rows in blocks(len(states), max((TILE_CELLS if table.is_cpu else GPU_TILE_CELLS) // len(table), 64)):
            logits, own = states[rows] @ table.T, wanted[rows, None]
            logits -= logits.amax(1, keepdim=True)
            loss -= logits.gather(1, own).sum()
            totals = logits.exp_().sum(1, keepdim=True)
            loss += totals.log().sum()
            slopes = logits.scatter_add_(1, own, -totals)  # times the totals, which the narrow sides divide by
            grad_states[rows] = slopes @ table / totals
            grad_table.addmm_(slopes.T, states[rows] / totals)
        ctx.grads = grad_states, grad_table
        return loss

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return *(part * grad for part in ctx.grads), None
