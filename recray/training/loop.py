"""The one training loop. Ray Train, Ray Tune and the tests all step it from outside, an epoch at a time."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from recray.base.codec import record
from recray.base.errors import InputError
from recray.base.seeds import seed_for
from recray.data.interactions import Interactions
from recray.graph.model import BprModel
from recray.graph.settings import ModelSettings
from recray.models.scorer import Scorer
from recray.models.trainable import FitData, Model
from recray.training.columns import ByColumns
from recray.training.layouts import DataParallel, Layout
from recray.training.sharding import WHOLE, Shard
from recray.training.validation import Validation

Weights = dict[str, np.ndarray]
# An epoch's "epoch", "loss" and "seconds"; and "ndcg@10" and "criterion" if it was validated.
Point = dict[str, Any]


@record
class Fitted:
    """A fit's result.

    Attributes:
        scorer: The model after the epoch that was kept.
        best_epoch: That epoch. Later fits take their length from it.
    """

    scorer: Scorer
    best_epoch: int


@record
class Checkpoint:
    """What one worker needs to go on. If the model is sharded by columns, every table in it is too.

    Attributes:
        epoch: How many epochs are done.
        weights: The model's parameters, by name.
        moments: Adam's state for each parameter.
        best: The epoch that has been kept so far.
        curve: A point for each epoch.
    """

    epoch: int
    weights: Weights
    moments: list[Weights]
    best: Fitted | None
    curve: list[Point]


def _arrays(tensors: dict[str, torch.Tensor]) -> Weights:
    return {name: value.detach().cpu().numpy() for name, value in tensors.items()}


def _tensors(arrays: Weights) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(value.copy()) for name, value in arrays.items()}


def _lay_out(model: Model, shard: Shard) -> Layout:
    if shard.size == 1:
        return Layout(model, shard)
    if isinstance(model, BprModel) and model.shards_by_columns and model.settings.dim >= shard.size:
        return ByColumns(model, shard)
    return DataParallel(model, shard)


class Training:
    """A model in training: call `step` until it is `done`, and then take its `result`.

    Args:
        data: What it learns from.
        settings: Which model, and how it is trained.
        seed: With the epoch's number, it fixes every random draw.
        targets: Validation events. With them it keeps the epoch that ranks them best, and without them the last.
        epochs: How long a refit trains. A refit starts afresh: a warm start under-trains each user's newest event.
        repeats: Whether validation may recommend a user's own items.
        shard: This worker. With several, all make the same calls.
    """

    def __init__(
        self,
        data: FitData,
        settings: ModelSettings,
        seed: int,
        targets: Interactions | None = None,
        epochs: int | None = None,
        repeats: bool = False,
        shard: Shard = WHOLE,
    ) -> None:
        self.settings, self.seed = settings, seed
        torch.manual_seed(seed_for(seed, "weights"))
        self.model = settings.model_class(data, settings.own)
        self.layout = _lay_out(self.model, shard)
        self.model.to(data.device).start()
        self.optimiser = torch.optim.Adam(self.model.parameters(), settings.learning_rate, fused=True)
        self.validation = Validation(self.layout, targets, repeats, seed) if targets else None
        self.epoch = 0
        self.epochs = epochs or settings.epochs
        self.best: Fitted | None = None
        self.curve: list[Point] = []

    @property
    def done(self) -> bool:
        """Whether the last epoch has been trained, or patience has run out."""
        if self.epoch >= self.epochs:
            return True
        patience = self.settings.patience
        if patience is None or self.validation is None or self.best is None or not self.at_checkpoint:
            return False
        # Accuracy can stay near zero for many epochs while a contrast dominates, so patience runs only after that.
        has_started = self._highest("ndcg@10") > self.validation.floor
        return has_started and self.epoch - self.best.best_epoch >= patience

    @property
    def at_checkpoint(self) -> bool:
        """Whether the epoch just trained is one to validate and save."""
        return self.epoch % self.settings.eval_every == 0 or self.epoch == self.epochs

    def step(self, on_validation: Callable[[], None] = lambda: None) -> Point:
        """Trains one epoch, and returns its point on the curve. If it validates, it calls `on_validation` first.

        Raises:
            InputError: The loss is no longer finite.
        """
        start = time.perf_counter()
        loss = self._train_epoch()
        self.epoch += 1
        if not math.isfinite(loss):
            raise InputError(f"{self.settings.name} diverged in epoch {self.epoch}. Lower its learning_rate.")
        point = {"epoch": self.epoch, "loss": loss, "seconds": time.perf_counter() - start}
        if self.validation is not None and self.at_checkpoint:
            on_validation()
            scorer = self._scorer()
            accuracy = self.validation.accuracy(scorer)
            point |= {"ndcg@10": accuracy.at_10, "criterion": accuracy.criterion}
            if accuracy.criterion >= self._highest("criterion"):
                self.best = Fitted(scorer, self.epoch)
        elif self.epoch == self.epochs:
            self.best = Fitted(self._scorer(), self.epoch)
        self.curve.append(point)
        return point

    def train_batch(self, batch: Any) -> torch.Tensor:
        """One step of Adam on `batch`. It returns the loss, and never waits for the device."""
        loss = self.layout.backward(batch)
        self.optimiser.step()
        self.optimiser.zero_grad()
        return loss

    def _train_epoch(self) -> float:
        torch.manual_seed(seed_for(self.seed, "epoch", self.epoch, len(self.model.data.events)))
        return self.layout.mean_loss([self.train_batch(batch) for batch in self.model.train().batches()])

    @torch.no_grad()
    def _scorer(self) -> Scorer:
        return self.model.eval().scorer()

    def _highest(self, figure: str) -> float:
        return max((point.get(figure, 0) for point in self.curve), default=0)

    def result(self) -> Fitted:
        """The epoch that was kept. With several workers all must ask, and the first gets the whole model."""
        assert self.best is not None, "no epoch has been kept yet"
        return Fitted(self.layout.whole(self.best.scorer), self.best.best_epoch)

    def checkpoint(self) -> Checkpoint:
        """This worker's state. On a CPU it shares the model's memory, so store it before the next step."""
        moments = [_arrays(self.optimiser.state.get(parameter, {})) for parameter in self.model.parameters()]
        return Checkpoint(self.epoch, _arrays(self.model.state_dict()), moments, self.best, list(self.curve))

    def restore(self, saved: Checkpoint) -> None:
        """Goes on from `saved`, which holds the same columns as this worker."""
        self.epoch, self.best, self.curve = saved.epoch, saved.best, list(saved.curve)
        self.model.load_state_dict(_tensors(saved.weights))
        state = {index: _tensors(moments) for index, moments in enumerate(saved.moments) if moments}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})
