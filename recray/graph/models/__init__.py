"""The trainable models, by name."""

import importlib

from recray.base.errors import InputError
from recray.graph.model import Model
from recray.graph.models.graphaug import GraphAug
from recray.graph.models.graphda import GraphDA
from recray.graph.models.kar import KAR
from recray.graph.models.lightgcn import LightGCN
from recray.graph.models.llmrec import LLMRec
from recray.graph.models.mf import MF
from recray.graph.models.ngcf import NGCF
from recray.graph.models.rlmrec import RLMRecCon, RLMRecGen
from recray.graph.models.sasrec import SASRec
from recray.graph.models.sgl import SGL
from recray.graph.models.simgcl import SimGCL
from recray.graph.models.votegcl import VoteGCL, VoteNGCF, VoteXSimGCL
from recray.graph.models.xsimgcl import XSimGCL
from recray.graph.settings import ModelSettings

MODELS: dict[str, type[Model]] = {
    "mf": MF,
    "ngcf": NGCF,
    "lightgcn": LightGCN,
    "sgl": SGL,
    "simgcl": SimGCL,
    "xsimgcl": XSimGCL,
    "graphda": GraphDA,
    "graphaug": GraphAug,
    "rlmrec": RLMRecCon,
    "rlmrec-gen": RLMRecGen,
    "kar": KAR,
    "llmrec": LLMRec,
    "sasrec": SASRec,
}
VOTEGCL_OVER: dict[str, type[Model]] = {"lightgcn": VoteGCL, "ngcf": VoteNGCF, "xsimgcl": VoteXSimGCL}


def model_class(settings: ModelSettings) -> type[Model]:
    if settings.name == "votegcl":
        return VOTEGCL_OVER[settings.backbone]
    if settings.name in MODELS:
        return MODELS[settings.name]
    module, _, name = settings.name.partition(":")
    try:
        found = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Can't import the model {settings.name}: {error}") from None
    if not (isinstance(found, type) and issubclass(found, Model)):
        raise InputError(f"The model {settings.name} is not a subclass of recray.graph.model.Model.")
    return found
