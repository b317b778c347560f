"""An inverted file over a large catalogue's vectors: a query scores only the buckets whose centres suit it best."""

from functools import cached_property

import numba
import numpy as np
from scipy import sparse

from recray.base.codec import record
from recray.base.seeds import sample
from recray.data.interactions import Queries, incidence, offsets
from recray.kernels import heap
from recray.models.nearest import nearest, unit
from recray.models.scorer import Ranked, Rules, Scorer, VectorScorer

INDEX_ITEMS = 100_000  # up to here, scoring every item is as quick
# With n items there are BUCKETS x sqrt(n) buckets, and a query scores about VISITS x sqrt(n) items.
BUCKETS, VISITS = 2, 16
ROUNDS, TRAINING_ITEMS = 6, 32  # of k-means; the latter for each bucket


@numba.njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _search(
    queries: np.ndarray,
    buckets: np.ndarray,
    starts: np.ndarray,
    members: np.ndarray,
    vectors: np.ndarray,
    banned: tuple[np.ndarray, np.ndarray],
    items: np.ndarray,
    scores: np.ndarray,
) -> None:
    for row, query in enumerate(queries):
        best, kept, own = items[row], scores[row], np.sort(banned[1][banned[0][row] : banned[0][row + 1]])
        for bucket in buckets[row]:
            for at in range(starts[bucket], starts[bucket + 1]):
                score = np.float32(0)
                for column in range(len(query)):
                    score += query[column] * vectors[at, column]
                if score > kept[0]:
                    place = np.searchsorted(own, members[at])
                    if place == len(own) or own[place] != members[at]:
                        heap.sift(best, kept, len(kept), members[at], score)
        heap.sort(best, kept)


@record
class Index(Scorer):
    """Its scores are the model's own, but `top` may miss an item.

    Args:
        model: Whose item vectors are indexed.
        centres: Buckets x width.
        starts: Where each bucket's entries in `members` start.
        members: The items, bucket by bucket.
    """

    model: VectorScorer
    centres: np.ndarray
    starts: np.ndarray
    members: np.ndarray

    @property
    def n_items(self) -> int:
        return self.model.n_items

    @property
    def vectors(self) -> np.ndarray:
        return self.model.item_vectors

    @cached_property
    def _vectors(self) -> np.ndarray:
        return self.model.item_vectors[self.members]

    def score(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        return self.model.score(queries, items)

    def top(self, queries: Queries, k: int, rules: Rules) -> Ranked:
        if rules.allowed is not None:  # the allowed items may lie in any bucket
            return self.model.top(queries, k, rules)
        vectors, found = self.model.query_vectors(queries), Ranked(*heap.empty(len(queries), min(k, self.n_items)))
        buckets = heap.top_rows(vectors @ self.centres.T, BUCKETS * VISITS)[0]
        banned = sparse.csr_array((len(queries), 1)) if rules.banned is None else rules.banned
        bans = banned.indptr.astype(np.int32), banned.indices.astype(np.int32)
        _search(vectors, buckets, self.starts, self.members, self._vectors, bans, found.items, found.scores)
        return found


def indexed(model: Scorer, seed: int) -> Scorer:
    """The model itself, unless an index serves. Buckets are clusters by direction, and a centre is their mean."""
    if not isinstance(model, VectorScorer) or model.trained.sum() <= INDEX_ITEMS:
        return model

    def cluster(items: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        vectors = model.item_vectors[items]
        homes = np.unique(nearest(vectors, unit(centres), 1)[:, 0], return_inverse=True)[1]  # drops empty buckets
        sums = incidence(homes, np.arange(len(items)), (homes.max() + 1, len(items))) @ vectors
        return homes, (sums / np.bincount(homes)[:, None]).astype(np.float32)

    items = np.flatnonzero(model.trained)
    count = int(BUCKETS * np.sqrt(len(items)))
    centres = model.item_vectors[sample(items, count, seed, "centres")]
    for _ in range(ROUNDS):
        centres = cluster(sample(items, TRAINING_ITEMS * count, seed, "clusters"), centres)[1]
    homes, centres = cluster(items, centres)
    return Index(model, centres, offsets(np.bincount(homes)), items[np.argsort(homes, kind="stable")].astype(np.int32))
