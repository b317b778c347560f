"""The further columns of a catalogue or a user table, as attributes that a ranker can learn from."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from recray.base.errors import InputError
from recray.data import dates, values
from recray.data.columns import required_column
from recray.data.headers import Table
from recray.data.sheet import Column, words_of
from recray.data.typed import LIST_MARK

NUMBER, DATE, TEXT = "number", "date", "text"
MAX_ATTRIBUTES = 100
_LONGEST_LABEL = 60  # characters, in the mean: more is prose
_FEW = 20  # values, which may all differ and still be categories
_LEAST_FILLED, _NEARLY_ALL = 0.02, 0.95
_ROW_NUMBER = r"^(unnamed \d+|index|index level \d+|row|row num(ber)?)?$"
_PERSONAL = r"\b(e ?mail|phone|address|password|(first|last|full|user) ?name|url|link|image)s?\b"
_CODE = r"\b(id|code|zip|zipcode|postcode|sku|isbn\d*|ean|upc|gtin|barcode|asin|key|no)$"
_OUTCOME = (  # totals up to the day of the export, which hold the very events that a model is tested on
    r"\b(ratings?|reviews?|stars|votes?|likes|sales|sold|orders|purchases|views|clicks|plays|popularity|rank"
    r"|revenue|spen[dt]|ltv|clv|churn(ed)?|last|updated|also|bought|stock)\b"
)


def candidates(table: Table, taken: Collection[int], wanted: Sequence[str] | None, key: str) -> dict[str, int]:
    """The columns that may be attributes, by their labels.

    Args:
        table: The table.
        taken: The columns that play another role.
        wanted: The columns that the settings list, if they do.
        key: That setting, for messages.
    """
    if wanted is not None:
        return {table.label(at): at for at in (required_column(table, name, key) for name in wanted)}
    found: dict[str, int] = {}
    for at in range(table.width):
        words = words_of(table.header[at]) if table.header else "unnamed"
        prose = sum(map(len, table.cells(at))) > _LONGEST_LABEL * len(table.cells(at))
        lists = table.mostly(at, lambda cell: cell.endswith(LIST_MARK))
        if (
            at not in taken
            and not prose
            and not lists
            and not re.search(f"{_ROW_NUMBER}|{_PERSONAL}|{_OUTCOME}", words)
        ):
            found.setdefault(table.label(at), at)
    return dict(list(found.items())[:MAX_ATTRIBUTES])


def kind_of_attribute(label: str, cells: pd.Series, *, wanted: bool) -> str | None:
    """`NUMBER`, `DATE` or `TEXT` for the `cells` of the column `label`; or None if it can teach nothing.

    One that is `wanted` by the settings always has a kind.
    """
    filled = cells[cells != ""]
    distinct = filled.nunique()
    if not wanted and (len(filled) <= _LEAST_FILLED * len(cells) or (distinct == 1 and len(filled) == len(cells))):
        return None
    sample = filled.iloc[:: max(len(filled) // 1000, 1)].tolist()
    if sum(map(dates.is_date, sample)) > _NEARLY_ALL * len(sample):
        return DATE
    units = {unit[0] for cell in sample if (unit := re.search(r" [^\W\d]+\.?$", cell))}  # 2 kg and 500 g don't compare
    with_digits = [cell for cell in sample if re.search(r"\d", cell)]  # `unknown` is a gap, but `5+` is a class
    numeric = len(with_digits) > len(sample) / 2 and values.share_of_numbers(with_digits) > _NEARLY_ALL
    if numeric and len(units) <= 1 and not re.search(_CODE, words_of(label)):
        return NUMBER
    few = distinct <= _FEW and not (distinct == len(filled) and re.search(rf"{_CODE}|\bname$", words_of(label)))
    return TEXT if wanted or few or distinct <= len(filled) / 2 else None


def typed(cells: pd.Series, kind: str, *, day_first: bool | None, decimal_commas: bool) -> pd.Series:
    """An attribute's `cells`: as floats if their `kind` is a number, as days since 1970 if a date, or else as text.

    `day_first` is the log's order of day and month, and `decimal_commas` is what the table's other cells show.
    """
    text = pa.array(cells.to_numpy(object), pa.large_string())
    column = Column(text, "", str(cells.name), decimal_commas=decimal_commas)
    if kind == NUMBER:
        return pd.Series(values.numbers(column, strict=False, dtype=np.float64), cells.index)
    if kind == TEXT:
        return cells
    dated = cells.map({cell: dates.is_date(cell) for cell in cells.unique()}).to_numpy(bool)
    order = dates.day_order(column)
    try:
        times = values.times(column.only(dated), day_first if order is None else order)
    except InputError:  # not worth refusing a catalogue for
        return pd.Series(np.nan, cells.index)
    return pd.Series(np.where(times == dates.NO_TIME, np.nan, times / dates.DAY), cells.index)
