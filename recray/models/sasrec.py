"""SASRec (Kang and McAuley, 2018) with full cross-entropy: causal self-attention over the history."""

from dataclasses import dataclass

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from recray.base.parallel import blocks
from recray.kernels.full_softmax import full_softmax
from recray.models.scorer import Scorer
from recray.models.sequences import Sequences
from recray.models.trainable import STEPS_PER_EPOCH, FitData, Model
from recray.models.trainable_settings import Dropout, Layers, TrainableSettings, Width

GROUP = 32  # histories of like length that are padded together
MAX_BATCH = 128
START_SCALE = 0.02  # the standard deviation of the starting vectors


class SASRecSettings(TrainableSettings):
    """SASRec's settings.

    Attributes:
        layers: Attention blocks.
        dropout: The share of values that training drops.
        max_length: How many of a history's latest events are read.
    """

    dim: Width = 64
    learning_rate: PositiveFloat = 0.003
    patience: PositiveInt | None = 4
    eval_every: PositiveInt = 2
    layers: Layers = 2
    dropout: Dropout = 0.1
    max_length: int = Field(200, ge=2)


class Encoder(nn.Module):
    """Gives a state for each step of a history, from that step and those before it.

    Args:
        dim: The width of the vectors.
        layers: Attention blocks, of one head each.
        max_length: The most steps in a history.
        dropout: The share of values that training drops.
    """

    def __init__(self, dim: int, layers: int, max_length: int, dropout: float) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.randn(max_length, dim) * START_SCALE)
        self.entry = nn.Sequential(nn.LayerNorm(dim), nn.Dropout(dropout))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                dim, nhead=1, dim_feedforward=dim, dropout=dropout, activation="gelu", batch_first=True
            )
            for _ in range(layers)
        )

    def forward(self, vectors: Tensor) -> Tensor:
        """`vectors` is histories x steps x width, padded on the right, where the causal mask hides the padding."""
        steps = vectors.shape[1]
        mask = nn.Transformer.generate_square_subsequent_mask(steps, vectors.device)
        states = self.entry(vectors + self.positions[:steps])
        for block in self.blocks:
            states = block(states, mask, is_causal=True)
        return states


@dataclass(frozen=True)
class Histories:
    """A batch of histories, shortest first. Each of their events but the last predicts the one after it.

    Attributes:
        starts: Where each begins in the model's `items`.
        steps: How many predictions each makes.
        host_steps: The same on the host, which sizes the tensors by them without waiting for the device.
        divisor: The predictions that the loss is a mean over.
    """

    starts: Tensor
    steps: Tensor
    host_steps: np.ndarray
    divisor: int

    def __len__(self) -> int:
        return len(self.host_steps)

    def __getitem__(self, rows: slice) -> "Histories":
        return Histories(self.starts[rows], self.steps[rows], self.host_steps[rows], self.divisor)


class SASRec(Model):
    """Predicts each event of a history from the events before it."""

    settings: SASRecSettings
    description = "a transformer that predicts the next item from the order of a history"
    reads_history = True

    def __init__(self, data: FitData, settings: SASRecSettings) -> None:
        super().__init__(data, settings)
        self.table = nn.Parameter(torch.randn(len(data.items), settings.dim) * START_SCALE)
        self.encoder = Encoder(settings.dim, settings.layers, settings.max_length, settings.dropout)
        users = np.flatnonzero(data.events.lengths > 1)
        self.sequences = data.events.queries(users).latest(settings.max_length + 1)
        self.items = torch.from_numpy(data.local[data.events.items]).to(data.device)

    def batches(self) -> list[Histories]:
        """The users in a random order. The whole epoch goes to the device at once."""
        count = len(self.sequences)
        size = self.settings.batch_size or min(max(count // STEPS_PER_EPOCH, GROUP), MAX_BATCH)
        shuffled = self.sequences[torch.randperm(count).numpy()]
        steps = shuffled.ends - shuffled.starts - 1
        by_batch_and_length = np.lexsort((steps, np.arange(count) // size))
        starts, steps = shuffled.starts[by_batch_and_length], steps[by_batch_and_length]
        device_starts, device_steps = torch.from_numpy(np.stack([starts, steps])).to(self.data.device)
        return [
            Histories(device_starts[rows], device_steps[rows], steps[rows], divisor=int(steps[rows].sum()))
            for rows in blocks(count, size)
        ]

    def split(self, batch: Histories, count: int) -> list[Histories] | None:
        """Deals `batch` out to `count` parts in turn, so that each gets histories of every length."""
        return [batch[first::count] for first in range(count)] if len(batch) >= count else None

    def loss(self, batch: Histories) -> Tensor:
        """The mean cross-entropy of the next item, over the steps of `batch`."""
        if not len(batch):  # no user has two events
            return self.table.sum() * 0
        states, wanted = zip(*(self._predict(batch[rows]) for rows in blocks(len(batch), GROUP)), strict=True)
        return full_softmax(torch.cat(states), self.table, torch.cat(wanted)) / batch.divisor

    def _predict(self, group: Histories) -> tuple[Tensor, Tensor]:
        """The state after each step of some histories, and the item that came next."""
        longest, total = int(group.host_steps.max()), int(group.host_steps.sum())
        offsets = torch.arange(longest, device=self.data.device)
        # Histories x steps. A short history is padded with its last event, which no real step attends to.
        events = group.starts[:, None] + torch.minimum(offsets, group.steps[:, None])
        states = self.encoder(functional.embedding(self.items[events], self.table))
        is_padding = (offsets >= group.steps[:, None]).flatten()
        real = is_padding.byte().argsort(stable=True)[:total]  # `nonzero` would make the host wait for its count
        return states.flatten(0, 1).index_select(0, real), self.items[events.flatten()[real] + 1]

    def scorer(self) -> Scorer:
        """The items' vectors and the encoder's weights."""
        weights = {name: value.cpu().numpy().copy() for name, value in self.encoder.state_dict().items()}
        return Sequences(self.data.spread(self.table), self.data.trained, weights, self.settings.layers)
