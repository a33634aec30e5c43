"""A call from its admission to its end. `lifecycle` owns its state."""
