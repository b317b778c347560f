"""A short reason for each recommendation: the link from the history that is the strongest of its kind."""

import numpy as np

from recray.data.interactions import Queries
from recray.models.nearest import unit
from recray.serving.saved import SavedModel

RECENT, FADE, MIN_TEXT = 20, 0.9, 0.2
WORDING = {
    "next": "Often follows {}",
    "together": "Often chosen with {}",
    "text": "Described like {}",
    "vectors": "Liked by the same people as {}",
}


def reasons(saved: SavedModel, queries: Queries, items: np.ndarray) -> np.ndarray:
    window, n_items = saved.window, saved.text.n_items
    matrices = {} if saved.signals is None else {name: saved.signals.neighbours[name] for name in ("next", "together")}
    past, found = queries.latest(RECENT).histories(n_items), np.full(items.shape, "Popular", object)
    for row, wanted in enumerate(np.where(items < n_items, items, -1)):
        had = past.items[past.indptr[row] : past.indptr[row + 1]]
        if not len(had):
            continue
        links = {}  # past items x recommended items, each kind on a scale from 0 to 1
        for name, matrix in matrices.items():
            rows = matrix[had]
            links[name] = rows[:, wanted].toarray() / np.maximum(rows.max(1).toarray().reshape(-1, 1), 1e-9)
        links["text"] = (saved.text.text[had] @ saved.text.text[wanted].T).toarray()
        links["text"] *= links["text"] >= MIN_TEXT
        if saved.vectors is not None:
            links["vectors"] = unit(saved.vectors.item_vectors[had]) @ unit(saved.vectors.item_vectors[wanted]).T / 2
        strengths = np.stack(list(links.values())) * FADE ** np.arange(len(had))[::-1, None]
        for place, item in enumerate(wanted):
            kind, at = np.unravel_index(strengths[:, :, place].argmax(), strengths.shape[:2])
            if item in had:
                found[row, place] = "Chosen before"
            elif strengths[kind, at, place] > 0 and saved.system != "popularity":
                found[row, place] = WORDING[list(links)[kind]].format(
                    (window.titles[had[at]] or window.item_ids[had[at]])[:80]
                )
    return found
