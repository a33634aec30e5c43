"""Other agents, over plain HTTP or A2A."""
