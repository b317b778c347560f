"""The few operations of a graph model that read a node's vector as a whole."""

import torch
from torch import Tensor
from torch.nn import functional

from recray.graph.losses import Blocks, bpr, info_nce


class Rowwise:
    """Those operations on one device. Training on several workers gives the model a subclass in place of this."""

    def bpr(self, encoded: Tensor, triples: Tensor, n_passed: int, l2: float) -> tuple[Tensor, Tensor]:
        """The loss and the passed rows of `losses.bpr`, which has the same arguments."""
        return bpr(encoded, triples, n_passed, l2)

    def info_nce(self, first: Tensor, second: Tensor, temperature: float, block_size: int) -> Tensor:
        """`losses.info_nce` of `first` and `second` at `temperature`, in blocks of at most `block_size` rows."""
        return info_nce(first, second, temperature, Blocks.of_at_most(block_size, len(first)).count)

    def mean_square_length(self, vectors: Tensor) -> Tensor:
        """The mean of the squared lengths of the rows of `vectors`."""
        return vectors.norm(dim=1).square().mean()

    def random_directions(self, count: int, dim: int, device: torch.device) -> Tensor:
        """`count` unit vectors of width `dim` on `device`, each pointing along uniform draws from 0 to 1."""
        return functional.normalize(torch.rand(count, dim, device=device))
