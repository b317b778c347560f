"""A trained SASRec, as it is stored and served. It runs the encoder in numpy, so that serving needs no torch."""

import numpy as np
from scipy import special

from recray.base.codec import record
from recray.base.parallel import blocks
from recray.data.interactions import Interactions, Queries
from recray.models.scorer import VectorScorer

GROUP = 64  # histories of like length that are padded together
NORM_EPSILON = 1e-5  # that of torch's LayerNorm


def _padded(histories: Interactions) -> np.ndarray:
    """The items with a row for each history, filled up with -1 on the right."""
    longest = max(int(histories.lengths.max(initial=0)), 1)
    items = np.full((histories.n_users, longest), -1)
    items[np.arange(longest) < histories.lengths[:, None]] = histories.items
    return items


@record
class Sequences(VectorScorer):
    """A query's vector is the encoder's state after its history.

    Attributes:
        weights: Those of `sasrec.Encoder`, by name.
        layers: The encoder's attention blocks.
    """

    weights: dict[str, np.ndarray]
    layers: int

    def query_vectors(self, queries: Queries) -> np.ndarray:
        """A vector for each of `queries`. It is zero if the history has no item that the model knows."""
        past = queries.histories(self.n_items)
        known = past.where(self.trained[past.items]).queries(np.arange(len(queries)))
        known = known.latest(len(self.weights["positions"]))
        vectors = np.zeros((len(queries), self.item_vectors.shape[1]), np.float32)
        by_length = np.argsort(known.ends - known.starts)
        for part in blocks(len(queries), GROUP):
            rows = by_length[part]
            group = known[rows].histories(self.n_items)
            states = self._last_states(self.item_vectors[_padded(group)], last=group.lengths - 1)
            vectors[rows] = states * (group.lengths > 0)[:, None]
        return vectors

    def _last_states(self, vectors: np.ndarray, last: np.ndarray) -> np.ndarray:
        """From histories x steps x width, each history's state at its step `last`."""
        steps = np.arange(vectors.shape[1])
        states = self._normalise("entry.0.", vectors + self.weights["positions"][steps])
        for layer in range(self.layers - 1):
            states = self._block(f"blocks.{layer}.", states, states, visible=steps <= steps[:, None])
        ends = states[np.arange(len(states)), last][:, None]
        if self.layers:  # only the last step needs the last block
            ends = self._block(f"blocks.{self.layers - 1}.", ends, states, visible=steps <= last.clip(0)[:, None, None])
        return ends[:, 0]

    def _block(self, name: str, asking: np.ndarray, states: np.ndarray, visible: np.ndarray) -> np.ndarray:
        """One head of attention from `asking` to the `visible` ones of `states`, and then the feed-forward layers."""
        width = states.shape[2]
        to_query, to_key_and_value = slice(width), slice(width, None)
        queries = self._linear(f"{name}self_attn.in_proj_", asking, to_query)
        keys, values = np.split(self._linear(f"{name}self_attn.in_proj_", states, to_key_and_value), 2, axis=2)
        logits = np.where(visible, queries @ keys.swapaxes(1, 2) * width**-0.5, np.float32(-np.inf))
        attended = self._linear(f"{name}self_attn.out_proj.", special.softmax(logits, axis=2) @ values)
        mixed = self._normalise(f"{name}norm1.", asking + attended)
        hidden = self._linear(f"{name}linear1.", mixed)
        activated = hidden * special.ndtr(hidden)  # GELU
        return self._normalise(f"{name}norm2.", mixed + self._linear(f"{name}linear2.", activated))

    def _linear(self, name: str, values: np.ndarray, outputs: slice = slice(None)) -> np.ndarray:
        weight, bias = self.weights[f"{name}weight"][outputs], self.weights[f"{name}bias"][outputs]
        flat = values.reshape(-1, values.shape[2]) @ weight.T + bias  # one product, and not one for each history
        return flat.reshape(*values.shape[:2], len(bias))

    def _normalise(self, name: str, values: np.ndarray) -> np.ndarray:
        centred = values - values.mean(axis=2, keepdims=True)
        deviation = np.sqrt(np.square(centred).mean(axis=2, keepdims=True) + NORM_EPSILON)
        return centred / deviation * self.weights[f"{name}weight"] + self.weights[f"{name}bias"]
