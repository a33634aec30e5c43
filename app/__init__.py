"""The front door: HTTP API, MCP, console, command line and the embedded servers."""

import core  # noqa: F401  It keeps this package's old import paths working.
