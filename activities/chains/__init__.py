"""The activities of a chain's workflow."""
