"""Shortlists from the whole catalogue, and the features of their items."""

from functools import cached_property

import numpy as np
from scipy import sparse

from recray.base.codec import record
from recray.data.interactions import Queries
from recray.models.index import Index
from recray.models.nearest import unit
from recray.models.popularity import Popularity
from recray.models.products import to_csr, top_product
from recray.models.scorer import Ranked, Rules, Scorer, VectorScorer
from recray.ranking.context import FRESH, RECENT, Context
from recray.ranking.features import Pairs
from recray.ranking.signals import Signals

# Item-item lanes: the matrix, the view of the history, and the lane's weight.
LANES = (("together", RECENT, 1.0), ("around", RECENT, 1.0), ("near", FRESH, 1.0), ("text", FRESH, 0.5))
POPULAR_WEIGHT, AGAIN_WEIGHT, RANK_OFFSET = 0.3, 4.0, 60


@record
class Candidates:
    signals: Signals
    members: list[Scorer]  # the graph model, then any other trained model
    repeats: bool

    @cached_property
    def vectors(self) -> list[np.ndarray]:
        models = [member.model if isinstance(member, Index) else member for member in self.members]
        learnt = [unit(model.item_vectors) for model in models if isinstance(model, VectorScorer)]
        return [*self.signals.vectors.values(), *learnt]

    @cached_property
    def _popular(self) -> Popularity:
        return Popularity(self.signals.events.popularity)

    def shortlist(self, context: Context, size: int, rules: Rules) -> np.ndarray:
        """Joins each lane's best items by reciprocal rank."""
        signals, queries = self.signals, context.queries
        n_items = signals.events.n_items
        size, rules = min(size, n_items), rules.within(n_items)
        views = {view: context.view(view) for view in {view for _, view, _ in LANES}}
        lanes = [(top_product(views[v], signals.neighbours[name], size, rules), w) for name, v, w in LANES]
        lanes += [(member.top(queries, size, rules), 1.0) for member in self.members]
        lanes.append((self._popular.top(queries, size, rules), POPULAR_WEIGHT))
        if self.repeats:
            lanes.append((top_product(queries.decayed(n_items, 0.998), signals.identity, size, rules), AGAIN_WEIGHT))
        items = np.hstack([lane.items for lane, _ in lanes])
        points = np.hstack([weight / (RANK_OFFSET + np.arange(lane.items.shape[1])) for lane, weight in lanes])
        ballots: sparse.csr_array = to_csr(Ranked(items, np.broadcast_to(points, items.shape)), n_items)
        return top_product(ballots, signals.identity, size, Rules()).items

    def pairs(self, queries: Queries, rules: Rules, size: int = 0, extra: np.ndarray | None = None) -> Pairs:
        """The shortlist, of at least `size` items, followed by the `extra` candidates."""
        context = Context(self.signals, queries)
        items = self.shortlist(context, max(size, self.signals.shortlist), rules)
        if extra is not None:
            items = np.pad(items, ((0, 0), (0, max(self.signals.shortlist - items.shape[1], 0))), constant_values=-1)
            items = np.hstack([items, extra])
        real = (items >= 0) & (items < self.signals.events.n_items)
        return Pairs(context, np.where(real, items, 0).astype(np.int32), real, self.members, self.vectors)
