"""Programs on the worker's machine."""
