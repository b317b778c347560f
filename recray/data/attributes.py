"""Facts about users or items, as arrays."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from recray.data.window import Attributes


def to_attributes(table: pd.DataFrame | None, ids: np.ndarray) -> Attributes | None:
    """The rows for `ids` of a table that is indexed by id. None if it has no columns."""
    if table is None or not len(table.columns):
        return None
    rows = table.reindex(ids)
    numbers = rows.select_dtypes("number")
    texts = rows.drop(columns=numbers.columns)
    labels, label_values = np.zeros((len(ids), len(texts.columns)), np.int32), []
    for place, (_, column) in enumerate(texts.items()):
        # Values are numbered as they first occur, so the rows of later ids change no earlier number.
        labels[:, place], distinct = pd.factorize(column.mask(column == ""))
        label_values.append(distinct.to_numpy(object))
    return Attributes(
        numbers=np.ascontiguousarray(numbers.to_numpy(np.float32)),
        number_names=list(map(str, numbers.columns)),
        labels=labels,
        label_names=list(map(str, texts.columns)),
        label_values=label_values,
    )


def first_rows(attributes: Attributes | None, count: int) -> Attributes | None:
    """The attributes of the first `count` ids, with only the values that those have."""
    if attributes is None:
        return None
    labels = attributes.labels[:count]
    used = labels.max(0, initial=-1) + 1
    label_values = [distinct[:size] for distinct, size in zip(attributes.label_values, used, strict=True)]
    return replace(attributes, numbers=attributes.numbers[:count], labels=labels, label_values=label_values)
