"""The list of trained models. A model's module, and with it torch, is imported only once a job names the model."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from recray.base.errors import InputError

if TYPE_CHECKING:
    from recray.graph.settings import ModelSettings
    from recray.models.trainable import Model

MODELS = {
    "mf": "recray.graph.models.mf:MF",
    "ngcf": "recray.graph.models.ngcf:NGCF",
    "lightgcn": "recray.graph.models.lightgcn:LightGCN",
    "votegcl": "recray.graph.models.votegcl:VoteGCL",
    "sgl": "recray.graph.models.sgl:SGL",
    "simgcl": "recray.graph.models.simgcl:SimGCL",
    "xsimgcl": "recray.graph.models.xsimgcl:XSimGCL",
    "graphda": "recray.graph.models.graphda:GraphDA",
    "graphaug": "recray.graph.models.graphaug:GraphAug",
    "rlmrec": "recray.graph.models.rlmrec:RLMRecCon",
    "rlmrec-gen": "recray.graph.models.rlmrec:RLMRecGen",
    "kar": "recray.graph.models.kar:KAR",
    "llmrec": "recray.graph.models.llmrec:LLMRec",
    "sasrec": "recray.models.sasrec:SASRec",
}


def is_trainable(name: str) -> bool:
    """Whether `name` is a listed model, or has the form "module:Class". Nothing is imported."""
    return name in MODELS or ":" in name


def load_model(name: str) -> type[Model]:
    """The class of the model `name`, which is a listed one or "module:Class".

    Raises:
        InputError: The name is unknown, or is not that of a `Model` that can be imported.
    """
    if not is_trainable(name):
        raise InputError(f"unknown name {name!r}; choose from {', '.join(MODELS)}, or give module:Class")
    from recray.models.trainable import Model

    module, _, attribute = MODELS.get(name, name).partition(":")
    try:
        found = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, SyntaxError, TypeError, ValueError) as error:
        raise InputError(f"Can't import the model {name}: {error}") from None
    if not (isinstance(found, type) and issubclass(found, Model)):
        raise InputError(f"The model {name} is not a subclass of recray.graph.model.Model.")
    return found


def model_class(settings: ModelSettings) -> type[Model]:
    """The class that `settings` trains."""
    return settings.model_class
