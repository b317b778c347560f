"""Features of the user's own events with the candidate."""

from collections.abc import Iterator

import numpy as np

from recray.ranking.context import VIEW_NAMES
from recray.ranking.features.pairs import Columns, Pairs


def repeats(pairs: Pairs) -> Iterator[Columns]:
    """How lately and how often the user has had the candidate itself."""
    share_of_view = pairs.context.affinity(pairs.signals.identity, None, pairs.items)
    yield Columns("had before", np.sqrt(share_of_view), VIEW_NAMES)
    counts = pairs.queries.decayed(pairs.signals.n_items)
    counts.sum_duplicates()
    rows = np.repeat(np.arange(len(pairs.items)), pairs.items.shape[1])
    yield Columns("times had before", np.log1p(counts[rows, pairs.items.ravel()]).reshape(pairs.items.shape))
