"""The ranker for a split by time: it learns from snapshots what users take in the horizon after a cut."""
