"""Trains the reward model. Importing this loads torch, which a trained reward does without."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from recray.ranking.reward import CLIP, Examples, Recipe, Reward

BATCH, LEARNING_RATE, WEIGHT_DECAY = 64, 0.01, 0.1
LINEAR_LEARNING_RATE, LINEAR_WEIGHT_DECAY = 0.02, 0.01
INITIAL_SPREAD = 0.05
NEGATIVES = 48  # drawn afresh from each list at each step
AVERAGING = 0.99  # the result is a moving average of the steps' weights
PATIENCE = 3
VALIDATION_LISTS = 4000  # the epoch is chosen on at most so many
SCALING_LISTS = 1000  # of each part, give the features' means and spreads
LISTS_AN_EPOCH, MOST_PASSES = 2000, 10  # a small log needs more steps than one pass gives


def listwise_loss(scores: Tensor, real: Tensor) -> Tensor:
    """Maximum-entropy IRL over one step: the softmax likelihood of the first candidate.

    Args:
        scores: Lists x candidates x members.
        real: Flags the candidates that exist.
    """
    return -scores.masked_fill(~real[:, :, None], -torch.inf).log_softmax(1)[:, 0].mean()


def pointwise_loss(scores: Tensor, real: Tensor) -> Tensor:
    """The logistic loss of each candidate alone. The arguments are those of `listwise_loss`."""
    losses = functional.softplus(torch.cat([-scores[:, :1], scores[:, 1:]], 1))
    return (losses * real[:, :, None]).sum(1).mean()


def _forward(layers: list[Tensor], values: Tensor) -> Tensor:
    """Rows x features to rows x members. The members' first layers are one wide matrix."""
    values = torch.addmm(layers[1], values, layers[0])
    if len(layers) == 2:
        return values
    return values.relu_() @ torch.block_diag(*layers[2]).T


def _every(examples: Examples, most: int) -> Examples:
    """At most so many lists, evenly spaced."""
    some = slice(None, None, len(examples) // most + 1)
    return Examples(np.ascontiguousarray(examples.features[some]), examples.real[some])


def _initial(parts: list[Examples], recipe: Recipe, generator: torch.Generator) -> Reward:
    samples = [_every(part, SCALING_LISTS) for part in parts]
    rows = np.concatenate([sample.features[sample.real] for sample in samples]).astype(np.float32)
    width, spread = rows.shape[1], rows.std(0)
    units = recipe.members * recipe.hidden
    shapes = [(width, units), (units,), (recipe.members, recipe.hidden)]
    layers = [torch.randn(shape, generator=generator).numpy() * np.float32(INITIAL_SPREAD) for shape in shapes]
    if not recipe.hidden:
        layers = [np.zeros((width, 1), np.float32), np.zeros(1, np.float32)]
    scale = np.where(spread > 1e-3, 1 / (spread + 1e-6), 0).astype(np.float32)
    return Reward(centre=rows.mean(0), scale=scale, layers=layers, epochs=0)


@dataclass(frozen=True)
class _Batch:
    """Lists of the item taken and some others: `features` has a row for each entry of `real`."""

    features: Tensor
    real: Tensor


def _batches(parts: list[Examples], generator: torch.Generator) -> Iterator[_Batch]:
    """One epoch's."""
    passes = int(np.clip(LISTS_AN_EPOCH // sum(map(len, parts)), 1, MOST_PASSES))
    plan = [
        (part, rows) for part in parts * passes for rows in torch.randperm(len(part), generator=generator).split(BATCH)
    ]
    for index in torch.randperm(len(plan), generator=generator).tolist():
        part, rows = plan[index]
        features, real = torch.from_numpy(part.features), torch.from_numpy(part.real)
        lots = torch.rand(len(rows), real.shape[1], generator=generator)
        lots[:, 0] = 2  # the item taken always comes first
        places = lots.topk(min(NEGATIVES + 1, real.shape[1])).indices
        cells = (rows[:, None] * real.shape[1] + places).flatten()
        yield _Batch(features.flatten(0, 1).index_select(0, cells), real.flatten()[cells].view(len(rows), -1))


def _epochs(
    parts: list[Examples], recipe: Recipe, start: Reward, generator: torch.Generator
) -> Iterator[list[np.ndarray]]:
    """The averaged layers after each epoch, without end."""
    layers = [torch.tensor(layer, requires_grad=True) for layer in start.layers]
    averaged = [layer.detach().clone() for layer in layers]
    centre, scale = torch.from_numpy(start.centre), torch.from_numpy(start.scale)
    rate, decay = (LEARNING_RATE, WEIGHT_DECAY) if recipe.hidden else (LINEAR_LEARNING_RATE, LINEAR_WEIGHT_DECAY)
    optimiser = torch.optim.AdamW(layers, rate, weight_decay=decay, fused=True)
    objective = listwise_loss if recipe.listwise else pointwise_loss
    steps = 0
    while True:
        for batch in _batches(parts, generator):
            scores = _forward(layers, (batch.features - centre).mul_(scale).clamp_(-CLIP, CLIP))
            optimiser.zero_grad()
            objective(scores.view(len(batch.real), -1, scores.shape[1]), batch.real).backward()
            optimiser.step()
            steps += 1
            forgetting = 0 if start.epochs else 4 / (steps + 3)  # random weights must soon leave the average
            for mean, layer in zip(averaged, layers, strict=True):
                mean.lerp_(layer.detach(), max(1 - AVERAGING, forgetting))
        yield [mean.numpy().copy() for mean in averaged]


def fit_reward(
    parts: list[Examples],
    recipe: Recipe,
    epochs: int,
    seed: int,
    validation: Examples | None = None,
    warm: Reward | None = None,
) -> Reward:
    """Trains a reward model.

    Args:
        parts: The examples.
        recipe: The model's shape and loss.
        epochs: At most so many.
        seed: Of the first weights and the batches.
        validation: The epoch with the best likelihood on these is kept; without them, the last.
        warm: A trained model to go on from.
    """
    generator = torch.Generator().manual_seed(seed)
    parts = [part for part in parts if len(part)]
    best = start = warm or _initial(parts, recipe, generator)
    validation = _every(validation, VALIDATION_LISTS) if validation else None
    lowest = np.inf
    for epoch, layers in zip(range(1, epochs + 1), _epochs(parts, recipe, start, generator), strict=False):
        reward = replace(start, layers=layers, epochs=epoch)
        if validation is None:
            best = reward
            continue
        scores = torch.from_numpy(reward(validation.features))[:, :, None]
        loss = listwise_loss(scores, torch.from_numpy(validation.real)).item()
        if loss < lowest:
            best, lowest = reward, loss
        elif epoch - best.epochs >= PATIENCE:
            break
    return best
