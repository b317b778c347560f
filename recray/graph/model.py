"""What the training loop asks of a model, and the base that graph models build on."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from recray.data.interactions import Interactions, incidence
from recray.graph.losses import Shard, bpr, info_nce
from recray.graph.propagation import Graph, bipartite
from recray.graph.sampling import Batch, Sampler
from recray.graph.settings import ModelSettings
from recray.models.scorer import Embeddings, Scorer

MIN_BATCH, STEPS_PER_EPOCH = 256, 16
MIN_SMOOTHED_BATCH = 32  # a smoothed start goes with a low learning rate, which needs every step on a tiny log too
START_LENGTH = 0.2  # of smoothed starting vectors, as a root mean square


@dataclass
class FitData:
    """One window of events. Models hold only the items that have events in it, renumbered from 0."""

    events: Interactions
    edges: Interactions | None = None
    extras: dict[str, Any] = field(default_factory=dict)  # what the model's `needs` names
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    kernel: str = "auto"

    @cached_property
    def items(self) -> np.ndarray:
        return np.flatnonzero(self.events.popularity)

    @cached_property
    def local(self) -> np.ndarray:
        """Each item's number in the model, or -1."""
        return np.where(self.events.popularity > 0, np.cumsum(self.events.popularity > 0) - 1, -1)

    def pairs(self, events: Interactions) -> sparse.csr_array:
        shape = self.events.n_users, len(self.items)
        users, items = events.users, np.append(self.local, -1)[np.minimum(events.items, len(self.local))]
        keep = (users < shape[0]) & (items >= 0)
        return incidence(users[keep], items[keep], shape)

    @cached_property
    def observed(self) -> sparse.csr_array:
        return self.pairs(self.events)

    @cached_property
    def augmented(self) -> sparse.csr_array:
        return self.observed if self.edges is None else self.observed.maximum(self.pairs(self.edges))

    def graph(self, pairs: sparse.csr_array) -> Graph:
        return Graph(bipartite(pairs), self.device, self.kernel)

    def spread(self, item_vectors: Tensor) -> np.ndarray:
        """Back to the window's item numbers, with zeros for items that have no events."""
        vectors = np.zeros((self.events.n_items, item_vectors.shape[1]), np.float32)
        vectors[self.items] = item_vectors.detach().cpu().numpy()
        return vectors


class Model(nn.Module):
    needs: tuple[str, ...] = ()

    def __init__(self, data: FitData, settings: ModelSettings) -> None:
        super().__init__()
        self.data, self.settings = data, settings

    def batches(self, shard: Shard) -> Iterable[Any]:
        """One epoch. Every worker draws the same batches, and takes its shard of each loss."""
        raise NotImplementedError

    def loss(self, batch: Any) -> Tensor:
        raise NotImplementedError

    def scorer(self) -> Scorer:
        raise NotImplementedError


class GraphModel(Model):
    """A table of node vectors, trained by BPR. Subclasses give `encode`, and may add to the loss."""

    def __init__(self, data: FitData, settings: ModelSettings) -> None:
        super().__init__(data, settings)
        self.n_users = data.events.n_users
        table = nn.init.xavier_uniform_(torch.empty(self.n_users + len(data.items), settings.dim))
        self.table = nn.Parameter(self._smoothed(table.to(data.device)) if settings.smoothing else table)
        self.sampler = Sampler(data.augmented, data.device)

    def _smoothed(self, table: Tensor) -> Tensor:
        """Neighbours start alike. From plain noise, a contrast drowns BPR for many epochs."""
        for _ in range(self.settings.smoothing):
            table.lerp_(self.graph.hop(table), 0.5)
        return table.mul_(START_LENGTH / table.norm(dim=1).square().mean().sqrt())

    @cached_property
    def graph(self) -> Graph:
        return self.data.graph(self.data.augmented)

    def encode(self, graph: Graph, rows: Tensor) -> Tensor:
        raise NotImplementedError

    def added_loss(self, batch: Batch, anchors: Tensor) -> Tensor | float:
        """The loss beside BPR, given the encoded anchors."""
        return 0.0

    def batches(self, shard: Shard) -> Iterable[Batch]:
        # Each step propagates over the whole graph, so a fixed number of steps keeps an epoch linear in the edges.
        least = MIN_SMOOTHED_BATCH if self.settings.smoothing else MIN_BATCH
        size = self.settings.batch_size or max(least, -(-self.data.augmented.nnz // STEPS_PER_EPOCH))
        return self.sampler.epoch(size, shard, anchors=self.contrasts)

    @property
    def contrasts(self) -> bool:
        return self.settings.cl_weight > 0

    def loss(self, batch: Batch) -> Tensor:
        encoded = self.encode(self.graph, batch.rows)
        loss, anchors = bpr(encoded, batch.triples, batch.n_anchors, self.settings.l2, batch.shard)
        return loss + self.added_loss(batch, anchors)

    def contrast(self, first: Tensor, second: Tensor, batch: Batch) -> Tensor:
        settings = self.settings
        return settings.cl_weight * info_nce(first, second, settings.temperature, settings.contrast_block, batch.shard)

    def contrast_by_side(self, first: Tensor, second: Tensor, batch: Batch) -> Tensor:
        """Users against users, plus items against items."""
        sizes = [batch.n_anchor_users, len(first) - batch.n_anchor_users]
        (users, items), (other_users, other_items) = first.split(sizes), second.split(sizes)
        return self.contrast(users, other_users, batch) + self.contrast(items, other_items, batch)

    @property
    def served_graph(self) -> Graph:
        return self.graph

    def scorer(self) -> Scorer:
        nodes = self.encode(self.served_graph, self.served_graph.nodes).detach()
        users = nodes[: self.n_users].cpu().numpy().copy()
        return Embeddings(self.data.spread(nodes[self.n_users :]), self.data.local >= 0, users)
