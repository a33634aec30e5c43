"""The side effects of a call."""

import core  # noqa: F401  It keeps this package's old import paths working.
