"""The base of the models that read LLM-written profiles."""

from typing import ClassVar

import numpy as np
import torch
from torch import nn

from recray.base.codec import record
from recray.graph.models.lightgcn import LightEncoder, LightEncoderSettings
from recray.models.trainable import FitData


@record
class Profiles:
    """Frozen text embeddings. Users and items with no profile have zeros, or lie past the end.

    Attributes:
        users: Users x the text's width.
        items: Items x the text's width.
    """

    users: np.ndarray
    items: np.ndarray


def _with_rows(vectors: np.ndarray, count: int) -> np.ndarray:
    return np.pad(vectors, ((0, count - len(vectors)), (0, 0)))


class ProfiledModel(LightEncoder):
    """LightGCN's encoder, and the `Profiles` that the first of `needs` names.

    Attributes:
        profiles: Nodes x `text_dim`.
        has_profile: Nodes x 1 flags.
    """

    needs: ClassVar[tuple[str, ...]] = ("profiles",)

    def __init__(self, data: FitData, settings: LightEncoderSettings) -> None:
        super().__init__(data, settings)
        given: Profiles = data.extras[self.needs[0]]
        users = _with_rows(given.users, self.n_users)
        items = _with_rows(given.items, data.events.n_items)[data.items]
        self.profiles = torch.from_numpy(np.concatenate([users, items])).to(data.device)
        self.has_profile = self.profiles.any(1, keepdim=True)
        self.text_dim = self.profiles.shape[1]


def mlp(inputs: int, outputs: int, hidden: int | None = None) -> nn.Module:
    """Two layers from width `inputs` to width `outputs`. The `hidden` width is midway unless given."""
    hidden = hidden or (inputs + outputs) // 2
    return nn.Sequential(nn.Linear(inputs, hidden), nn.LeakyReLU(), nn.Linear(hidden, outputs))
