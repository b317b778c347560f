"""Graph models: propagation, sampling, losses, and one file for each model."""
