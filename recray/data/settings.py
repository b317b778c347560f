"""Settings for reading and splitting the data."""

import os
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from recray.base.settings import Settings
from recray.data.durations import parse_duration

_READ_AS_NULL = ["NULL", "Null", "null", "None"]  # which a job file or a command line turns into no value


def is_frame(value: object) -> bool:
    """Whether `value` is a DataFrame. Telling so does not import pandas."""
    return hasattr(value, "columns")


def _source(value: Any) -> Any:
    if value is None or is_frame(value):
        return value
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple) and value and all(isinstance(part, str | os.PathLike) for part in value):
        return [os.fspath(part) for part in value]
    raise ValueError("expected a file, folder or glob, a list of them, or a DataFrame")


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def _spellings(value: Any) -> Any:
    if isinstance(value, list | tuple) and None in value:
        return [spelling for spelling in value if spelling is not None] + _READ_AS_NULL
    return _listed(value)


def _duration(text: str | None) -> str | None:
    if text is not None:
        parse_duration(text)
    return text


Source = Annotated[Any, BeforeValidator(_source), PlainSerializer(lambda v: "<DataFrame>" if is_frame(v) else v)]
Moment = Annotated[str | None, BeforeValidator(lambda value: value if value is None else str(value))]
Names = Annotated[list[str] | None, BeforeValidator(_listed)]


class LogColumns(Settings):
    """The log's columns. Each is a name, a position counted from 0, or `none` to leave it unused."""

    user: str | None = None
    item: str | None = None  # or `rest`, for lines that hold a user and then their items
    time: str | None = None
    rating: str | None = None
    type: str | None = None  # such as view, cart or purchase
    weight: str | None = None  # the quantity
    basket: str | None = None  # the order, invoice or session
    returned: str | None = None  # a yes or no that marks returns
    disliked: str | None = None  # one that marks dislikes
    price: str | None = None
    amount: str | None = None  # the price times the quantity
    title: str | None = None
    categories: str | None = None


class ItemColumns(Settings):
    """The catalogue's columns, given as the log's are. `attributes` lists the further ones to use."""

    id: str | None = None
    title: str | None = None
    categories: str | None = None
    attributes: Names = None


class UserColumns(Settings):
    """The user table's columns, given as the log's are. `attributes` lists the further ones to use."""

    id: str | None = None
    attributes: Names = None


class TagColumns(Settings):
    """The tag table's columns, given as the log's are."""

    item: str | None = None
    tag: str | None = None
    user: str | None = None
    time: str | None = None


class DataSettings(Settings):
    """Where the data is, how to read it, and how to split it. docs/settings.md describes each key."""

    interactions: Source = None
    items: Source = None
    users: Source = None
    tags: Source = None
    test: Source = None
    columns: LogColumns = LogColumns()
    item_columns: ItemColumns = ItemColumns()
    user_columns: UserColumns = UserColumns()
    tag_columns: TagColumns = TagColumns()
    category_flags: list[str] = Field(default_factory=list)
    day_first: bool | None = None
    guests: Annotated[list[str] | None, BeforeValidator(_spellings)] = None
    types: dict[str, float] = Field(default_factory=dict)
    min_rating: float | None = None
    min_user_events: int = Field(1, ge=1)
    min_item_events: int = Field(1, ge=1)
    repeats: Literal["auto", "merge", "keep"] = "auto"
    split: Literal["auto", "time", "last"] = "auto"
    horizon: Annotated[str | None, AfterValidator(_duration)] = None
    test_from: Moment = None
    valid_from: Moment = None
    synthetic: bool = False
