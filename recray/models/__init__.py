"""What every model can do, and the models that need no training loop."""
