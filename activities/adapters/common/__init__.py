"""What the adapters of several protocols share."""
