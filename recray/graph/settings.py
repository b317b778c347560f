"""The `model`, `retriever` and `train` groups of a job's settings. Each model's own are beside the model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from recray.base.settings import Settings
from recray.graph.models import MODELS, load_model
from recray.graph.source import source_digest
from recray.models.trainable_settings import TrainableSettings

if TYPE_CHECKING:
    from recray.models.trainable import Model

# The widest default vectors for a log of at most so many training events.
WIDTHS = ((250_000, 256), (500_000, 128), (float("inf"), 64))
# What a rival takes over where the user has changed it, so that the comparison is fair.
SHARED_WITH_RIVALS = (*TrainableSettings.model_fields, "layers", "smoothing", "l2", "contrast_block")


def _declaring_classes() -> dict[str, type[TrainableSettings]]:
    """For each key that a listed model has, a settings class that declares it. This imports every model."""
    classes = [load_model(name).settings_class() for name in MODELS]
    return {key: declaring for declaring in classes for key in declaring.model_fields}


class ModelSettings(TrainableSettings):
    """A model's name and its settings, as a job gives them. Making one imports the model's module.

    The named model's own settings class checks the keys and fills in the defaults, and all are attributes here.
    A key that only other models have is checked and kept but never read, so one job file serves several models.

    Attributes:
        name: One of `MODELS`, or "module:Class".
    """

    model_config = ConfigDict(extra="allow")

    name: str = "votegcl"
    _source: str | None = None  # read once, so that an edit during a run does not rename its fits

    @classmethod
    def known_keys(cls) -> list[str]:
        """Every key that some listed model has."""
        return ["name", *_declaring_classes()]

    @model_validator(mode="after")
    def _fill_in_the_models_defaults(self) -> Self:
        own_class = self._own_class()
        given = {key: value for key, value in self._values().items() if key in self.model_fields_set}
        checked = {}
        for key in given.keys() - own_class.model_fields.keys():
            if declaring := _declaring_classes().get(key):  # else the model's own class refuses it
                checked[key] = getattr(declaring.model_validate({key: given.pop(key)}), key)
        # Defaults are not marked as given, so that a later change of `name` brings its own.
        assert self.model_extra is not None
        for key, value in (dict(own_class.model_validate(given)) | checked).items():
            (self.__dict__ if key in type(self).model_fields else self.model_extra)[key] = value
        if self.name not in MODELS and self._source is None:
            self._source = source_digest(self.model_class)
        return self

    def _own_class(self) -> type[TrainableSettings]:
        declared = self.model_class.settings_class()
        if self.name in MODELS or not declared.__module__.startswith("recray."):
            return declared
        from recray.graph.custom_settings import with_every_key

        return with_every_key(declared)

    def _values(self) -> dict[str, Any]:
        return {key: value for key, value in self if key != "name"}

    @property
    def model_class(self) -> type[Model]:
        """The class that is trained. Its flags say what it needs and what it can do."""
        return load_model(self.name).variant(self._values())

    @property
    def own(self) -> TrainableSettings:
        """The settings that the model reads, as an instance of its own settings class."""
        own_class, values = self._own_class(), self._values()
        return own_class.model_validate({key: values[key] for key in own_class.model_fields})

    @property
    def key(self) -> dict[str, Any]:
        """What names a fit in the store: the settings that the model reads, and the source of a user's own model."""
        key = {"name": self.name} | self.own.model_dump(mode="json")
        return key | {"source": self._source} if self._source else key

    def sized(self, n_events: int) -> Self:
        """Narrows the default width for a log of `n_events`: on a large one, time and memory count for more."""
        if "dim" in self.model_fields_set:
            return self
        widest = next(dim for most_events, dim in WIDTHS if n_events <= most_events)
        return self.model_copy(update={"dim": min(self.dim, widest)})

    def rival(self, name: str) -> ModelSettings:
        """The model `name` with this one's width and the changes to its schedule, and its own defaults for the rest.

        Between a sequence model and a graph model, only the number of epochs passes. Changes are told by value, so
        that a run's config.yaml, which names every setting, gives the same rivals as the job did.
        """
        values = self._values()
        unshared = {key: value for key, value in values.items() if key not in SHARED_WITH_RIVALS}
        usual = ModelSettings(name=self.name, dim=self.dim, **unshared)._values()
        changed = {key: value for key, value in values.items() if key not in usual or value != usual[key]}
        if load_model(name).reads_history == self.model_class.reads_history:
            passed = {"dim": self.dim} | {key: changed[key] for key in SHARED_WITH_RIVALS if key in changed}
        else:
            passed = {"epochs": self.epochs} if "epochs" in changed else {}
        return ModelSettings.model_validate({"name": name} | passed)


class RetrieverSettings(ModelSettings):
    """The model that makes the shortlists for the votes."""

    name: str = "lightgcn"


class TrainSettings(Settings):
    """Where models are trained.

    Attributes:
        workers: Ray Train workers that share each fit.
        device: "auto" takes GPUs if the cluster has any.
        kernel: What sums over a graph's neighbours. "auto" takes DGL where it has the device and is the faster.
        runtime_env: A YAML file with a Ray runtime environment for the workers.
    """

    workers: int = Field(1, ge=1)
    device: Literal["auto", "cpu", "cuda"] = "auto"
    kernel: Literal["auto", "dgl", "torch"] = "auto"
    runtime_env: str | None = None
