"""Which target takes an attempt."""
