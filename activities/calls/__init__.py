"""The activities of a call's workflow."""
