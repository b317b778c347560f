"""A short reason for each recommendation: the link from the history that is the strongest of its kind."""

import numpy as np
from scipy import sparse

from recray.data.interactions import Queries
from recray.models.nearest import unit
from recray.serving.saved import SavedModel

RECENT = 20  # the latest events, which a reason may name
FADE = 0.9  # of a link's strength, with each step back
MIN_TEXT = 0.2  # a lower cosine is no likeness
VECTOR_SHARE = 0.5  # of the graph model's cosine, so that a plainer link of the same strength comes first
TITLE_LENGTH = 80
SAME_FOR_EVERYONE = {"popularity", "trending"}
WORDING = {
    "next": "Often follows {}",
    "together": "Often chosen with {}",
    "basket": "Often chosen with {}",
    "text": "Described like {}",
    "vectors": "Liked by the same people as {}",
}


def reasons(saved: SavedModel, queries: Queries, items: np.ndarray) -> np.ndarray:
    """A sentence for each of `items`, which the `saved` model lists for the `queries`."""
    window = saved.window
    past, found = queries.histories(len(window.item_ids)), np.full(items.shape, "Popular", object)
    for row, listed in enumerate(items):
        history = past.items[past.indptr[row] : past.indptr[row + 1]]
        if not len(history):
            continue
        recent = history[-RECENT:]
        links = _links(saved, recent, listed)
        steps_back = np.arange(len(recent))[::-1, None]
        strengths = np.stack(list(links.values())) * FADE**steps_back  # kinds x recent x listed
        for place, item in enumerate(listed):
            kind, step = np.unravel_index(strengths[:, :, place].argmax(), strengths.shape[:2])
            if item in history:
                found[row, place] = "Chosen before"
            elif strengths[kind, step, place] > 0 and saved.system not in SAME_FOR_EVERYONE:
                name = window.titles[recent[step]] or window.item_ids[recent[step]]
                found[row, place] = WORDING[list(links)[kind]].format(name[:TITLE_LENGTH])
    return found


def _links(saved: SavedModel, recent: np.ndarray, listed: np.ndarray) -> dict[str, np.ndarray]:
    """For each kind of link, recent x listed items on a scale from 0 to 1."""
    links: dict[str, np.ndarray] = {}
    ranking = saved.recommender.ranking
    signals = ranking.signals if ranking else saved.signals
    neighbours = signals.neighbours if signals else {}
    for name in ("next", "together", "basket"):
        if name in neighbours:
            rows = _rows(neighbours[name], recent)
            strongest = np.maximum(rows.max(1).toarray().reshape(-1, 1), 1e-9)
            links[name] = _rows(rows.T, listed).T.toarray() / strongest
    cosines = (_rows(saved.text.text, recent) @ _rows(saved.text.text, listed).T).toarray()
    links["text"] = np.where(cosines >= MIN_TEXT, cosines, 0)
    if saved.vectors is not None:
        vectors = saved.vectors.item_vectors
        links["vectors"] = VECTOR_SHARE * unit(_rows(vectors, recent)) @ unit(_rows(vectors, listed)).T
    return links


def _rows(matrix: sparse.sparray | np.ndarray, items: np.ndarray) -> sparse.csr_array:
    """The rows of `items`, with zeros for those that the `matrix` is older than."""
    known = (items >= 0) & (items < matrix.shape[0])
    rows = matrix[np.where(known, items, 0)] * known[:, None].astype(np.float32)
    return rows.tocsr() if sparse.issparse(rows) else rows
