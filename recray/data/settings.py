"""Settings for reading and splitting the data."""

import os
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainSerializer

from recray.base.settings import Settings


def is_frame(value: object) -> bool:
    return hasattr(value, "columns")


def _source(value: Any) -> Any:
    if value is None or is_frame(value):
        return value
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple) and value and all(isinstance(part, str | os.PathLike) for part in value):
        return [os.fspath(part) for part in value]
    raise ValueError("expected a file, folder or glob, a list of them, or a DataFrame")


Source = Annotated[Any, BeforeValidator(_source), PlainSerializer(lambda v: "<DataFrame>" if is_frame(v) else v)]


class LogColumns(Settings):
    """A name, a position counted from 0, or `none` to leave the column unused."""

    user: str | None = None
    item: str | None = None
    time: str | None = None
    rating: str | None = None


class ItemColumns(Settings):
    id: str | None = None
    title: str | None = None
    categories: str | None = None


class TagColumns(Settings):
    item: str | None = None
    tag: str | None = None
    user: str | None = None
    time: str | None = None


class DataSettings(Settings):
    interactions: Source = None
    items: Source = None
    tags: Source = None
    test: Source = None
    columns: LogColumns = LogColumns()
    item_columns: ItemColumns = ItemColumns()
    tag_columns: TagColumns = TagColumns()
    category_flags: list[str] = Field(default_factory=list)
    day_first: bool | None = None
    min_rating: float | None = None
    min_user_events: int = Field(1, ge=1)
    min_item_events: int = Field(1, ge=1)
    repeats: Literal["auto", "merge", "keep"] = "merge"
    split: Literal["auto", "time", "last"] = "last"
    horizon: str | None = None
    test_from: Annotated[str | None, BeforeValidator(lambda value: value if value is None else str(value))] = None
    valid_from: Annotated[str | None, BeforeValidator(lambda value: value if value is None else str(value))] = None
    synthetic: bool = False
