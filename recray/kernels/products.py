"""The compiled loops of `recray.models.products`. A sparse matrix comes as its three CSR arrays."""

import numpy as np

from recray.base.parallel import compiled
from recray.kernels import heap

Csr = tuple[np.ndarray, np.ndarray, np.ndarray]  # the rows' starts, the columns and the values


@compiled
def dense_product(left: Csr, right: np.ndarray, out: np.ndarray) -> None:
    """Adds `left @ right` to `out`."""
    for row in range(len(out)):
        sums = out[row]
        for at in range(left[0][row], left[0][row + 1]):
            weight, values = left[2][at], right[left[1][at]]
            for column in range(len(sums)):
                sums[column] += weight * values[column]


@compiled
def _drain(sums: np.ndarray, touched: np.ndarray, items: np.ndarray, scores: np.ndarray) -> None:
    """Moves the best positive sums into a row of the result, best first, and zeroes the sums."""
    for item in touched:
        if sums[item] > scores[0]:
            heap.sift(items, scores, len(items), item, sums[item])
        sums[item] = 0
    heap.sort(items, scores)


@compiled
def top_product(left: Csr, right: Csr, banned: Csr, allowed: np.ndarray, items: np.ndarray, scores: np.ndarray) -> None:
    """Fills the heaps `items` and `scores` from the rows of `left @ right`.

    An item counts only if it is flagged in `allowed`, and is not in that row of `banned`.
    """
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


@compiled
def cooccurrence(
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
    """Fills the heaps `items` and `scores` with the companions of one item each.

    Args:
        starts: Where each of those items' entries in `places` start.
        places: The events, by item.
        users: Each event's user.
        sequence: Each event's item.
        indptr: Where each user's events start.
        weights: By the distance from the event, which is the middle entry.
        damping: A factor for each companion.
        items: The heaps' items.
        scores: Their scores.
    """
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


@compiled
def affinity(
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
    """Adds to `out` what `recray.models.products.affinity` returns.

    With `direct`, the identity stands in for `right`. `width` is the number of `left`'s columns.
    """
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


@compiled
def count_until(starts: np.ndarray, times: np.ndarray, candidates: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Queries x candidates x limits: how many of an item's times are at or before the limit.

    Item i's sorted times are `times[starts[i]:starts[i + 1]]`.
    """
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
