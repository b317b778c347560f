"""A small log with four planted groups, and all that any model needs to train on it."""

import importlib.metadata

import numpy as np
import torch
from packaging.requirements import Requirement

from recray.data.interactions import Interactions
from recray.graph.model import GraphModel
from recray.graph.models import MODELS
from recray.graph.models.profiled import Profiles
from recray.graph.settings import ModelSettings
from recray.models.scorer import Embeddings
from recray.models.trainable import FitData
from recray.training.loop import Training
from recray.training.sharding import WHOLE
from tests.support import planted

CPU = torch.device("cpu")
# Where recray declares DGL, its tests run, and fail if it is missing or broken.
DGL_IS_DECLARED = any(
    requirement.name == "dgl" and (requirement.marker is None or requirement.marker.evaluate())
    for requirement in map(Requirement, importlib.metadata.requires("recray"))
)
KERNELS = ["torch", "dgl"] if DGL_IS_DECLARED else ["torch"]

EVENTS = planted()
TARGETS = planted(length=1, seed=1)
USERS, ITEMS = np.arange(80), np.arange(60)
EDGES = Interactions.of_pairs(USERS[:20], USERS[:20] % 4 + 4 * (USERS[:20] % 15), 80, 60)
USER_TEXT, ITEM_TEXT = (
    (np.eye(4)[ids % 4] + np.random.default_rng(0).normal(0, 0.1, (len(ids), 4))).astype("f4") for ids in (USERS, ITEMS)
)
PROFILED_USERS = 70
EXTRAS = {
    "profiles": Profiles(USER_TEXT[:PROFILED_USERS], ITEM_TEXT),
    "factors": Profiles(USER_TEXT[:PROFILED_USERS], ITEM_TEXT),
    "triples": np.column_stack([USERS, USERS % 4, (USERS + 1) % 4]),
    "teacher": Embeddings(ITEM_TEXT, np.ones(60, bool), USER_TEXT),
}


class OneHop(GraphModel):
    """A user's own model, with a loss of its own that mixes the columns."""

    def encode(self, graph, rows):
        return (self.table + graph.hop(self.table)).index_select(0, rows)

    def added_loss(self, batch, anchors):
        return 0.01 * (self.table[batch.user] - self.table[batch.liked]).norm(dim=1).mean()


VARIANTS = {name: {"name": name} for name in MODELS}
VARIANTS |= {f"votegcl over {name}": {"backbone": name} for name in ("ngcf", "xsimgcl")}
VARIANTS["from outside"] = {"name": "tests.graph.toy:OneHop"}


def settings_of(variant, **changes):
    small = {"dim": 16, "epochs": 25, "batch_size": 128, "patience": None}
    return ModelSettings(**small | VARIANTS[variant] | changes)


def training(variant, targets=None, length=None, events=EVENTS, device=CPU, kernel="auto", shard=WHOLE, **changes):
    settings = settings_of(variant, **changes)
    data = FitData(events, EDGES if settings.model_class.uses_added_edges else None, EXTRAS, device, kernel)
    return Training(data, settings, 0, targets, length, shard=shard)


def finish(run):
    while not run.done:
        run.step()
    return run.result()
