"""The stages of a run. `stages.py` calls them in order; each takes explicit inputs, and is stored under those alone."""
