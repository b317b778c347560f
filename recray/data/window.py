"""Everything that one fit may know."""

import numpy as np

from recray.base.codec import record
from recray.data.events import Events

CATEGORY_SEPARATOR = "|"


@record
class Window:
    events: Events
    user_ids: np.ndarray
    item_ids: np.ndarray
    titles: np.ndarray  # empty where the catalogue has none
    categories: np.ndarray  # joined by CATEGORY_SEPARATOR
    tag_items: np.ndarray
    tag_words: np.ndarray
