"""Everything that one fit may know."""

import numpy as np

from recray.base.codec import record
from recray.data.interactions import Interactions

CATEGORY_SEPARATOR = "|"


@record
class Attributes:
    """Facts about each user or item, from a table of them."""

    numbers: np.ndarray  # rows x `number_names`, float32; NaN where unknown
    number_names: list[str]
    labels: np.ndarray  # rows x `label_names`, int32: the place of the row's value in `label_values`; -1 where unknown
    label_names: list[str]
    label_values: list[np.ndarray]  # for each column, its distinct values as text


@record
class Window:
    """The events up to some point, with the ids, texts and attributes that were known then."""

    events: Interactions
    user_ids: np.ndarray
    item_ids: np.ndarray
    titles: np.ndarray  # empty where the catalogue has none
    categories: np.ndarray  # joined by CATEGORY_SEPARATOR
    tag_items: np.ndarray
    tag_words: np.ndarray
    end: int | None = None  # under a split by time, the cut in nanoseconds: every event is earlier
    item_attributes: Attributes | None = None
    user_attributes: Attributes | None = None
    guests: Interactions | None = None  # each of its "users" is one guest's basket
