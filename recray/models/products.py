"""Sparse products that keep only what is asked for, so that no items x items matrix is ever whole."""

import numpy as np
from scipy import sparse

from recray.base.parallel import in_threads
from recray.data.interactions import Interactions, offsets
from recray.kernels import heap
from recray.kernels import products as loops
from recray.models.scorer import Ranked, Rules


def _plain(array: np.ndarray, dtype: type) -> np.ndarray:
    """Contiguous and writable: one signature for every caller, so that each kernel compiles once."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.writeable else array.copy()


def _parts(matrix: sparse.csr_array) -> loops.Csr:
    return _plain(matrix.indptr, np.int32), _plain(matrix.indices, np.int32), _plain(matrix.data, np.float32)


def to_csr(ranked: Ranked, n_columns: int) -> sparse.csr_array:
    """The `ranked` lists' scores as queries x `n_columns`."""
    filled = ranked.items >= 0
    parts = ranked.scores[filled], ranked.items[filled].astype(np.int32), offsets(filled.sum(1)).astype(np.int32)
    return sparse.csr_array(parts, shape=(len(filled), n_columns))


def dense_product(left: sparse.csr_array, right: np.ndarray) -> np.ndarray:
    """`left @ right` in float32. Unlike SciPy's, it uses the processor's widest registers, and threads."""
    (indptr, columns, weights), right = _parts(left), _plain(right, np.float32)
    out = np.zeros((left.shape[0], right.shape[1]), np.float32)

    def work(rows: slice) -> None:
        loops.dense_product((indptr[rows.start : rows.stop + 1], columns, weights), right, out[rows])

    in_threads(work, len(out), 256)
    return out


def top_product(left: sparse.csr_array, right: sparse.csr_array, k: int, rules: Rules) -> Ranked:
    """The k largest positive entries in each row of left @ right."""
    rows, columns = left.shape[0], right.shape[1]
    rules, found = rules.within(columns), Ranked(*heap.empty(rows, k, 0))
    nothing = np.zeros(rows + 1, np.int32), np.zeros(0, np.int32), np.zeros(0, np.float32)
    first, second, banned = _parts(left), _parts(right), nothing if rules.banned is None else _parts(rules.banned)
    allowed = np.ones(columns, bool) if rules.allowed is None else rules.allowed

    def work(part: slice) -> None:
        some, some_banned = ((m[0][part.start : part.stop + 1], m[1], m[2]) for m in (first, banned))
        loops.top_product(some, second, some_banned, allowed, found.items[part], found.scores[part])

    in_threads(work, rows, 1024)
    return found


def cooccurrence(
    events: Interactions, before: np.ndarray, after: np.ndarray, damping: float, k: int
) -> sparse.csr_array:
    """Each item's k closest companions in users' sequences.

    `before[d]` and `after[d]` weigh an item that stands d + 1 steps away. Each sum is divided by both
    items' popularity: the square root of the row's, and the column's to the power of `damping`.
    """
    counts = np.maximum(events.popularity, 1).astype(np.float32)
    weights = np.concatenate([before[::-1], [0], after]).astype(np.float32)
    starts, found = offsets(events.popularity), Ranked(*heap.empty(events.n_items, k, 0))
    shared = (
        np.argsort(events.items, kind="stable"),
        events.users,
        events.items,
        events.indptr,
        weights,
        counts**-damping,
    )

    def work(part: slice) -> None:
        loops.cooccurrence(starts[part.start : part.stop + 1], *shared, found.items[part], found.scores[part])

    in_threads(work, events.n_items, 512)
    found.scores[:] /= np.sqrt(counts)[:, None]
    return to_csr(found, events.n_items)


def affinity(
    starts: np.ndarray,
    members: np.ndarray,
    weights: np.ndarray,
    left: sparse.csr_array,
    right: sparse.csr_array | None,
    candidates: np.ndarray,
) -> np.ndarray:
    """Queries x candidates x views of (weighted members) @ left @ right.T. No `right` stands for the identity.

    Query q's members are the rows `members[starts[q]:starts[q + 1]]` of `left`; each has a weight for each view.
    """
    out = np.zeros((*candidates.shape, weights.shape[1]), np.float32)
    matrices = _parts(left), _parts(left if right is None else right)
    members, weights, candidates = _plain(members, np.int32), _plain(weights, np.float32), _plain(candidates, np.int32)
    loops.affinity(starts, members, weights, *matrices, right is None, left.shape[1], candidates, out)
    return out
