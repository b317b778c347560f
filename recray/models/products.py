"""Sparse products that keep only what is asked for, so that no items x items matrix is ever whole."""

import numpy as np
from scipy import sparse

from recray.base.parallel import compiled, in_threads
from recray.data.interactions import Interactions, offsets
from recray.kernels import heap
from recray.models.scorer import Ranked, Rules

Csr = tuple[np.ndarray, np.ndarray, np.ndarray]


def _plain(array: np.ndarray, dtype: type) -> np.ndarray:
    """Contiguous and writable: one signature for every caller, so that each kernel compiles once."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.writeable else array.copy()


def _parts(matrix: sparse.csr_array) -> Csr:
    return _plain(matrix.indptr, np.int32), _plain(matrix.indices, np.int32), _plain(matrix.data, np.float32)


def to_csr(ranked: Ranked, n_columns: int) -> sparse.csr_array:
    """The `ranked` lists' scores as queries x `n_columns`."""
    filled = ranked.items >= 0
    parts = ranked.scores[filled], ranked.items[filled].astype(np.int32), offsets(filled.sum(1)).astype(np.int32)
    return sparse.csr_array(parts, shape=(len(filled), n_columns))


@compiled
def _dense_product(left: Csr, right: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        sums = out[row]
        for at in range(left[0][row], left[0][row + 1]):
            weight, values = left[2][at], right[left[1][at]]
            for column in range(len(sums)):
                sums[column] += weight * values[column]


def dense_product(left: sparse.csr_array, right: np.ndarray) -> np.ndarray:
    """`left @ right` in float32. Unlike SciPy's, it uses the processor's widest registers, and threads."""
    (indptr, columns, weights), right = _parts(left), _plain(right, np.float32)
    out = np.zeros((left.shape[0], right.shape[1]), np.float32)

    def work(rows: slice) -> None:
        _dense_product((indptr[rows.start : rows.stop + 1], columns, weights), right, out[rows])

    in_threads(work, len(out), 256)
    return out


@compiled
def _drain(sums: np.ndarray, touched: np.ndarray, items: np.ndarray, scores: np.ndarray) -> None:
    """Moves the best positive sums into a row of the result, best first, and zeroes the sums."""
    for item in touched:
        if sums[item] > scores[0]:
            heap.sift(items, scores, len(items), item, sums[item])
        sums[item] = 0
    heap.sort(items, scores)


@compiled
def _top_product(
    left: Csr, right: Csr, banned: Csr, allowed: np.ndarray, items: np.ndarray, scores: np.ndarray
) -> None:
    sums, touched = np.zeros(len(allowed), np.float32), np.empty(len(allowed) + 1, np.int32)
    visited = np.full(len(allowed), -1, np.int32)
    for row in range(len(items)):
        count = 0
        for at in range(left[0][row], left[0][row + 1]):
            middle, weight = left[1][at], left[2][at]
            for entry in range(right[0][middle], right[0][middle + 1]):
                item = right[1][entry]
                sums[item] += weight * right[2][entry]
                touched[count] = item
                count += visited[item] != row
                visited[item] = row
        for at in range(banned[0][row], banned[0][row + 1]):
            sums[banned[1][at]] = 0
        for item in touched[:count]:
            sums[item] *= allowed[item]
        _drain(sums, touched[:count], items[row], scores[row])


def top_product(left: sparse.csr_array, right: sparse.csr_array, k: int, rules: Rules) -> Ranked:
    """The k largest positive entries in each row of left @ right."""
    rows, columns = left.shape[0], right.shape[1]
    rules, found = rules.within(columns), Ranked(*heap.empty(rows, k, 0))
    nothing = np.zeros(rows + 1, np.int32), np.zeros(0, np.int32), np.zeros(0, np.float32)
    first, second, banned = _parts(left), _parts(right), nothing if rules.banned is None else _parts(rules.banned)
    allowed = np.ones(columns, bool) if rules.allowed is None else rules.allowed

    def work(part: slice) -> None:
        some, some_banned = ((m[0][part.start : part.stop + 1], m[1], m[2]) for m in (first, banned))
        _top_product(some, second, some_banned, allowed, found.items[part], found.scores[part])

    in_threads(work, rows, 1024)
    return found


@compiled
def _cooccurrence(
    starts: np.ndarray,
    places: np.ndarray,
    users: np.ndarray,
    sequence: np.ndarray,
    indptr: np.ndarray,
    weights: np.ndarray,
    damping: np.ndarray,
    items: np.ndarray,
    scores: np.ndarray,
) -> None:
    sums, touched = np.zeros(len(damping), np.float32), np.empty(len(damping) + 1, np.int32)
    reach = len(weights) // 2
    for row in range(len(items)):
        count = 0
        for place in places[starts[row] : starts[row + 1]]:
            user = users[place]
            for other in range(max(place - reach, indptr[user]), min(place + reach + 1, indptr[user + 1])):
                item, weight = sequence[other], weights[other - place + reach]
                if weight > 0:
                    touched[count] = item
                    count += sums[item] == 0
                    sums[item] += weight * damping[item]
        _drain(sums, touched[:count], items[row], scores[row])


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
        _cooccurrence(starts[part.start : part.stop + 1], *shared, found.items[part], found.scores[part])

    in_threads(work, events.n_items, 512)
    found.scores[:] /= np.sqrt(counts)[:, None]
    return to_csr(found, events.n_items)


@compiled
def _affinity(
    starts: np.ndarray,
    members: np.ndarray,
    weights: np.ndarray,
    left: Csr,
    right: Csr,
    direct: bool,
    width: int,
    candidates: np.ndarray,
    out: np.ndarray,
) -> None:
    views = weights.shape[1]
    slots = np.zeros(width, np.int32)  # a column's row in `sums`; row 0 takes what no candidate needs
    sums = np.zeros((width + 1, views), np.float32)
    used = np.empty(width, np.int32)
    for query in range(len(candidates)):
        count = 0
        for item in candidates[query]:
            for entry in range(1) if direct else range(right[0][item], right[0][item + 1]):
                column = item if direct else right[1][entry]
                if not slots[column]:
                    used[count] = column
                    count += 1
                    slots[column] = count
        for at in range(starts[query], starts[query + 1]):
            for entry in range(left[0][members[at]], left[0][members[at] + 1]):
                slot = slots[left[1][entry]]
                if slot:
                    for view in range(views):
                        sums[slot, view] += weights[at, view] * left[2][entry]
        for place, item in enumerate(candidates[query]):
            for entry in range(1) if direct else range(right[0][item], right[0][item + 1]):
                slot, value = (slots[item], np.float32(1)) if direct else (slots[right[1][entry]], right[2][entry])
                for view in range(views):
                    out[query, place, view] += value * sums[slot, view]
        for slot in range(count):
            slots[used[slot]] = 0
            for view in range(views):
                sums[slot + 1, view] = 0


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
    _affinity(starts, members, weights, *matrices, right is None, left.shape[1], candidates, out)
    return out


@compiled
def count_until(starts: np.ndarray, times: np.ndarray, candidates: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Queries x candidates x limits: how many of the item's sorted times are at or before the limit."""
    out = np.empty((*candidates.shape, limits.shape[1]), np.float32)
    for query in range(len(candidates)):
        for place, item in enumerate(candidates[query]):
            for view, limit in enumerate(limits[query]):
                low, high = starts[item], starts[item + 1]
                while low < high:
                    middle = (low + high) // 2
                    low, high = (middle + 1, high) if times[middle] <= limit else (low, middle)
                out[query, place, view] = low - starts[item]
    return out
