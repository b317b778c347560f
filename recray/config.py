"""A job's settings. Flags, job files and studies all reach them through `override`."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, Field, ValidationError, field_validator

from recray.base.errors import InputError
from recray.base.files import Location
from recray.base.settings import Settings
from recray.data.settings import DataSettings
from recray.evaluation.settings import EvaluationSettings
from recray.graph.settings import OWN_DEFAULTS, ModelSettings, RetrieverSettings, TrainSettings
from recray.llm.settings import LlmSettings
from recray.ranking.settings import RANKERS, RankerSettings
from recray.voting.settings import AugmentSettings, ProfileSettings, RerankSettings

SIMPLE = ("random", "popularity", "ease", "ease-recent")
CONTROLS = ("votegcl-no-edges", "votegcl-retriever-edges", "votegcl-random-edges")
# These map dotted keys or free names to values, so what follows them in a key is one name.
MAPPINGS = ("study.search", "experiment.variants", "experiment.published")
HEADER = "# Written by recray: every setting of this run.\n"
# A run's config.yaml that lacks one of these was written before it existed, and means this value.
ADDED_SINCE = {"model.smoothing": 0, "retriever.smoothing": 0}
Tree = dict[str, Any]
Change = str | Mapping[str, Any]
Model = TypeVar("Model", bound=BaseModel)


class Config(Settings):
    out: str = Field("runs/latest", min_length=1)
    store: str | None = Field(None, min_length=1)
    seed: int = 0
    data: DataSettings = DataSettings()
    retriever: RetrieverSettings = RetrieverSettings()
    augment: AugmentSettings = AugmentSettings()
    model: ModelSettings = ModelSettings()
    ranker: RankerSettings = RankerSettings()
    rerank: RerankSettings = RerankSettings()
    profiles: ProfileSettings = ProfileSettings()
    llm: LlmSettings = LlmSettings()
    train: TrainSettings = TrainSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    baselines: list[str] = Field(default_factory=lambda: [*SIMPLE[1:], "lightgcn", *CONTROLS[:2]])
    refit: bool = True

    @field_validator("out", "store", mode="before")
    @classmethod
    def _path(cls, value: Any) -> Any:
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    @field_validator("baselines")
    @classmethod
    def _known(cls, names: list[str]) -> list[str]:
        known = [*SIMPLE, *CONTROLS, *OWN_DEFAULTS, *RANKERS]
        for name in names:
            if name not in known and ":" not in name:
                raise ValueError(f"unknown system {name!r}; choose from {', '.join(known)}")
        return list(dict.fromkeys(names))

    @property
    def store_folder(self) -> Location:
        return Location.of(self.store) if self.store else Location.of(self.out) / "store"

    def changed(self, *changes: Change) -> Config:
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
    return override(below, [ADDED_SINCE, tree] if text.startswith(HEADER.encode()) else [tree])


def keys(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from keys(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name


def build(model: type[Model], tree: Tree, prefix: str = "") -> Model:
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
