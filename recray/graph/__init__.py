"""Propagation, losses, sampling and the one training loop."""
