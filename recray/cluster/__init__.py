"""Ray Data, Train, Tune and hosted vLLM: the only importers of Ray."""
