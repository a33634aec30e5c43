"""What text costs in a model's prompt."""

import math


def count_tokens(text: str) -> int:
    """An estimate that suits no one model: four ASCII characters a token, and one for any other character."""
    ascii_characters = len(text.encode("ascii", "ignore"))
    return math.ceil(ascii_characters / 4) + len(text) - ascii_characters
