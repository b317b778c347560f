"""Features of the candidate's traits, such as its popularity and year, beside those of the history's items."""

from collections.abc import Iterator

import numpy as np

from recray.ranking.context import FRESH, LAST, RECENT
from recray.ranking.features.pairs import Columns, Pairs
from recray.ranking.signals import TRAIT_NAMES

CLOSE = 0.03  # standard deviations: any nearer to the last item counts about the same
SHARP_TRAITS = 2  # popularity and year, in which users often stay very close to their last item


def traits(pairs: Pairs) -> Iterator[Columns]:
    """The candidate's traits, their distance from the user's usual ones, and those usual ones."""
    context, signals = pairs.context, pairs.signals
    own, usual = signals.traits[pairs.items], context.means(signals.traits)
    yield Columns("item's trait", own, TRAIT_NAMES)
    yield Columns("distance from recent items", np.abs(own - usual[:, None, RECENT]), TRAIT_NAMES)
    yield Columns("distance from the latest items", np.abs(own - usual[:, None, FRESH]), TRAIT_NAMES)
    from_last = np.abs(own - usual[:, None, LAST])[:, :, :SHARP_TRAITS]
    yield Columns("distance from the last item", np.log(from_last + CLOSE), TRAIT_NAMES)

    variance = context.means(signals.squared_traits)[:, RECENT] - usual[:, RECENT] ** 2
    yield Columns("user's usual trait", pairs.for_each_candidate(usual[:, RECENT]), TRAIT_NAMES)
    yield Columns("user's range of a trait", pairs.for_each_candidate(np.sqrt(np.maximum(variance, 0))), TRAIT_NAMES)
    yield Columns("user's last rating", pairs.for_each_candidate(signals.liking(context.last(context.past.ratings))))
