"""Users' own Python adapters."""
