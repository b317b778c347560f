"""The reward model: an ensemble of small networks, or one linear map, trained on lists of candidates."""

from __future__ import annotations

import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from recray.base.codec import record
from recray.base.parallel import blocks
from recray.ranking.recommender import Ranker

BATCH, LEARNING_RATE, WEIGHT_DECAY = 64, 0.01, 0.1
NEGATIVES = 48  # drawn afresh from each list at each step
AVERAGING = 0.99
PATIENCE = 3
VALIDATION_LISTS = 4000  # the epoch is chosen on at most so many
CLIP = 8.0


@record
class Examples:
    """Lists x candidates x features. The item that the user took is each list's first."""

    features: np.ndarray  # float16
    real: np.ndarray

    def __len__(self) -> int:
        return len(self.real)

    @staticmethod
    def join(parts: list[Examples]) -> Examples:
        if len(parts) == 1:
            return parts[0]
        return Examples(
            np.concatenate([part.features for part in parts]), np.concatenate([part.real for part in parts])
        )


def _forward(layers: list[Tensor], values: Tensor) -> Tensor:
    """Rows x features to rows x members. The members' first layers are one wide matrix."""
    values = torch.addmm(layers[1], values, layers[0])
    if len(layers) == 2:
        return values
    return values.relu_() @ torch.block_diag(*layers[2]).T


@record
class Reward(Ranker):
    """The mean of an ensemble's networks, or one linear map, over standardised features."""

    centre: np.ndarray
    scale: np.ndarray
    layers: list[np.ndarray]  # weight and bias; then, unless it is linear, members x hidden output weights
    epochs: int

    def inputs(self, features: Tensor) -> Tensor:
        return (features - torch.from_numpy(self.centre)).mul_(torch.from_numpy(self.scale)).clamp_(-CLIP, CLIP)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        rows = torch.from_numpy(features).flatten(0, -2)
        layers = [torch.from_numpy(layer) for layer in self.layers]
        scores = [_forward(layers, self.inputs(rows[part])).mean(1) for part in blocks(len(rows), 4096)]
        return torch.cat(scores).view(features.shape[:-1]).numpy()


@dataclass(frozen=True)
class Recipe:
    hidden: int  # 0 for a linear reward
    members: int
    listwise: bool


def listwise_loss(scores: Tensor, real: Tensor) -> Tensor:
    """Maximum-entropy IRL over one step: the softmax likelihood of the first candidate."""
    return -scores.masked_fill(~real[:, :, None], -torch.inf).log_softmax(1)[:, 0].mean()


def pointwise_loss(scores: Tensor, real: Tensor) -> Tensor:
    losses = functional.softplus(torch.cat([-scores[:, :1], scores[:, 1:]], 1))
    return (losses * real[:, :, None]).sum(1).mean()


def _initial(parts: list[Examples], recipe: Recipe, generator: torch.Generator) -> Reward:
    rows = np.concatenate([p.features[:: len(p) // 1000 + 1][p.real[:: len(p) // 1000 + 1]] for p in parts]).astype(
        "f4"
    )
    width, spread = rows.shape[1], rows.std(0)
    shapes = [
        (width, recipe.members * recipe.hidden),
        (recipe.members * recipe.hidden,),
        (recipe.members, recipe.hidden),
    ]
    layers = [torch.randn(shape, generator=generator).numpy() * np.float32(0.05) for shape in shapes]
    if not recipe.hidden:
        layers = [np.zeros((width, 1), np.float32), np.zeros(1, np.float32)]
    return Reward(rows.mean(0), np.where(spread > 1e-3, 1 / (spread + 1e-6), 0).astype(np.float32), layers, 0)


def fit_reward(
    parts: list[Examples],
    recipe: Recipe,
    epochs: int,
    seed: int,
    validation: Examples | None = None,
    warm: Reward | None = None,
) -> Reward:
    """Keeps the epoch with the best likelihood on `validation`, or the last one."""
    generator = torch.Generator().manual_seed(seed)
    parts = [part for part in parts if len(part)]
    best = start = warm or _initial(parts, recipe, generator)
    layers = [torch.tensor(layer, requires_grad=True) for layer in start.layers]
    averaged = [layer.detach().clone() for layer in layers]
    rate = LEARNING_RATE if recipe.hidden else 2 * LEARNING_RATE
    optimiser = torch.optim.AdamW(layers, rate, weight_decay=WEIGHT_DECAY if recipe.hidden else 0.01, fused=True)
    objective = listwise_loss if recipe.listwise else pointwise_loss
    tensors = [(torch.from_numpy(part.features), torch.from_numpy(part.real)) for part in parts]
    passes = max(1, 2000 // max(sum(map(len, parts)), 200))  # a small log needs more steps than one pass gives
    lowest, steps = np.inf, 0
    if validation is not None:
        some = slice(None, None, len(validation) // VALIDATION_LISTS + 1)
        validation = Examples(np.ascontiguousarray(validation.features[some]), validation.real[some])
    for epoch in range(1, epochs + 1):
        batches = [
            (features, real, rows)
            for features, real in tensors * passes
            for rows in torch.randperm(len(real), generator=generator).split(BATCH)
        ]
        for index in torch.randperm(len(batches), generator=generator).tolist():
            features, real, rows = batches[index]
            places = torch.rand(len(rows), real.shape[1], generator=generator)
            places[:, 0] = 2
            cells = (rows[:, None] * real.shape[1] + places.topk(min(NEGATIVES + 1, real.shape[1])).indices).flatten()
            scores = _forward(layers, start.inputs(features.flatten(0, 1).index_select(0, cells)))
            optimiser.zero_grad()
            objective(scores.view(len(rows), -1, scores.shape[1]), real.flatten()[cells].view(len(rows), -1)).backward()
            optimiser.step()
            steps += 1
            for mean, layer in zip(averaged, layers, strict=True):
                mean.lerp_(layer.detach(), max(1 - AVERAGING, 0 if warm else 4 / (steps + 3)))
        reward = Reward(start.centre, start.scale, copy.deepcopy([mean.numpy() for mean in averaged]), epoch)
        if validation is None or not len(validation):
            best = reward
            continue
        scored = torch.from_numpy(reward(validation.features))[:, :, None]
        loss = listwise_loss(scored, torch.from_numpy(validation.real)).item()
        if loss < lowest:
            best, lowest = reward, loss
        elif epoch - best.epochs >= PATIENCE:
            break
    return best
