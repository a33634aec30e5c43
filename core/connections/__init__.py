"""Connections: each user's own credential for a target."""
