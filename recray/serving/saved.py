"""What a run's `model/` folder holds. It needs no other file."""

from typing import Any

import numpy as np
from scipy import sparse

from recray.base.codec import record
from recray.data.interactions import Interactions
from recray.data.window import Window
from recray.models.scorer import Scorer, VectorScorer
from recray.ranking.signals import Signals


@record
class SavedRerank:
    settings: dict[str, Any]
    llm: dict[str, Any]
    template: str
    letter_bias: np.ndarray | None


@record
class SavedModel:
    system: str
    scorer: Scorer
    window: Window
    dropped: sparse.csr_array
    text: sparse.csr_array
    vectors: VectorScorer | None  # the run's graph model, whichever system is served
    signals: Signals | None
    edges: Interactions | None
    rerank: SavedRerank | None
    reading: dict[str, Any]  # the data settings by which a history is read
    seed: int
