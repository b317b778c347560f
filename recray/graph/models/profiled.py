"""The base of the models that read LLM-written profiles."""

import numpy as np
import torch
from torch import nn

from recray.base.codec import record
from recray.graph.model import FitData
from recray.graph.models.lightgcn import LightGCN
from recray.graph.settings import ModelSettings


@record
class Profiles:
    """Frozen text embeddings. Users and items with no profile have zeros, or lie past the end."""

    users: np.ndarray
    items: np.ndarray


class ProfiledModel(LightGCN):
    needs: tuple[str, ...] = ("profiles",)

    def __init__(self, data: FitData, settings: ModelSettings) -> None:
        super().__init__(data, settings)
        given: Profiles = data.extras[self.needs[0]]
        users = np.pad(given.users, ((0, self.n_users - len(given.users)), (0, 0)))
        items = np.pad(given.items, ((0, data.events.n_items - len(given.items)), (0, 0)))[data.items]
        self.profiles = torch.from_numpy(np.concatenate([users, items])).to(data.device)
        self.has_profile = self.profiles.any(1, keepdim=True)
        self.text_dim = self.profiles.shape[1]


def mlp(inputs: int, outputs: int, hidden: int | None = None) -> nn.Module:
    hidden = hidden or (inputs + outputs) // 2
    return nn.Sequential(nn.Linear(inputs, hidden), nn.LeakyReLU(), nn.Linear(hidden, outputs))
