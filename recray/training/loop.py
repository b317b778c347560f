"""The one training loop. Ray Train, Ray Tune and the tests all step it from outside, an epoch at a time."""

from __future__ import annotations

import math
import time
from typing import Any

import numpy as np
import torch
from torch import distributed

from recray.base.codec import record
from recray.base.errors import InputError
from recray.base.seeds import sample, seed_for
from recray.data.interactions import Interactions
from recray.evaluation.metrics import hits, ndcg
from recray.graph.losses import WHOLE, Shard
from recray.graph.model import FitData
from recray.graph.models import model_class
from recray.graph.settings import ModelSettings
from recray.models.popularity import Popularity
from recray.models.scorer import Rules, Scorer

VALIDATION_USERS = 10_000  # a larger log chooses its epoch on a sample
FEW_USERS = 2000  # with fewer, NDCG@10 is too noisy to choose by
Weights = dict[str, np.ndarray]


@record
class Fitted:
    scorer: Scorer
    best_epoch: int  # later fits take their length from it


@record
class Checkpoint:
    epoch: int
    weights: Weights
    moments: list[Weights]
    best: Fitted | None
    curve: list[dict[str, Any]]


def _arrays(tensors: dict[str, torch.Tensor]) -> Weights:
    return {name: value.detach().cpu().numpy().copy() for name, value in tensors.items()}


def _tensors(arrays: Weights) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(value.copy()) for name, value in arrays.items()}


class Training:
    """With `targets`, it keeps the epoch that ranks them best. With `epochs`, it refits for that long.

    A refit starts afresh: a warm start under-trains each user's newest event.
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
        self.settings, self.seed, self.shard = settings, seed, shard
        torch.manual_seed(seed_for(seed, "weights"))
        self.model = model_class(settings)(data, settings).to(data.device)
        self.optimiser = torch.optim.Adam(self.model.parameters(), settings.learning_rate, fused=True)
        self.epoch = 0
        self.epochs = epochs or settings.epochs
        self.best: Fitted | None = None
        self.curve: list[dict[str, Any]] = []
        self.wanted = None
        if targets is not None and len(targets):
            users = sample(np.flatnonzero(targets.lengths), VALIDATION_USERS, seed, "validation")
            self.queries, self.wanted = data.events.queries(users), targets.matrix[users]
            self.rules = Rules.unseen(self.queries, repeats)
            self.floor = self._accuracy(Popularity(data.events.popularity))[0] / 2

    @property
    def done(self) -> bool:
        if self.epoch >= self.epochs:
            return True
        patience, best = self.settings.patience, max((point.get("ndcg@10", 0) for point in self.curve), default=0)
        # Accuracy can stay near zero for many epochs while a contrast dominates, so patience runs only after that.
        started = self.wanted is not None and best > self.floor
        return bool(patience and started and self.at_checkpoint and self.epoch - self.result().best_epoch >= patience)

    @property
    def at_checkpoint(self) -> bool:
        return self.epoch % self.settings.eval_every == 0 or self.epoch == self.epochs

    def step(self) -> dict[str, Any]:
        """Trains one epoch, and validates if it is time to."""
        start = time.perf_counter()
        loss = self._train()
        self.epoch += 1
        if not math.isfinite(loss):
            raise InputError(f"{self.settings.name} diverged in epoch {self.epoch}. Lower its learning_rate.")
        point = {"epoch": self.epoch, "loss": loss, "seconds": time.perf_counter() - start}
        if self.at_checkpoint and (self.wanted is not None or self.epoch == self.epochs):
            point |= self._validate()
        self.curve.append(point)
        return point

    def _train(self) -> float:
        torch.manual_seed(seed_for(self.seed, "epoch", self.epoch, len(self.model.data.events)))
        self.model.train()
        losses = []
        for batch in self.model.batches(self.shard):
            self.optimiser.zero_grad()
            loss = self.model.loss(batch)
            loss.backward()
            if self.shard.size > 1:
                for parameter in self.model.parameters():
                    if parameter.grad is not None:
                        distributed.all_reduce(parameter.grad)
            self.optimiser.step()
            losses.append(loss.detach())
        mean = torch.stack(losses).mean()
        if self.shard.size > 1:
            distributed.all_reduce(mean)
        return mean.item()

    def _accuracy(self, scorer: Scorer) -> list[float]:
        """NDCG at 10, and at the depth by which the epoch is chosen."""
        assert self.wanted is not None
        depths = 10, self.settings.choose_at or (100 if len(self.queries) < FEW_USERS else 10)
        found = hits(scorer.on(self.model.data.device).top(self.queries, max(depths), self.rules).items, self.wanted)
        return [float(ndcg(found, np.diff(self.wanted.indptr), depth).mean()) for depth in depths]

    @torch.no_grad()
    def _validate(self) -> dict[str, float]:
        scorer, point = self.model.eval().scorer(), {}
        if self.wanted is not None:
            scores = torch.tensor(self._accuracy(scorer), dtype=torch.float64, device=self.model.data.device)
            if self.shard.size > 1:  # workers must agree on when to stop, whatever their rounding
                distributed.broadcast(scores, 0)
            point = dict(zip(("ndcg@10", "criterion"), scores.tolist(), strict=True))
            if point["criterion"] < max((earlier.get("criterion", 0) for earlier in self.curve), default=0):
                return point
        self.best = Fitted(scorer, self.epoch)
        return point

    def result(self) -> Fitted:
        assert self.best is not None, "no epoch has been kept yet"
        return self.best

    def checkpoint(self) -> Checkpoint:
        moments = [_arrays(self.optimiser.state.get(parameter, {})) for parameter in self.model.parameters()]
        return Checkpoint(self.epoch, _arrays(self.model.state_dict()), moments, self.best, list(self.curve))

    def restore(self, saved: Checkpoint) -> None:
        self.epoch, self.best, self.curve = saved.epoch, saved.best, list(saved.curve)
        self.model.load_state_dict(_tensors(saved.weights))
        state = {index: _tensors(moments) for index, moments in enumerate(saved.moments) if moments}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": state})
