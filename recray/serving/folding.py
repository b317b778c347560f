"""Vectors for the users and items that a graph model was not trained on, with no gradient step.

In a trained graph model a node's vector is close to a linear function of its neighbours' vectors. That function
is fitted on the old graph by least squares, and applied to the edges that are new.
"""

import numpy as np
from scipy import sparse

from recray.data.interactions import Interactions
from recray.models.scorer import Embeddings

RIDGE = 1e-3  # of the mean variance


def folded_in(model: Embeddings, old: Interactions, new: Interactions) -> Embeddings:
    """The `model`, which knows the events `old`, for the events `new`. Trained items keep their vectors."""
    n_users, n_items = new.n_users, new.n_items
    users, items = _padded(model.user_vectors, n_users), _padded(model.item_vectors, n_items)
    trained = _padded(model.trained, n_items)
    before, after = old.matrix.copy(), new.matrix
    before.resize(after.shape)
    # A model that was not refitted has no vector for the log's last users.
    had_vector = (np.arange(n_users) < len(model.user_vectors)) & (np.diff(before.indptr) > 0)

    from_old, from_new = _neighbourhoods(before, items, trained), _neighbourhoods(after, items, trained)
    from_old[~had_vector], users[~had_vector] = 0, 0
    users += (from_new - from_old) @ _linear_map(from_old[had_vector], users[had_vector])

    from_users = _neighbourhoods(after.T.tocsr(), users, np.asarray(users.any(1)))
    arrived = ~trained & from_users.any(1)
    items[arrived] = from_users[arrived] @ _linear_map(from_users[trained], items[trained])
    return Embeddings(item_vectors=items, trained=trained | arrived, user_vectors=users)


def _padded(rows: np.ndarray, count: int) -> np.ndarray:
    return np.concatenate([rows, np.zeros((count - len(rows), *rows.shape[1:]), rows.dtype)])


def _neighbourhoods(edges: sparse.csr_array, vectors: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For each row of `edges`: the mean of its `known` neighbours' `vectors`, and that times their log count."""
    counts = (edges @ known.astype(np.float32))[:, None]
    means = edges @ (vectors * known[:, None]) / np.maximum(counts, 1)
    return np.hstack([means, means * np.log1p(counts)])


def _linear_map(inputs: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    gram = (inputs.T @ inputs).astype(np.float64)
    gram[np.diag_indices_from(gram)] += RIDGE * gram.diagonal().mean() + 1e-12
    return np.linalg.solve(gram, inputs.T @ outputs).astype(np.float32)
