"""SASRec (Kang and McAuley, 2018) with full cross-entropy: causal self-attention over the history."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from recray.base.codec import record
from recray.base.parallel import blocks
from recray.data.interactions import Interactions, Queries
from recray.graph.losses import Shard, full_softmax
from recray.graph.model import STEPS_PER_EPOCH, FitData, Model
from recray.graph.settings import ModelSettings
from recray.models.scorer import Scorer, VectorScorer

GROUP = 32  # histories of like length that are padded together
MAX_BATCH = 128


class Encoder(nn.Module):
    def __init__(self, dim: int, layers: int, max_length: int, dropout: float) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.randn(max_length, dim) * 0.02)
        self.entry = nn.Sequential(nn.LayerNorm(dim), nn.Dropout(dropout))
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(dim, 1, dim, dropout, "gelu", batch_first=True) for _ in range(layers)
        )

    def forward(self, vectors: Tensor) -> Tensor:
        """Histories x steps x width, padded on the right, where the causal mask hides the padding."""
        steps = vectors.shape[1]
        mask = nn.Transformer.generate_square_subsequent_mask(steps, vectors.device)
        states = self.entry(vectors + self.positions[:steps])
        for block in self.blocks:
            states = block(states, mask, is_causal=True)
        return states


def padded(histories: Interactions) -> np.ndarray:
    items = np.full((histories.n_users, max(int(histories.lengths.max(initial=0)), 1)), -1)
    items[np.arange(items.shape[1]) < histories.lengths[:, None]] = histories.items
    return items


@record
class Sequences(VectorScorer):
    weights: dict[str, np.ndarray]
    layers: int

    @cached_property
    def _encoder(self) -> Encoder:
        max_length, dim = self.weights["positions"].shape
        encoder = Encoder(dim, self.layers, max_length, 0.0)
        encoder.load_state_dict({name: torch.from_numpy(value) for name, value in self.weights.items()})
        return encoder.eval()

    @torch.no_grad()
    def query_vectors(self, queries: Queries) -> np.ndarray:
        past = queries.histories(self.n_items)
        known = past.where(self.trained[past.items]).queries(np.arange(len(queries)))
        known = known.latest(len(self.weights["positions"]))
        vectors = np.zeros((len(queries), self.item_vectors.shape[1]), np.float32)
        by_length = np.argsort(known.ends - known.starts)
        for rows in (by_length[part] for part in blocks(len(queries), 4 * GROUP)):
            group = known[rows].histories(self.n_items)
            states = self._encoder(torch.from_numpy(self.item_vectors[padded(group)])).numpy()
            vectors[rows] = states[np.arange(len(rows)), group.lengths - 1] * (group.lengths > 0)[:, None]
        return vectors


class SASRec(Model):
    def __init__(self, data: FitData, settings: ModelSettings) -> None:
        super().__init__(data, settings)
        self.table = nn.Parameter(torch.randn(len(data.items), settings.dim) * 0.02)
        self.encoder = Encoder(settings.dim, settings.layers, settings.max_length, settings.dropout)
        self.sequences = data.events.queries(np.flatnonzero(data.events.lengths > 1)).latest(settings.max_length + 1)

    def batches(self, shard: Shard) -> Iterable[tuple[Queries, Shard]]:
        order = torch.randperm(len(self.sequences)).numpy()
        size = self.settings.batch_size or min(max(len(order) // STEPS_PER_EPOCH, GROUP), MAX_BATCH)
        return ((self.sequences[order[rows]], shard) for rows in blocks(len(order), size))

    def loss(self, batch: tuple[Queries, Shard]) -> Tensor:
        sequences, shard = batch
        lengths = sequences.ends - sequences.starts
        mine, states, wanted = np.argsort(lengths, kind="stable")[shard.rank :: shard.size], [], []
        if not len(mine):  # every worker must have a gradient to exchange
            return torch.stack([parameter.sum() for parameter in self.parameters()]).sum() * 0
        for rows in blocks(len(mine), GROUP):
            items = padded(sequences[mine[rows]].histories(self.data.events.n_items))
            local = np.where(items >= 0, self.data.local[items], -1)
            real = np.flatnonzero(local[:, 1:] >= 0)
            inputs, places, nexts = (
                torch.from_numpy(part).to(self.table.device)
                for part in (local[:, :-1].clip(0), real, local[:, 1:].ravel()[real])
            )
            states.append(self.encoder(functional.embedding(inputs, self.table)).flatten(0, 1).index_select(0, places))
            wanted.append(nexts)
        return full_softmax(torch.cat(states), self.table, torch.cat(wanted)) / int((lengths - 1).sum())

    def scorer(self) -> Scorer:
        weights = {name: value.cpu().numpy().copy() for name, value in self.encoder.state_dict().items()}
        return Sequences(self.data.spread(self.table), self.data.local >= 0, weights, self.settings.layers)
