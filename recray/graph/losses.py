"""BPR and InfoNCE, each with its gradient in closed form."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from recray.base.parallel import blocks
from recray.kernels.full_softmax import tile_cells
from recray.kernels.row_pairs import pair_dots, pair_sums

MIN_TILE_ROWS = 256
MIN_NORM = 1e-12
Complete = Callable[[Tensor], Tensor]


def bpr(
    encoded: Tensor, triples: Tensor, n_passed: int, l2: float, complete: Complete = lambda sums: sums
) -> tuple[Tensor, Tensor]:
    """The mean of -log sigmoid(user . liked - user . other), plus `l2` times the three vectors' squared lengths.

    Args:
        encoded: Nodes x width.
        triples: 3 x batch: the rows of `encoded` for the users, their liked items and their other items.
        n_passed: How many of the first rows of `encoded` another loss will read.
        l2: The weight of the penalty.
        complete: Turns sums over the columns of `encoded` into sums over whole vectors, if it holds only some.

    Returns:
        The loss, and the first `n_passed` rows. A gradient that reaches those joins this loss's in place, which
        saves a table of zeros.
    """
    return _BPR.apply(encoded, triples, n_passed, l2, complete)


class _BPR(torch.autograd.Function):
    """The gradient is a sparse matrix times `encoded`, so the forward pass saves that matrix's cells."""

    @staticmethod
    def forward(ctx: Any, encoded: Tensor, triples: Tensor, n_passed: int, l2: float, complete: Complete) -> Any:
        encoded = encoded.detach()
        user, liked, other = triples
        margins = complete(pair_dots(encoded, user, other) - pair_dots(encoded, user, liked))
        loss, slopes = functional.softplus(margins).sum(), margins.sigmoid()
        cells = [(user, other, slopes), (other, user, slopes), (user, liked, -slopes), (liked, user, -slopes)]
        if l2:
            rows = torch.arange(len(encoded), dtype=triples.dtype, device=encoded.device)
            uses = encoded.new_zeros(len(rows)).index_add_(0, triples.flatten(), encoded.new_ones(triples.numel()))
            loss += l2 * complete((uses * pair_dots(encoded, rows, rows)).sum())
            cells.append((rows, rows, 2 * l2 * uses))
        ctx.count = max(triples.shape[1], 1)
        cell_rows, cell_columns, cell_weights = map(torch.cat, zip(*cells, strict=True))
        ctx.save_for_backward(encoded, cell_rows, cell_columns, cell_weights)
        return loss / ctx.count, encoded[:n_passed]

    @staticmethod
    def backward(ctx: Any, grad: Tensor, grad_passed: Tensor) -> tuple[Tensor | None, ...]:
        encoded, rows, columns, weights = ctx.saved_tensors
        total = pair_sums(encoded, rows, columns, weights * (grad / ctx.count))
        total[: len(grad_passed)] += grad_passed
        return total, None, None, None, None


@dataclass(frozen=True)
class Blocks:
    """Rows that are dealt out to blocks in turn: of n blocks, block b holds rows b, b + n, and so on.

    Attributes:
        n_rows: How many rows there are.
        count: How many blocks.
    """

    n_rows: int
    count: int

    @staticmethod
    def of_at_most(size: int, n_rows: int) -> "Blocks":
        """The fewest blocks of at most `size` that hold `n_rows`."""
        return Blocks(n_rows, count=max(-(-n_rows // size), 1))

    @property
    def depth(self) -> int:
        """The rows in a full block. The later blocks may be one short."""
        return -(-self.n_rows // self.count)


def info_nce(first: Tensor, second: Tensor, temperature: float, n_blocks: int, asked: slice = slice(None)) -> Tensor:
    """The mean cross-entropy of row i of `first` picking row i of `second` by cosine, among the rows of its block.

    Args:
        first: Rows x width.
        second: The same shape. It may be `first` itself, which saves work.
        temperature: What the cosines are divided by.
        n_blocks: How many `Blocks` the rows are dealt out to.
        asked: Which places of each block do the picking. The others count as having no loss.
    """
    return _InfoNCE.apply(first, second, temperature, Blocks(len(first), n_blocks), asked)


class _InfoNCE(torch.autograd.Function):
    """The loss and its gradient in one sweep over tiles of logits."""

    @staticmethod
    def forward(ctx: Any, first: Tensor, second: Tensor, temperature: float, grid: Blocks, asked: slice) -> Tensor:
        units, norms = _normalised_blocks([first] if first is second else [first, second], grid)
        grads = first.new_zeros(units.shape)
        loss = _sweep(units, grads, temperature, grid, asked)
        ctx.n_rows = grid.n_rows
        ctx.save_for_backward(grads, norms * (temperature * grid.n_rows))
        return loss / max(grid.n_rows, 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grads, divisors = ctx.saved_tensors
        by_row = grads.transpose(1, 2)
        scaled = torch.mul(by_row, (grad / divisors).transpose(1, 2), out=by_row.new_empty(by_row.shape))
        first, *second = scaled.flatten(1, 2)[:, : ctx.n_rows]
        return first, second[0] if second else None, None, None, None


def _normalised_blocks(views: list[Tensor], grid: Blocks) -> tuple[Tensor, Tensor]:
    """The rows as unit vectors, and their lengths: views x blocks x depth x (width or 1). Spare places hold zeros."""
    n_rows, n_places = grid.n_rows, grid.depth * grid.count
    units = views[0].new_empty(len(views), n_places, views[0].shape[1])
    norms = views[0].new_empty(len(views), n_places, 1)
    units[:, n_rows:].zero_()
    norms[:, n_rows:].fill_(1)
    for view, norm, unit in zip(views, norms[:, :n_rows], units[:, :n_rows], strict=True):
        torch.linalg.vector_norm(view, dim=1, keepdim=True, out=norm)
        torch.div(view, norm.clamp_(min=MIN_NORM), out=unit)
    shape = grid.depth, grid.count
    return units.unflatten(1, shape).transpose(1, 2), norms.unflatten(1, shape).transpose(1, 2)


def _sweep(units: Tensor, grads: Tensor, temperature: float, grid: Blocks, asked: slice) -> Tensor:
    """The summed loss. It adds each row's gradient, times its length and the temperature, to `grads`."""
    queries, keys, grad_queries, grad_keys = units[0], units[-1], grads[0], grads[-1]
    places = torch.arange(grid.depth * grid.count, device=units.device)
    real = (places < grid.n_rows).to(units.dtype).view(grid.depth, grid.count).T
    cells, depth = tile_cells(units), max(grid.depth, 1)
    tile_rows = max(cells // depth, MIN_TILE_ROWS)
    start, stop, _ = asked.indices(grid.depth)
    loss = units.new_zeros(())
    for some in blocks(grid.count, cells // depth**2):
        for low in range(start, stop, tile_rows):
            rows = slice(low, min(low + tile_rows, stop))
            # With beta=0 the first argument is ignored: this is a product that is scaled in the same pass.
            logits = torch.baddbmm(loss, queries[some, rows], keys[some].mT, beta=0, alpha=1 / temperature)
            own = logits.diagonal(low, 1, 2).clone()
            # Cosines are at most 1 and the temperature has a floor, so this can't overflow.
            shares = logits.exp_()
            shares[:, :, -1].mul_(real[some, -1:])
            totals = shares.sum(2)
            loss += ((totals.log() - own) * real[some, rows]).sum()
            slopes = shares.mul_(totals.reciprocal()[:, :, None])
            slopes.diagonal(low, 1, 2).sub_(1)
            grad_queries[some, rows].baddbmm_(slopes, keys[some])
            grad_keys[some].baddbmm_(slopes.mT, queries[some, rows])
        # Back through the normalisation: only what is at right angles to a unit vector counts.
        along = torch.linalg.vecdot(grads[:, some], units[:, some])
        grads[:, some].addcmul_(units[:, some], along[..., None], value=-1)
    return loss
