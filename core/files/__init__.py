"""Files by handle: what a handle looks like, and how the bytes behind it are kept."""
