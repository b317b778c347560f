"""SASRec's former place."""

import recray.models.sequences  # noqa: F401
