"""The settings of a user's own model that has no settings class. It may read any key, so it gets them all."""

import functools
from typing import Literal

from pydantic import Field, NonNegativeFloat

from recray.graph.model import GraphSettings
from recray.models.trainable_settings import Dropout, TrainableSettings


class EveryKey(GraphSettings):
    """Each key that some listed model has, with a default that does nothing where there is one."""

    backbone: Literal["lightgcn", "ngcf", "xsimgcl"] = "lightgcn"
    noise: NonNegativeFloat = 0.0
    dropout: Dropout = 0.0
    served_graph: Literal["augmented", "observed"] = "augmented"
    readout: Literal["mean", "last"] = "mean"
    max_length: int = Field(200, ge=2)


@functools.cache
def with_every_key(inherited: type[TrainableSettings]) -> type[TrainableSettings]:
    """The `inherited` settings class, whose defaults stay, with the keys that it lacks."""
    return EveryKey if issubclass(EveryKey, inherited) else type(inherited.__name__, (inherited, EveryKey), {})
