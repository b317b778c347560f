"""Features of how active the user is, and how popular the candidate."""

from collections.abc import Iterator

import numpy as np

from recray.ranking.context import SAME_SESSION
from recray.ranking.features.pairs import Columns, Pairs

SECOND = 1e9
LEAST_SHARE = 1e-3


def activity(pairs: Pairs) -> Iterator[Columns]:
    """The history's length, and the pause before its last event."""
    context = pairs.context
    pause = (context.now - context.last(context.past.times, 1)) * (context.past.lengths > 1)
    values = pairs.for_each_candidate(np.log1p(context.lengths), np.log1p(pause / SECOND))
    yield Columns("user's activity", values, ("events", "last pause"))


def session(pairs: Pairs) -> Iterator[Columns]:
    """How few events the user's last hour holds, where the log has times."""
    context = pairs.context
    if context.weights.shape[1] > SAME_SESSION:
        share_of_session = context.last(context.weights[:, SAME_SESSION])
        yield Columns("shortness of the session", pairs.for_each_candidate(np.log(share_of_session + LEAST_SHARE)))


def popularity(pairs: Pairs) -> Iterator[Columns]:
    """The candidate's events up to the query's time."""
    yield Columns("popularity", np.log1p(pairs.counts[:, :, 0]))


def trends(pairs: Pairs) -> Iterator[Columns]:
    """The candidate's events up to the query's time and, where the log has times, shortly before it."""
    yield Columns("popularity", np.log1p(pairs.counts), ("so far", "just now", "lately"))
