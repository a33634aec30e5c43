"""Example tasks for tools, drafted by a language model for a person to review."""
