"""A job's settings. Flags, job files and studies all reach them through `override`."""

from __future__ import annotations

import difflib
import enum
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, Field, ValidationError, field_validator

from recray.base.errors import InputError
from recray.base.files import Location
from recray.base.settings import Settings
from recray.data.settings import DataSettings
from recray.evaluation.settings import EvaluationSettings
from recray.graph.models import MODELS, is_trainable
from recray.graph.settings import ModelSettings, RetrieverSettings, TrainSettings
from recray.llm.settings import LlmSettings
from recray.models.baselines import BASELINES
from recray.ranking.rankers import RANKERS
from recray.ranking.settings import RankerSettings
from recray.voting.settings import AugmentSettings, ProfileSettings, RerankSettings

# These map dotted keys or free names to values, so what follows them in a key is one name.
MAPPINGS = ("study.search", "experiment.variants", "experiment.published")
HEADER = "# Written by recray: every setting of this run.\n"
# A run's config.yaml names every setting, so one that lacks these is from format 1, whose runs worked like this.
FORMAT_1_RUN = {"data.split": "last", "llm.audition": False, "llm.verdict_seeds": 1}
Tree = dict[str, Any]
Change = str | Mapping[str, Any]
Model = TypeVar("Model", bound=BaseModel)


class ControlEdges(enum.Enum):
    """What stands in for the added edges."""

    NONE = enum.auto()
    RETRIEVER = enum.auto()
    RANDOM = enum.auto()


@dataclass(frozen=True)
class Control:
    """A `model` trained with other `edges`, which the `description` names, to show what the added ones are worth."""

    model: str
    edges: ControlEdges
    description: str


CONTROLS = {
    "votegcl-no-edges": Control("votegcl", ControlEdges.NONE, "no added edges"),
    "votegcl-retriever-edges": Control("votegcl", ControlEdges.RETRIEVER, "the retriever's first choices"),
    "votegcl-random-edges": Control("votegcl", ControlEdges.RANDOM, "random edges"),
}
DEFAULT_BASELINES = (
    "popularity",
    "trending",
    "buy-again",
    "ease",
    "ease-recent",
    "lightgcn",
    "votegcl-no-edges",
    "votegcl-retriever-edges",
)


class Config(Settings):
    """A job. docs/settings.md explains each key."""

    out: str = Field("runs/latest", min_length=1)
    store: str | None = Field(None, min_length=1)
    seed: int = 0
    data: DataSettings = DataSettings()
    retriever: RetrieverSettings = Field(default_factory=RetrieverSettings)
    augment: AugmentSettings = AugmentSettings()
    model: ModelSettings = Field(default_factory=ModelSettings)
    ranker: RankerSettings = RankerSettings()
    rerank: RerankSettings = RerankSettings()
    profiles: ProfileSettings = ProfileSettings()
    llm: LlmSettings = LlmSettings()
    train: TrainSettings = TrainSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    baselines: list[str] = Field(default_factory=lambda: [*DEFAULT_BASELINES])
    refit: bool = True

    @field_validator("out", "store", mode="before")
    @classmethod
    def _path(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_validator("baselines")
    @classmethod
    def _known(cls, names: list[str]) -> list[str]:
        for name in names:
            if not (name in (*BASELINES, *CONTROLS, *RANKERS) or is_trainable(name)):
                known = ", ".join([*BASELINES, *CONTROLS, *MODELS, *RANKERS])
                raise ValueError(f"unknown system {name!r}; choose from {known}")
        return list(dict.fromkeys(names))

    @field_validator("ranker")
    @classmethod
    def _trainable_members(cls, ranker: RankerSettings) -> RankerSettings:
        for name in ranker.members:
            if not is_trainable(name):
                raise ValueError(f"ranker.members takes trained models, not {name!r}; choose from {', '.join(MODELS)}")
        return ranker

    @property
    def store_folder(self) -> Location:
        """Where stage results and replies go."""
        return Location.of(self.store) if self.store else Location.of(self.out) / "store"

    def changed(self, *changes: Change) -> Config:
        """This job with `changes`: `key=value` texts, or mappings."""
        return build(Config, override(_given(self), changes))

    def sized(self, n_events: int) -> Config:
        """With the defaults that depend on the size of the log filled in."""
        return self.model_copy(update={key: getattr(self, key).sized(n_events) for key in ("model", "retriever")})


def _given(model: BaseModel) -> Tree:
    values = {key: getattr(model, key) for key in model.model_fields_set}
    return {key: _given(value) if isinstance(value, BaseModel) else value for key, value in values.items()}


def _yaml(text: str | bytes, source: object) -> Any:
    """Scalars stay text until a setting's type reads them, so that `007` and `no` mean what was typed."""
    try:
        return _nulls(yaml.load(text, yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{source} is not valid YAML: {error}") from None


def _nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _nulls(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_nulls(item) for item in value]
    return None if value in ("", "~", "null", "Null", "NULL", "None") else value


def _assignments(change: Change, prefix: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(change, str):
        key, equals, text = change.partition("=")
        if not equals or not key:
            raise InputError(f"Expected key=value, not {change!r}.")
        change = {key.strip(): _yaml(text, key) if text.startswith(("[", "{")) else _nulls(text)}
    for name, value in change.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and value and not key.startswith(tuple(f"{name}." for name in MAPPINGS)):
            yield from _assignments(value, f"{key}.")
        else:
            yield key, value


def override(tree: Tree, changes: Iterable[Change]) -> Tree:
    """Of two values for one key, the last wins."""
    for key, value in (pair for change in changes for pair in _assignments(change)):
        *groups, last = key.split(".", 2 if key.startswith(MAPPINGS) else -1)
        node = tree = dict(tree)
        for group in groups:
            node[group] = dict(node[group]) if isinstance(node.get(group), dict) else {}
            node = node[group]
        if not (isinstance(value, Mapping) and not value and last in node and key not in MAPPINGS):
            node[last] = value
    return tree


def read_job(job: str | os.PathLike[str], seen: tuple[str, ...] = ()) -> Tree:
    """A job file, over the one that its `extends` names."""
    file = Location.of(job)
    try:
        text = file.read()
    except OSError:
        raise InputError(f"Can't read the job file {os.fspath(job)}.") from None
    if not isinstance(tree := _yaml(text, file) or {}, dict):
        raise InputError(f"{file} should hold settings, as `key: value` lines.")
    if str(file) in seen:
        raise InputError(f"{file} extends itself.")
    parent = tree.pop("extends", None)
    below = read_job(os.path.join(os.path.dirname(job), str(parent)), (*seen, str(file))) if parent else {}
    return override(below, [FORMAT_1_RUN, tree] if text.startswith(HEADER.encode()) else [tree])


def keys(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    """The dotted key of each of a `model`'s settings, after `prefix`."""
    if issubclass(model, ModelSettings):  # these have their models' own keys too
        yield from (prefix + name for name in model.known_keys())
        return
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from keys(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name


def build(model: type[Model], tree: Tree, prefix: str = "") -> Model:
    """Checks a `tree` of values against a `model` of settings. Faults name their key, after `prefix`."""
    try:
        return model.model_validate(tree)
    except ValidationError as error:
        problems, known = [], list(keys(model, prefix))
        for fault in error.errors():
            key = prefix + ".".join(str(part) for part in fault["loc"] if "[" not in str(part))
            if fault["type"] == "extra_forbidden":
                key = next(_assignments({key: fault["input"]}))[0]
                close = difflib.get_close_matches(key, known, 1, 0.75) or [k for k in known if k.endswith(f".{key}")]
                problems.append(f"Unknown setting {key}." + (f" Did you mean {' or '.join(close)}?" if close else ""))
            else:
                problems.append(f"{key}: {fault['msg'].removeprefix('Value error, ')}")
        raise InputError("\n".join(problems)) from None
