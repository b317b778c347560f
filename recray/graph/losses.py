"""BPR, InfoNCE and the full softmax. The first two return one worker's share of the mean, so that the shares add up."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from recray.base.parallel import blocks
from recray.kernels.row_pairs import pair_dots, pair_sums

GPU_TILE_CELLS = 2**26
TILE_CELLS = 2**21  # logits held at a time on a CPU, so that they stay in its cache


@dataclass(frozen=True)
class Shard:
    rank: int = 0
    size: int = 1

    def span(self, count: int) -> slice:
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)


WHOLE = Shard()


def bpr(encoded: Tensor, triples: Tensor, n_passed: int, l2: float, shard: Shard = WHOLE) -> tuple[Tensor, Tensor]:
    """`triples` is 3 x batch: the rows of `encoded` for the users, their liked items and their other items.

    The first `n_passed` rows are handed on for another loss, whose gradient then joins this one's in place.
    """
    return _BPR.apply(encoded, triples, n_passed, l2, shard)


class _BPR(torch.autograd.Function):
    """The gradient is a sparse matrix times `encoded`."""

    @staticmethod
    def forward(ctx: Any, encoded: Tensor, triples: Tensor, n_passed: int, l2: float, shard: Shard) -> Any:
        count, encoded = triples.shape[1], encoded.detach()
        mine = triples[:, shard.span(count)]
        user, liked, other = mine
        margins = pair_dots(encoded, user, other) - pair_dots(encoded, user, liked)
        loss, slopes = functional.softplus(margins).sum(), margins.sigmoid()
        cells = [(user, other, slopes), (other, user, slopes), (user, liked, -slopes), (liked, user, -slopes)]
        if l2:
            rows = torch.arange(len(encoded), dtype=triples.dtype, device=encoded.device)
            uses = encoded.new_zeros(len(rows)).index_add_(0, mine.flatten(), encoded.new_ones(mine.numel()))
            loss += l2 * (uses * pair_dots(encoded, rows, rows)).sum()
            cells.append((rows, rows, 2 * l2 * uses))
        ctx.count = count
        ctx.save_for_backward(encoded, *map(torch.cat, zip(*cells, strict=True)))
        return loss / count, encoded[:n_passed]

    @staticmethod
    def backward(ctx: Any, grad: Tensor, passed: Tensor) -> tuple[Tensor | None, ...]:
        encoded, rows, columns, weights = ctx.saved_tensors
        total = pair_sums(encoded, rows, columns, weights * (grad / ctx.count))
        total[: len(passed)] += passed
        return total, None, None, None, None


def info_nce(first: Tensor, second: Tensor, temperature: float, block: int, shard: Shard = WHOLE) -> Tensor:
    """Row i of `first` should pick row i of `second` by cosine, among the rows of its block.

    Of n blocks, block b holds rows b, b + n, and so on. The two may be one tensor.
    """
    return _InfoNCE.apply(first, second, temperature, block, shard)


class _InfoNCE(torch.autograd.Function):
    """Loss and closed-form gradient in one sweep over tiles of logits."""

    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor, temperature: float, block: int, shard: Shard) -> Tensor:
        views = (first,) if first is second else (first, second)
        size, count = len(first), max(-(-len(first) // block), 1)
        depth = -(-size // count)

        def blocked(rows: Tensor) -> Tensor:
            """From views x rows x width to views x blocks x rows x width."""
            return rows.unflatten(1, (depth, count)).transpose(1, 2)

        units, norms = (first.new_empty(len(views), depth * count, width) for width in (first.shape[1], 1))
        units[:, size:], norms[:, size:] = 0, 1  # some blocks are one row short
        for view, norm, unit in zip(views, norms[:, :size], units[:, :size], strict=True):
            torch.div(view, torch.linalg.vector_norm(view, dim=1, keepdim=True, out=norm).clamp_(min=1e-12), out=unit)
        real = (torch.arange(depth * count, device=first.device) < size).to(first.dtype).view(depth, count).T
        units, grads = blocked(units), first.new_zeros(len(views), count, depth, first.shape[1])
        a, b, grad_a, grad_b = units[0], units[-1], grads[0], grads[-1]
        cells = TILE_CELLS if first.is_cpu else GPU_TILE_CELLS
        loss, mine, step = first.new_zeros(()), shard.span(depth), max(cells // max(depth, 1), 256)
        group = max(cells // max(depth, 1) ** 2, 1)
        for some in (slice(start, start + group) for start in range(0, count, group)):
            for low in range(mine.start, mine.stop, step):
                rows = slice(low, min(low + step, mine.stop))
                # Cosines are at most 1 and the temperature has a floor, so the softmax can't overflow.
                # With beta=0 the first argument is ignored: this is a product that is scaled in the same pass.
                shares = torch.baddbmm(loss, a[some, rows], b[some].mT, beta=0, alpha=1 / temperature)
                own = shares.diagonal(low, 1, 2).clone()
                shares.exp_()[:, :, -1].mul_(real[some, -1:])
                totals = shares.sum(2)
                loss += ((totals.log() - own) * real[some, rows]).sum()
                shares.mul_(totals.reciprocal()[:, :, None]).diagonal(low, 1, 2).sub_(1)
                grad_a[some, rows].baddbmm_(shares, b[some])
                grad_b[some].baddbmm_(shares.mT, a[some, rows])
        # Back through the normalisation.
        ctx.grads = grads.addcmul_(units, torch.linalg.vecdot(grads, units)[..., None], value=-1)
        ctx.divisors, ctx.size = blocked(norms) * (temperature * size), size
        return loss / max(size, 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        by_row = ctx.grads.transpose(1, 2)
        found = torch.mul(by_row, (grad / ctx.divisors).transpose(1, 2), out=by_row.new_empty(by_row.shape))
        first, *second = found.flatten(1, 2)[:, : ctx.size]
        return first, second[0] if second else None, None, None, None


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
