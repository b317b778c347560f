"""The bases of the graph models: a table of node vectors that BPR trains, with or without a contrast."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

import torch
from pydantic import Field, NonNegativeFloat, model_validator
from scipy import sparse
from torch import Tensor, nn

from recray.graph.propagation import Graph, bipartite
from recray.graph.rowwise import Rowwise
from recray.graph.sampling import Batch, Sampler
from recray.models.scorer import Embeddings, Scorer
from recray.models.trainable import STEPS_PER_EPOCH, FitData, Model
from recray.models.trainable_settings import Layers, TrainableSettings

MIN_BATCH = 256
MIN_SMOOTHED_BATCH = 32  # a smoothed start goes with a low learning rate, which needs every step on a tiny log too
START_LENGTH = 0.2  # of smoothed starting vectors, as a root mean square
CONTRAST_SMOOTHING, CONTRAST_RATE = 6, 0.004
NARROW = 64  # narrower vectors grow too slowly at that rate to get past the contrast, so they keep the usual one

Temperature = Annotated[float, Field(ge=0.03)]  # lower ones would overflow the softmax


class BprSettings(TrainableSettings):
    """The settings of a table that BPR trains.

    Attributes:
        l2: The penalty on the squared lengths of a batch's encoded vectors.
        smoothing: Rounds of averaging with their neighbours that the random starting vectors get.
    """

    l2: NonNegativeFloat = 0.0
    smoothing: int = Field(0, ge=0, le=64)


class ContrastSettings(BprSettings):
    """The settings of a contrast beside BPR.

    Attributes:
        cl_weight: The contrast's weight, lambda. 0 turns it off.
        temperature: Its temperature, tau.
        contrast_block: A batch's nodes are contrasted within random blocks of this size.
    """

    cl_weight: NonNegativeFloat = 0.0
    temperature: Temperature = 0.2
    contrast_block: int = Field(128, ge=2)


class SmoothedContrastSettings(ContrastSettings):
    """A strong contrast. While it is on, the start is smoothed and the rate lower; BPR alone would be under-trained."""

    cl_weight: NonNegativeFloat = 0.1

    @model_validator(mode="after")
    def _schedule(self) -> Self:
        if self.cl_weight and "smoothing" not in self.model_fields_set:
            self.__dict__["smoothing"] = CONTRAST_SMOOTHING
        if self.cl_weight and "learning_rate" not in self.model_fields_set and self.dim >= NARROW:
            self.__dict__["learning_rate"] = CONTRAST_RATE
        return self


class GraphSettings(ContrastSettings):
    """The base for the settings of your own `GraphModel`.

    Attributes:
        layers: Hops of propagation.
    """

    layers: Layers = 2


class BprModel(Model):
    """A table of node vectors, trained by BPR. Subclasses give `encode`, and may add to the loss.

    Nodes are numbered users first, then items.

    Attributes:
        table: Nodes x width.
        shards_by_columns: Whether `table` is its only parameter and, outside `rowwise`, each column of the table is
            treated alone. Workers can then hold some columns each. A subclass must say so anew, since it may mix them.
    """

    settings: BprSettings
    shards_by_columns: ClassVar[bool] = False

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.shards_by_columns = cls.__dict__.get("shards_by_columns", False)

    def __init__(self, data: FitData, settings: BprSettings) -> None:
        super().__init__(data, settings)
        self.n_users = data.events.n_users
        self.table = nn.Parameter(nn.init.xavier_uniform_(torch.empty(self.n_users + len(data.items), settings.dim)))
        self.sampler = Sampler(data.augmented, data.device)
        self.rowwise = Rowwise()

    @torch.no_grad()
    def start(self) -> None:
        """Smooths the table, so that neighbours start alike. From plain noise a contrast drowns BPR for many epochs."""
        if self.settings.smoothing:
            for _ in range(self.settings.smoothing):
                self.table.lerp_(self.graph.hop(self.table), 0.5)
            self.table.mul_(START_LENGTH / self.rowwise.mean_square_length(self.table).sqrt())

    def graph_of(self, pairs: sparse.csr_array) -> Graph:
        """The graph whose edges are `pairs`, a matrix of users x items."""
        return Graph(bipartite(pairs), self.data.device, self.data.kernel)

    @cached_property
    def graph(self) -> Graph:
        """The graph that training propagates over. It has any added edges."""
        return self.graph_of(self.data.augmented)

    @property
    def served_graph(self) -> Graph:
        """The graph that gives the served vectors."""
        return self.graph

    @property
    def contrasts(self) -> bool:
        """Whether batches need their anchors listed."""
        return False

    def encode(self, graph: Graph, rows: Tensor) -> Tensor:
        """The vectors, over `graph`, of the nodes that `rows` numbers. Their inner products are the scores."""
        raise NotImplementedError

    def added_loss(self, batch: Batch, anchors: Tensor) -> Tensor | float:
        """The loss beside BPR. `anchors` holds the encoded vectors of `batch.anchors`."""
        return 0.0

    def batches(self) -> Iterable[Batch]:
        """Each edge once, with an item that its user lacks."""
        # Each step propagates over the whole graph, so a fixed number of steps keeps an epoch linear in the edges.
        least = MIN_SMOOTHED_BATCH if self.settings.smoothing else MIN_BATCH
        edges_per_step = -(-self.data.augmented.nnz // STEPS_PER_EPOCH)
        return self.sampler.epoch(self.settings.batch_size or max(least, edges_per_step), anchors=self.contrasts)

    def loss(self, batch: Batch) -> Tensor:
        """BPR over the triples of `batch`, plus `added_loss`."""
        encoded = self.encode(self.graph, batch.rows)
        loss, anchors = self.rowwise.bpr(encoded, batch.triples, batch.n_anchors, self.settings.l2)
        return loss + self.added_loss(batch, anchors)

    def scorer(self) -> Scorer:
        """Every node's encoded vector."""
        nodes = self.encode(self.served_graph, self.served_graph.nodes).detach()
        users, items = nodes[: self.n_users], nodes[self.n_users :]
        return Embeddings(self.data.spread(items), self.data.trained, users.cpu().numpy().copy())


class ContrastModel(BprModel):
    """A `BprModel` whose `added_loss` can contrast two views of a batch's anchors."""

    settings: ContrastSettings

    @property
    def contrasts(self) -> bool:
        """Whether the contrast is on."""
        return self.settings.cl_weight > 0

    def contrast(self, first: Tensor, second: Tensor) -> Tensor:
        """Lambda times the InfoNCE in which each row of `first` should pick the same row of `second`."""
        settings = self.settings
        return settings.cl_weight * self.rowwise.info_nce(first, second, settings.temperature, settings.contrast_block)

    def contrast_by_side(self, first: Tensor, second: Tensor, batch: Batch) -> Tensor:
        """The `contrast` of two views of the anchors of `batch`: users among users, plus items among items."""
        sizes = [batch.n_anchor_users, len(first) - batch.n_anchor_users]
        first_users, first_items = first.split(sizes)
        second_users, second_items = second.split(sizes)
        return self.contrast(first_users, second_users) + self.contrast(first_items, second_items)


class GraphModel(ContrastModel):
    """The base for your own graph model: give `encode`, and perhaps `added_loss`."""

    settings: GraphSettings
