"""The likelihood of each of several continuations of a text, in one pass of a transformers model.

The continuations form a tree, in which those that start alike share their first nodes. The tree is laid out after the
text, and a mask lets each node see only the text and its own ancestors. Several such rows make a batch.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

# Tokens of one pass, padding included. A CPU gains nothing beyond a few rows; on a GPU the logits' size is the limit.
CPU_PASS, GPU_PASS = 1024, 4096


@dataclass(frozen=True)
class Tree:
    """One row of a pass.

    Attributes:
        tokens: The text's, and then one for each node.
        positions: Where each token would stand if its continuation were the only one.
        visible: tokens x tokens: which of them each one attends to.
        sources: For each scored token, the place whose logits predict it, counted back from the row's end.
        targets: The scored tokens.
        owners: For each scored token, the number of its continuation.
    """

    tokens: np.ndarray
    positions: np.ndarray
    visible: np.ndarray
    sources: np.ndarray
    targets: np.ndarray
    owners: np.ndarray

    @staticmethod
    def of(text: list[int], continuations: list[list[int]]) -> Tree:
        """A continuation's last token predicts nothing that is scored, so it needs no node."""
        tokens, positions, parents = list(text), list(range(len(text))), []
        nodes: dict[tuple[int, int], int] = {}  # by parent and token
        scored = []
        for owner, continuation in enumerate(continuations):
            place = len(text) - 1
            for depth, token in enumerate(continuation):
                scored.append((place, token, owner))
                if depth + 1 < len(continuation) and (place, token) not in nodes:
                    nodes[place, token] = len(tokens)
                    tokens.append(token)
                    positions.append(len(text) + depth)
                    parents.append(place)
                place = nodes.get((place, token), place)
        visible = np.tri(len(tokens), dtype=bool)
        for node, parent in enumerate(parents, len(text)):
            visible[node] = visible[parent]
            visible[node, node] = True
        places, targets, owners = np.array(scored, np.int64).reshape(-1, 3).T
        return Tree(np.array(tokens), np.array(positions), visible, places - len(tokens), targets, owners)


def _passes(trees: list[Tree], room: int) -> Iterator[list[int]]:
    """The trees' numbers, in batches of like length."""
    batch: list[int] = []
    for at in sorted(range(len(trees)), key=lambda at: len(trees[at].tokens)):
        if batch and (len(batch) + 1) * len(trees[at].tokens) > room:
            yield batch
            batch = []
        batch.append(at)
    if batch:
        yield batch


def _token_logprobs(model: Any, trees: list[Tree], device: torch.device) -> list[np.ndarray]:
    """Rows are padded on the left, so that the model's head runs on their last places only."""
    length = max(len(tree.tokens) for tree in trees)
    tokens, positions = np.zeros((2, len(trees), length), np.int64)
    visible = np.tile(np.eye(length, dtype=bool), (len(trees), 1, 1))  # a place that sees nothing would give NaN
    for row, tree in enumerate(trees):
        start = length - len(tree.tokens)
        tokens[row, start:], positions[row, start:] = tree.tokens, tree.positions
        visible[row, start:, start:] = tree.visible
    kept = -min(int(tree.sources.min(initial=-1)) for tree in trees)
    counts = [len(tree.targets) for tree in trees]
    sources = np.concatenate([(row + 1) * kept + tree.sources for row, tree in enumerate(trees)])
    targets = np.concatenate([tree.targets for tree in trees])

    def placed(array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(device)

    logits = model(
        placed(tokens),
        attention_mask=torch.where(placed(visible), 0, -torch.inf).to(model.dtype)[:, None],
        position_ids=placed(positions),
        logits_to_keep=kept,
        use_cache=False,
    ).logits.flatten(0, 1)  # (rows x kept) x vocabulary
    logprobs = logits.log_softmax(1, dtype=torch.float32)[placed(sources), placed(targets)]
    return np.split(logprobs.cpu().numpy(), np.cumsum(counts)[:-1])


@torch.inference_mode()
def likelihoods(model: Any, trees: list[Tree], device: torch.device) -> list[np.ndarray]:
    """For each of the `trees`, its continuations' summed log-probabilities under `model`, which is on `device`."""
    sums = {}
    for batch in _passes(trees, CPU_PASS if device.type == "cpu" else GPU_PASS):
        for at, logprobs in zip(batch, _token_logprobs(model, [trees[at] for at in batch], device), strict=True):
            sums[at] = np.bincount(trees[at].owners, logprobs)
    return [sums[at] for at in range(len(trees))]
