"""Unary gRPC methods."""
