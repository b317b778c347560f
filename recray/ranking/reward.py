"""The reward model: an ensemble of small networks, or one linear map, trained on lists of candidates."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from recray.base.codec import record
from recray.base.parallel import blocks

CLIP = 8.0  # standard deviations
ROWS_AT_A_TIME = 2048


@record
class Examples:
    """Lists of candidates. The item that the user took is each list's first.

    Args:
        features: Lists x candidates x features, float16.
        real: Flags the places that hold a candidate.
    """

    features: np.ndarray
    real: np.ndarray

    def __len__(self) -> int:
        return len(self.real)

    @staticmethod
    def join(parts: list[Examples]) -> Examples:
        """One part's lists after another's."""
        if len(parts) == 1:
            return parts[0]
        features = np.concatenate([part.features for part in parts])
        return Examples(features, np.concatenate([part.real for part in parts]))


@dataclass(frozen=True)
class Recipe:
    """A reward model's shape and loss.

    Args:
        hidden: The units of each network; 0 for a linear reward.
        members: The networks in the ensemble.
        listwise: Whether it learns by the softmax over a list, and not from each candidate alone.
    """

    hidden: int
    members: int
    listwise: bool


@record
class Reward:
    """The mean of an ensemble's networks, or one linear map, over standardised features.

    Args:
        centre: The features' means.
        scale: One over their standard deviations.
        layers: A weight and a bias; then, unless it is linear, the output weights, members x hidden.
        epochs: How long it was trained.
        columns: The features' names, where they are known.
    """

    centre: np.ndarray
    scale: np.ndarray
    layers: list[np.ndarray]
    epochs: int
    columns: list[str] | None = None

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        inputs = rows - self.centre
        inputs *= self.scale
        units = inputs.clip(-CLIP, CLIP, out=inputs) @ self.layers[0]
        units += self.layers[1]
        if len(self.layers) == 2:
            return units[:, 0]
        return np.maximum(units, 0, out=units) @ (self.layers[2].ravel() / len(self.layers[2]))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """From ... x columns to ..., higher for better."""
        rows = features.reshape(-1, features.shape[-1])
        scores = [self._scores(rows[part]) for part in blocks(len(rows), ROWS_AT_A_TIME)]
        return np.concatenate(scores).reshape(features.shape[:-1])

    def importances(self) -> np.ndarray:
        """For each column, the root of the summed squares of its paths' weights to the score."""
        paths = self.layers[0] if len(self.layers) == 2 else self.layers[0] * self.layers[2].ravel()
        return np.linalg.norm(paths, axis=1) * (self.scale > 0)
