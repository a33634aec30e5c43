"""All that crosses Temporal or is stored as a plan. It knows nothing of configuration; see `Message`."""
