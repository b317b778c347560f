"""The trained part of the horizon ranker, and how it orders a query's shortlists."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import special

from recray.base.codec import record
from recray.base.parallel import in_threads
from recray.data.interactions import Queries, long_tail
from recray.models.scorer import Ranked, Rules, Scorer
from recray.ranking.horizon.candidates import new_candidates, own_candidates
from recray.ranking.horizon.examples import Choices, Snapshot
from recray.ranking.horizon.features import Offers, feature_table, named_features
from recray.ranking.horizon.history import BLOCK, History
from recray.ranking.horizon.learners import LEARNERS, NEW_RULE, OWN_RULE, Head, PlainRule, fit_head, listwise_loss
from recray.ranking.horizon.signals import HorizonSignals
from recray.ranking.scaling import shares_by_name
from recray.ranking.settings import RankerSettings


@record
class Heads:
    """What was learnt from the snapshots: a model for the users' `own` items, and one for those `new` to them."""

    own: Head
    new: Head

    def importances(self) -> dict[str, dict[str, float]]:
        """For `own` and `new`, each feature's share of the effect on the lists, largest first."""
        heads = {"own": self.own, "new": self.new}
        return {shortlist: shares_by_name(head.names, head.importances) for shortlist, head in heads.items()}


def choose_heads(
    snapshots: Sequence[Snapshot], validation: Snapshot | None, settings: RankerSettings, seed: int
) -> Heads:
    """Trains each shortlist's model with each learner that `settings` allow, and keeps the better on `validation`."""
    learners = LEARNERS if settings.learner == "auto" else (settings.learner,)

    def choose(parts: list[Choices], held_out: Choices | None, rule: PlainRule) -> Head:
        heads = [fit_head(parts, rule, learner, settings, seed) for learner in learners]
        if held_out is None:
            return heads[0]
        losses = {head.learner: listwise_loss(head, held_out) for head in heads}
        return replace(min(heads, key=lambda head: losses[head.learner]), validation_losses=losses)

    return Heads(
        own=choose([snapshot.own for snapshot in snapshots], validation.own if validation else None, OWN_RULE),
        new=choose([snapshot.new for snapshot in snapshots], validation.new if validation else None, NEW_RULE),
    )


def fit_heads(snapshots: Sequence[Snapshot], chosen: Heads, settings: RankerSettings, seed: int) -> Heads:
    """Trains afresh on all the `snapshots`, with the learners that were `chosen` before."""

    def again(parts: list[Choices], rule: PlainRule, earlier: Head) -> Head:
        head = fit_head(parts, rule, earlier.learner, settings, seed)
        return replace(head, validation_losses=earlier.validation_losses)

    return Heads(
        own=again([snapshot.own for snapshot in snapshots], OWN_RULE, chosen.own),
        new=again([snapshot.new for snapshot in snapshots], NEW_RULE, chosen.new),
    )


@record
class HorizonRanking:
    """Orders a user's own items and new ones by how likely they are to take each in the next horizon.

    Args:
        signals: Fitted on the window that the lists follow.
        heads: The trained part.
        shortlist: About how many new items are scored for each query.
        tail_bonus: Added to the log-odds of long-tail items.
    """

    signals: HorizonSignals
    heads: Heads
    shortlist: int
    tail_bonus: float = 0.0

    @cached_property
    def _bonus(self) -> np.ndarray:
        return long_tail(self.signals.popularity) * np.float32(self.tail_bonus)

    def _scores(self, history: History, items: np.ndarray, own: bool) -> np.ndarray:
        """Queries x `items`, between 0 and 1; minus infinity where the item is -1."""
        real = items >= 0
        scores = np.full(items.shape, -np.inf, np.float32)
        if real.any():
            head = self.heads.own if own else self.heads.new
            columns = named_features(Offers(history, np.maximum(items, 0), own))
            log_odds = head(feature_table(columns, head.names, real))
            if self.tail_bonus:
                log_odds += self._bonus[items[real]]
            scores[real] = special.expit(log_odds)
        return scores

    def top(self, members: Sequence[Scorer], queries: Queries, k: int, rules: Rules) -> Ranked:
        """The `k` best of each query's shortlists, within the `rules`. `members` are the trained models."""
        rules = rules.within(self.signals.n_items)

        def best(rows: slice) -> Ranked:
            history = History(self.signals, members, queries[rows])
            own = own_candidates(history, rules[rows], self.shortlist)
            new = new_candidates(history, rules[rows], self.shortlist)
            new[history.is_empty] = -1
            empty_places = np.full((len(history), k), -1, np.int32)
            scores = [self._scores(history, own, own=True), self._scores(history, new, own=False), empty_places]
            return Ranked.best(np.hstack([own, new, empty_places]), np.hstack(scores), k)

        return Ranked.join(in_threads(best, len(queries), BLOCK))

    def score(self, members: Sequence[Scorer], queries: Queries, items: np.ndarray) -> np.ndarray:
        """The scores of `queries` x given `items`, whether or not a shortlist holds them."""
        items = np.where(items < self.signals.n_items, items, -1)

        def scores(rows: slice) -> np.ndarray:
            history = History(self.signals, members, queries[rows])
            had = history.takings.find(items[rows]) >= 0
            own = self._scores(history, np.where(had, items[rows], -1), own=True)
            return np.maximum(own, self._scores(history, np.where(had, -1, items[rows]), own=False))

        return np.concatenate(in_threads(scores, len(queries), BLOCK))
