"""Recommends by the catalogue's text alone, which reaches items that have no events."""

from functools import cached_property

from scipy import sparse

from recray.base.codec import record
from recray.data.interactions import Queries
from recray.models.products import top_product
from recray.models.scorer import Ranked, Rules, Scorer

DECAY = 0.8  # of an event's weight, with each step back


@record
class TextSimilarity(Scorer):
    """Retrieves the items that are described like a history's own.

    Args:
        text: Items x terms: TF-IDF rows of unit length.
    """

    text: sparse.csr_array

    @property
    def n_items(self) -> int:
        return int(self.text.shape[0])

    @cached_property
    def _by_term(self) -> sparse.csr_array:
        return self.text.T.tocsr()

    def like(self, items: sparse.csr_array, k: int, rules: Rules) -> Ranked:
        """The `k` items nearest to each row of weighted items."""
        return top_product(items[:, : self.n_items] @ self.text, self._by_term, k, rules)

    def top(self, queries: Queries, k: int, rules: Rules) -> Ranked:
        return self.like(queries.decayed(self.n_items, DECAY), k, rules)
