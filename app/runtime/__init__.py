"""Putting a process together, and running it."""
