"""Gives a pretend GPU node what its image would: a card that answers, and `vllm` on the path.

Python imports this file at start-up when its folder is on PYTHONPATH. A head gets neither. Computing on the card is
not pretended, so torch still finds CUDA unavailable.
"""

import os
import sys
from types import SimpleNamespace

CARD_BYTES = 80 * 2**30  # not the card that cluster.yaml names, so that only asking finds it

if os.environ.get("RAY_NODE_TYPE_NAME") == "gpu":
    os.environ["PATH"] = os.pathsep.join([os.path.join(os.path.dirname(__file__), "bin"), os.environ["PATH"]])
    if sys.orig_argv[-1].endswith("card.py"):
        card = SimpleNamespace(total_memory=CARD_BYTES)
        cuda = SimpleNamespace(device_count=lambda: 1, get_device_properties=lambda number: card)
        sys.modules["torch"] = SimpleNamespace(cuda=cuda)
