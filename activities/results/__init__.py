"""From a target's reply to what the caller may see."""
