"""The simple rules, which need no training loop. To add one, write its file and list it in `BASELINES`."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from recray.data.window import Window
    from recray.models.item_item import Ease, Neighbours
    from recray.models.scorer import Scorer


@dataclass(frozen=True)
class BaselineInputs:
    """What a simple rule is fitted on.

    Args:
        window: The events.
        seed: The run's.
        horizon: How far ahead it is meant for, in nanoseconds; None for the next event.
        item_item: Gives EASE, or its sparse stand-in, on this window. It is fitted once for all who ask.
    """

    window: Window
    seed: int
    horizon: int | None
    item_item: Callable[[], Ease | Neighbours]


@dataclass(frozen=True)
class Baseline:
    """A simple rule.

    Args:
        function: `module:name` of the function from `BaselineInputs` to a scorer. Reading settings imports no model.
        description: What it recommends, for a report's reader.
        needs_times: It is left out where the log has none.
        needs_repeats: It is left out where users' own items are not recommended.
    """

    function: str
    description: str
    needs_times: bool = False
    needs_repeats: bool = False

    def fit(self, inputs: BaselineInputs) -> Scorer:
        """The rule on one window of events."""
        scorer: Scorer = pkgutil.resolve_name(self.function)(inputs)
        return scorer


BASELINES = {
    "random": Baseline("recray.models.random:fit_random", "items at random"),
    "popularity": Baseline("recray.models.popularity:fit_popularity", "the items with the most events ever"),
    "trending": Baseline("recray.models.recent:fit_trending", "what most users have taken lately", needs_times=True),
    "buy-again": Baseline(
        "recray.models.recent:fit_buy_again", "what the user has taken most often of late", needs_repeats=True
    ),
    "ease": Baseline("recray.models.item_item:fit_ease", "items that go with all that the user has had"),
    "ease-recent": Baseline("recray.models.item_item:fit_recent_ease", "items that go with the user's latest ones"),
}
