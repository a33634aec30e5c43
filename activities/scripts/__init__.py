"""The activities of a script's workflow."""
