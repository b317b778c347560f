"""One view of every kind of table: its first rows to look at, and a way to read chosen columns."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from recray.base.errors import InputError

MAX_ROWS = 200_000_000
SAMPLE_ROWS = 1000


@dataclass(frozen=True)
class Sheet:
    name: str
    head: list[list[str]]  # the first rows as text, with whatever stands above the header
    read: Callable[[int, int, Sequence[int]], list[pa.Array]]  # (rows of `head` to skip, width, columns)
    named: bool = False  # whether the format guarantees that `head[0]` holds the column names


def check_size(name: object, rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"{name} has {rows:,} rows, over the limit of {MAX_ROWS:,}.")


def plain_name(name: str) -> str:
    """`User ID`, `userId` and RecBole's `user_id:token` are one name."""
    return re.sub(r"[\W_]", "", re.sub(r":(token|float)(_seq)?$", "", name.strip()).casefold())
