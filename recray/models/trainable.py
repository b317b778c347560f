"""What the training loop gives a model, and what it asks of one."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from recray.data.interactions import Interactions, incidence
from recray.models.scorer import Scorer
from recray.models.trainable_settings import TrainableSettings

STEPS_PER_EPOCH = 16  # what the default batch sizes aim at


@dataclass
class FitData:
    """One window of events. Models hold only the items that have events in it, renumbered from 0.

    Attributes:
        events: What the model learns from.
        edges: Added user-item pairs, for a model that `uses_added_edges`.
        extras: What the model's `needs` names.
        device: Where the model trains.
        kernel: What sums over a graph's neighbours: "auto", "dgl" or "torch".
    """

    events: Interactions
    edges: Interactions | None = None
    extras: dict[str, Any] = field(default_factory=dict)
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    kernel: str = "auto"

    @cached_property
    def trained(self) -> np.ndarray:
        """A flag for each of the window's items: whether it has events, and so a place in the model."""
        return self.events.popularity > 0

    @cached_property
    def items(self) -> np.ndarray:
        """For each of the model's items, its number in the window."""
        return np.flatnonzero(self.trained)

    @cached_property
    def local(self) -> np.ndarray:
        """For each of the window's items, its number in the model, or -1."""
        return np.where(self.trained, np.cumsum(self.trained) - 1, -1)

    def pairs(self, events: Interactions) -> sparse.csr_array:
        """Users x the model's items, with a one for each of `events` whose user and item the model has."""
        shape = self.events.n_users, len(self.items)
        local_or_unknown = np.append(self.local, -1).astype(np.int32)
        users, items = events.users, local_or_unknown[np.minimum(events.items, len(self.local))]
        known = (users < shape[0]) & (items >= 0)
        return incidence(users[known], items[known], shape)

    @cached_property
    def observed(self) -> sparse.csr_array:
        """The pairs that the events hold."""
        return self.pairs(self.events)

    @cached_property
    def augmented(self) -> sparse.csr_array:
        """The observed pairs and the added edges."""
        return self.observed if self.edges is None else self.observed.maximum(self.pairs(self.edges))

    def spread(self, item_vectors: Tensor) -> np.ndarray:
        """The model's `item_vectors` by the window's item numbers, with zeros for items that have no events."""
        vectors = np.zeros((self.events.n_items, item_vectors.shape[1]), np.float32)
        vectors[self.items] = item_vectors.detach().cpu().numpy()
        return vectors


class Model(nn.Module):
    """A model that the training loop can fit. It is written for one device, and the loop spreads it over workers.

    A subclass gives `batches`, `loss` and `scorer`. To have settings of its own, it annotates `settings` with
    its subclass of `TrainableSettings`.

    Args:
        data: The window to learn from.
        settings: An instance of the class that `settings` is annotated with.

    Attributes:
        description: What it is, in a few words for the report.
        needs: What it reads from `data.extras`: any of "profiles", "factors", "triples" and "teacher".
        uses_added_edges: Whether it is given the voted edges.
        reads_history: Whether it scores from a history's order, and has no vector for each user.
    """

    settings: TrainableSettings
    description: ClassVar[str] = "a trained model of your own"
    needs: ClassVar[tuple[str, ...]] = ()
    uses_added_edges: ClassVar[bool] = False
    reads_history: ClassVar[bool] = False

    def __init__(self, data: FitData, settings: TrainableSettings) -> None:
        super().__init__()
        self.data = data
        self.settings = settings

    @classmethod
    def settings_class(cls) -> type[TrainableSettings]:
        """The class that `settings` is annotated with, here or in the nearest base."""
        declaring = next(base for base in cls.__mro__ if "settings" in inspect.get_annotations(base))
        return inspect.get_annotations(declaring, eval_str=True)["settings"]

    @classmethod
    def variant(cls, given: Mapping[str, Any]) -> type[Model]:
        """The class to train. It is this one, unless one of the `given` settings chooses among several."""
        return cls

    def start(self) -> None:
        """Finishes the starting weights. It is called once they are on the device."""

    def batches(self) -> Iterable[Any]:
        """One epoch's batches. Draw them with torch's generator, which the loop seeds for each epoch."""
        raise NotImplementedError

    def split(self, batch: Any, count: int) -> list[Any] | None:
        """`count` smaller batches whose losses add up to that of `batch`, or None if it can't be cut."""
        return None

    def loss(self, batch: Any) -> Tensor:
        """The number to minimise for one of `batches`."""
        raise NotImplementedError

    def scorer(self) -> Scorer:
        """A copy of what has been learnt so far, in the form that is stored and served."""
        raise NotImplementedError
