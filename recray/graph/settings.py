"""Settings of a trained model, and of the workers that train it."""

from __future__ import annotations

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from recray.base.settings import Settings

_CONTRAST = {"cl_weight": 0.1, "temperature": 0.2}
# These have a schedule of their own while their contrast is on. BPR alone would be under-trained by it.
_CONTRASTIVE = ("votegcl", "sgl", "simgcl", "xsimgcl", "graphaug")
SMOOTHING, CONTRAST_RATE = 6, 0.004
NARROW = 64  # narrower vectors grow too slowly at that rate to get past the contrast, so they keep the usual one
# Where a model's defaults differ from the fields' own.
OWN_DEFAULTS: dict[str, dict[str, Any]] = {
    "mf": {"l2": 0.01},
    "ngcf": {"dim": 128, "learning_rate": 0.005, "dropout": 0.1},
    "lightgcn": {"l2": 0.003},
    "votegcl": _CONTRAST,
    "sgl": _CONTRAST | {"dropout": 0.1},
    "simgcl": _CONTRAST | {"noise": 0.1},
    "xsimgcl": _CONTRAST | {"temperature": 0.15, "noise": 0.2},
    "graphda": {"l2": 0.003},
    "graphaug": _CONTRAST | {"temperature": 0.9},
    "rlmrec": {"cl_weight": 0.01},
    "rlmrec-gen": {"cl_weight": 0.1, "dropout": 0.1},
    "kar": {},
    "llmrec": {},
    "sasrec": {"dim": 64, "learning_rate": 0.003, "dropout": 0.1, "patience": 4, "eval_every": 2},
}
WIDTHS = ((250_000, 256), (500_000, 128), (float("inf"), 64))  # by training events
_SHARED = (
    "dim",
    "layers",
    "epochs",
    "batch_size",
    "learning_rate",
    "smoothing",
    "patience",
    "eval_every",
    "choose_at",
    "l2",
    "contrast_block",
)


class ModelSettings(Settings):
    name: str = "votegcl"
    backbone: Literal["lightgcn", "ngcf", "xsimgcl"] = "lightgcn"
    dim: int = Field(256, ge=1, le=4096)
    layers: int = Field(2, ge=0, le=16)
    epochs: int = Field(40, ge=1)
    batch_size: int | None = Field(None, ge=1)
    learning_rate: float = Field(0.01, gt=0)
    smoothing: int = Field(0, ge=0, le=64)
    l2: float = Field(0.0, ge=0)
    patience: int | None = Field(8, ge=1)
    eval_every: int = Field(4, ge=1)
    choose_at: int | None = Field(None, ge=1, le=1000)
    cl_weight: float = Field(0.0, ge=0)
    temperature: float = Field(0.2, ge=0.03)
    contrast_block: int = Field(128, ge=2)
    noise: float = Field(0.0, ge=0)
    dropout: float = Field(0.0, ge=0, lt=1)
    served_graph: Literal["augmented", "observed"] = "augmented"
    readout: Literal["mean", "last"] = "mean"
    max_length: int = Field(200, ge=2)

    @model_validator(mode="after")
    def _own_defaults(self) -> Self:
        if self.name not in OWN_DEFAULTS and ":" not in self.name:
            raise ValueError(f"unknown name {self.name!r}; choose from {', '.join(OWN_DEFAULTS)}, or give module:Class")
        own = (OWN_DEFAULTS[self.backbone] if self.name == "votegcl" else {}) | OWN_DEFAULTS.get(self.name, {})
        if self.name in _CONTRASTIVE and (self.cl_weight or "cl_weight" not in self.model_fields_set):
            own |= {"smoothing": SMOOTHING} | ({"learning_rate": CONTRAST_RATE} if self.dim >= NARROW else {})
        # They are not marked as given, so that a later change of `name` brings its own.
        self.__dict__.update({key: value for key, value in own.items() if key not in self.model_fields_set})
        return self

    @property
    def key(self) -> dict[str, Any]:
        """What names a fit in the store. Stores from 0.1.0 hold their fits under keys that lack `smoothing`."""
        return self.model_dump(mode="json", exclude=None if self.smoothing else {"smoothing"})

    def sized(self, n_events: int) -> Self:
        """Unless it was given, the width narrows on a large log, where time and memory count for more."""
        if "dim" in self.model_fields_set:
            return self
        return self.model_copy(update={"dim": min(self.dim, next(dim for most, dim in WIDTHS if n_events <= most))})

    def rival(self, name: str) -> ModelSettings:
        """Another model with this one's width and the changes to its schedule, and its own defaults for the rest.

        Changes are told by value, so that a run's config.yaml, which names every setting, gives the same rivals.
        """
        usual = ModelSettings(name=self.name, backbone=self.backbone, dim=self.dim, cl_weight=self.cl_weight)
        keys = _SHARED if (name == "sasrec") == (self.name == "sasrec") else ("epochs",)
        own = {key: getattr(self, key) for key in keys if key == "dim" or getattr(self, key) != getattr(usual, key)}
        return ModelSettings(name=name, **own)


class RetrieverSettings(ModelSettings):
    name: str = "lightgcn"


class TrainSettings(Settings):
    workers: int = Field(1, ge=1)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    kernel: Literal["auto", "dgl", "torch"] = "auto"
    runtime_env: str | None = None
