"""How many GPUs a fit needs to hold its table."""

import math

from recray.graph.model import BprModel
from recray.models.trainable import STEPS_PER_EPOCH
from recray.training.fit import Fit

FLOAT_BYTES = 4
TABLES = 11  # at a step's peak: the weights, Adam's two moments, the layers, the contrast's views and their gradients
ROWS_PER_TRIPLE = 5  # that BPR's gradient copies out of the table on a GPU
BYTES_PER_EDGE = 80  # for two graphs, the sampler and an epoch's batches, which every worker holds whole
USABLE_SHARE = 0.85  # of a card; the rest is for CUDA itself and for gaps between blocks


def gpus_needed(fit: Fit, gpu_bytes: float) -> int:
    """The fewest GPUs of `gpu_bytes` each that should hold `fit`, by a count of its tensors.

    It is 1 where more would not help: the model is not sharded by columns, or its graph alone fills a card.
    """
    model, events, dim = fit.settings.model_class, fit.events.get(), fit.settings.dim
    if not (issubclass(model, BprModel) and model.shards_by_columns):
        return 1
    n_triples = min(fit.settings.batch_size or len(events) // STEPS_PER_EPOCH, len(events))
    n_rows = TABLES * (events.n_users + events.n_items) + ROWS_PER_TRIPLE * n_triples
    validated_items = events.n_items * dim * FLOAT_BYTES
    room = USABLE_SHARE * gpu_bytes - BYTES_PER_EDGE * len(events) - validated_items
    columns_that_fit = int(room // (n_rows * FLOAT_BYTES))
    return math.ceil(dim / columns_that_fit) if columns_that_fit > 0 else 1
