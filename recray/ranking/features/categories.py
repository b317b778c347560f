"""Features of the user's and the candidate's categories."""

from collections.abc import Iterator

from recray.ranking.context import LAST, VIEW_NAMES, WHOLE
from recray.ranking.features.pairs import Columns, Pairs


def user_categories(pairs: Pairs) -> Iterator[Columns]:
    """Each category's share of the history."""
    shares = pairs.context.profiles[:, WHOLE]
    yield Columns("user's share of a category", pairs.for_each_candidate(shares), pairs.signals.taste_names)


def item_categories(pairs: Pairs) -> Iterator[Columns]:
    """The candidate's categories."""
    yield Columns("item is in a category", pairs.signals.tastes[pairs.items], pairs.signals.taste_names)


def category_match(pairs: Pairs) -> Iterator[Columns]:
    """How well the candidate's categories match the whole history's."""
    yield Columns("category match", pairs.category_similarity[:, :, WHOLE])


def recent_category_match(pairs: Pairs) -> Iterator[Columns]:
    """The same, for ever more recent views of the history."""
    yield Columns("category match", pairs.category_similarity[:, :, : LAST + 1], VIEW_NAMES)
