"""What one script may use. Its CPU time and memory are settings."""

# Sleeps count too. Compensations do not.
MAX_CALLS = 2000
MAX_DEPTH = 200
MAX_ALL_ARGUMENT_BYTES = 16 * 1024 * 1024
MAX_OUTPUT_BYTES = 1024 * 1024
MAX_PRINTED_CHARS = 8000
# Reading the clock, and whatever else the interpreter must ask the gateway for, which its CPU time does not count.
MAX_LOOKUPS = 20_000
