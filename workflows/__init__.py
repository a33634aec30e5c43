"""Deterministic Temporal code. Every side effect is an activity."""

import core  # noqa: F401  It keeps this package's old import paths working.
