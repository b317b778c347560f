"""Titles, categories and prices that stand in the log itself."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import pandas as pd

from recray.data import names
from recray.data.catalogue import MAX_TEXT, category_lists
from recray.data.readers import Rows
from recray.data.sheet import plain_name

_AGREEING = 0.6  # of an item's rows, with the one before
_JUDGED_ROWS = 500_000


def _first_rows(rows: Rows, is_like: np.ndarray) -> np.ndarray:
    """Each liked item's earliest like. Nothing that is said of an item later may be known before it is said."""
    log, liked = rows.log, np.flatnonzero(is_like)
    if log.times is not None:
        earliest = np.full(len(log.item_ids), np.iinfo(np.int64).max)
        np.minimum.at(earliest, log.items[liked], log.times[liked])
        liked = liked[log.times[liked] == earliest[log.items[liked]]]
    return liked[np.unique(log.items[liked], return_index=True)[1]]


def _is_of_the_item(items: np.ndarray, codes: np.ndarray) -> bool:
    """Whether an item's text seldom changes from one of its rows to the next, as a review's or a customer's would."""
    rows = np.flatnonzero(codes >= 0)[:_JUDGED_ROWS]
    rows = rows[np.argsort(items[rows], kind="stable")]
    same_item, same_text = np.diff(items[rows]) == 0, np.diff(codes[rows]) == 0
    several_texts = codes.max(initial=0) > 0
    return bool(several_texts and np.sum(same_item & same_text) >= _AGREEING * same_item.sum())


def items_in_log(rows: Rows, is_like: np.ndarray, given: Collection[str]) -> pd.DataFrame:
    """By item id: whichever of `title`, `categories` and `price` the log holds.

    Args:
        rows: The log.
        is_like: Flags its likes.
        given: The roles whose columns the settings name, and which so need no evidence.
    """
    log = rows.log
    if not rows.texts and rows.prices is None:
        return pd.DataFrame()
    first = _first_rows(rows, is_like)
    frame = pd.DataFrame(index=pd.Index(log.item_ids[log.items[first]], dtype=object))
    for role, (codes, texts) in rows.texts.items():
        if role in given or _is_of_the_item(log.items, codes):
            found = np.append(texts, "")[codes[first]]
            frame[role] = pd.Series([text[:MAX_TEXT] for text in found], frame.index, dtype=object)
    if "categories" in frame:
        frame["categories"] = category_lists(frame["categories"], log.columns["categories"])
    if rows.prices is not None:
        frame["price"] = rows.prices[first].astype(np.float64)
    return frame if len(frame.columns) else pd.DataFrame()


def no_catalogue() -> pd.DataFrame:
    """A catalogue with no items."""
    return pd.DataFrame(columns=["title", "categories"], index=pd.Index([], dtype=object), dtype=object)


def filled_from(catalogue: pd.DataFrame, in_log: pd.DataFrame) -> pd.DataFrame:
    """The `catalogue`, with the items and values that it lacks taken from `in_log`."""
    if in_log.empty:
        return catalogue
    result = catalogue.reindex(catalogue.index.append(in_log.index.difference(catalogue.index)).astype(object))
    texts = [label for label in catalogue if catalogue[label].dtype.kind != "f"]
    result[texts] = result[texts].astype(object).fillna("")
    own_prices = [label for label in catalogue if plain_name(label) in names.PRICE]
    for role, column in in_log.reindex(result.index).items():
        label = own_prices[0] if role == "price" and own_prices else role
        if label not in result:
            result[label] = column
        elif role != "price":
            result[label] = result[label].where(result[label] != "", column.fillna(""))
        elif label not in texts:
            result[label] = result[label].fillna(column)
    return result
