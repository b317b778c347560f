"""What several systems fit on one window, and share: the item-item model and the ranker's signals."""

from __future__ import annotations

from recray.models.baselines import BASELINES, BaselineInputs
from recray.models.item_item import Ease, Neighbours, fit_item_item
from recray.models.scorer import Scorer
from recray.pipeline.folds import Fold
from recray.pipeline.workspace import Workspace
from recray.ranking.settings import SignalSettings
from recray.ranking.signals import Signals, fit_signals


class Statistics:
    """Fits each when it is asked for. They are large, so only the latest fold's are held in memory.

    Args:
        space: Where the signals are stored. The item-item model is quicker to fit than to read.
        settings: The keys of `ranker` that shape them.
        seed: The run's.
    """

    def __init__(self, space: Workspace, settings: SignalSettings, seed: int) -> None:
        self.space, self.settings, self.seed = space, settings, seed
        self._item_item: dict[Fold, Ease | Neighbours] = {}
        self._signals: dict[Fold, Signals] = {}

    def fit_item_item(self, fold: Fold) -> Ease | Neighbours:
        """EASE, or its sparse stand-in."""
        if fold not in self._item_item:
            self._item_item.clear()
            with self.space.clock("item-item"):
                self._item_item[fold] = fit_item_item(fold.window.events, self.settings.ease_l2)
        return self._item_item[fold]

    def fit_signals(self, fold: Fold) -> Signals:
        """What the ranker's features and the rerank's prompts are computed from."""

        def fit() -> Signals:
            return fit_signals(fold.window, self.fit_item_item(fold), self.settings, self.seed)

        if fold not in self._signals:
            self._signals.clear()
            with self.space.clock("signals"):
                self._signals[fold] = self.space.store.stage("signals", [fold.key, self.settings, self.seed], fit).get()
        return self._signals[fold]

    def fit_baseline(self, name: str, fold: Fold) -> Scorer:
        """One of the simple rules."""
        inputs = BaselineInputs(fold.window, self.seed, fold.data.split.horizon, lambda: self.fit_item_item(fold))
        return BASELINES[name].fit(inputs)

    def fit_cold_start(self, fold: Fold) -> Scorer:
        """What users with no history get."""
        return self.fit_baseline("trending" if fold.data.split.by_time else "popularity", fold)
