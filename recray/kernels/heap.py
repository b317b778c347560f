"""The k best of many scores, kept in a min-heap: two arrays whose first entries are the worst of the best."""

import numpy as np

from recray.base.parallel import compiled, in_threads

CHUNK = 64


@compiled
def sift(items: np.ndarray, scores: np.ndarray, size: int, item: int, score: float) -> None:
    """Replaces the root of the heap in the first `size` places of `items` and `scores` by `item` and `score`."""
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and scores[child + 1] < scores[child]:
            child += 1
        if scores[child] >= score:
            break
        items[at], scores[at] = items[child], scores[child]
        at = child
    items[at], scores[at] = item, score


@compiled
def sort(items: np.ndarray, scores: np.ndarray) -> None:
    """Turns the heap into a list, best first."""
    for size in range(len(items) - 1, 0, -1):
        worst, worst_score = items[0], scores[0]
        sift(items, scores, size, items[size], scores[size])
        items[size], scores[size] = worst, worst_score


@compiled
def _top_rows(values: np.ndarray, items: np.ndarray, scores: np.ndarray) -> None:
    for row in range(len(values)):
        best, heap = items[row], scores[row]
        for start in range(0, values.shape[1], CHUNK):
            chunk, worst, above = values[row, start : start + CHUNK], heap[0], 0
            for at in range(len(chunk)):  # no branch, so it is vectorised; most chunks end here
                above += chunk[at] > worst
            for at in range(len(chunk) if above else 0):
                if chunk[at] > heap[0]:
                    sift(best, heap, len(heap), start + at, chunk[at])
        sort(best, heap)


def empty(rows: int, k: int, floor: float = -np.inf) -> tuple[np.ndarray, np.ndarray]:
    """The items and scores of `rows` heaps of `k` places, which take only scores above `floor`."""
    return np.full((rows, k), -1, np.int32), np.full((rows, k), floor, np.float32)


def top_rows(values: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's `k` best columns and their `values`. Where only minus infinity is left, the column is -1."""
    values = np.ascontiguousarray(values, np.float32)
    items, scores = empty(len(values), min(k, values.shape[1]))
    in_threads(lambda rows: _top_rows(values[rows], items[rows], scores[rows]), len(values), 128)
    return items, scores
