"""Cross-entropy over a whole catalogue, a tile of logits at a time."""

from typing import Any

import torch
from torch import Tensor

from recray.base.parallel import blocks

CPU_TILE_CELLS = 2**21  # few enough to stay in the cache
GPU_TILE_CELLS = 2**26
MIN_TILE_ROWS = 64


def tile_cells(values: Tensor) -> int:
    """How many logits to hold at a time on the device of `values`."""
    return CPU_TILE_CELLS if values.is_cpu else GPU_TILE_CELLS


def full_softmax(states: Tensor, table: Tensor, wanted: Tensor) -> Tensor:
    """The summed cross-entropy of `states @ table.T`, which is never held whole.

    Args:
        states: Examples x width.
        table: Items x width.
        wanted: Each example's right item.
    """
    return _FullSoftmax.apply(states, table, wanted)


class _FullSoftmax(torch.autograd.Function):
    """The gradients are worked out beside the loss, while each tile is at hand."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, table: Tensor, wanted: Tensor) -> Tensor:
        loss = states.new_zeros(())
        grad_states, grad_table = torch.empty_like(states), torch.zeros_like(table)
        for rows in blocks(len(states), max(tile_cells(table) // len(table), MIN_TILE_ROWS)):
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
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        grad_states, grad_table = ctx.grads
        return grad_states * grad, grad_table * grad, None
