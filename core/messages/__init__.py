"""All that crosses Temporal or is stored as a plan."""
