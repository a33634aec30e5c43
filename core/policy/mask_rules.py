"""Rules by example: `139****1234` shows the first three and the last four characters."""

import re
from collections.abc import Callable, Collection
from functools import lru_cache

HIDDEN = "****"
_MAX_STARS = 32
# Punctuation does not count, so that one example serves `13912341234` and `139-1234-1234`.
_COUNTED = re.compile(r"[^\W_]|\*")
_UNCOUNTED = re.compile(r"[^\w*]|_").findall


def hide(text: str, rules: Collection[str | None]) -> str:
    """Show only what every one of the rules shows."""
    return hider(frozenset(rules))(text)


@lru_cache(maxsize=1024)
def hider(rules: frozenset[str | None]) -> Callable[[str], str]:
    """`hide`, with all that follows from the rules worked out once."""
    examples = [rule for rule in rules if rule]
    if len(examples) < len(rules):
        return lambda text: text and HIDDEN
    show_ends = _ends_shower(examples)
    if not all("@" in rule and "*" not in rule.rpartition("@")[2] for rule in examples):
        return lambda text: text and show_ends(text)

    def keep_domain(text: str) -> str:
        local, at, domain = text.rpartition("@")
        return f"{show_ends(local)}@{domain}" if at and len(domain) < 100 else text and show_ends(text)

    return keep_domain


def _ends_shower(examples: list[str]) -> Callable[[str], str]:
    heads, stars, tails = zip(*map(_measure, examples), strict=True)
    head, tail = min(heads), min(tails)
    # A value shorter than the example would be left nearly whole.
    least = min(max(stars), max(head + tail, 1))
    only = examples[0] if len(examples) == 1 else ""

    def show_ends(text: str) -> str:
        if len(text) > 1000:
            text = text[:500] + text[-500:]
        size, plain = len(text), text.isalnum()
        hidden = size - head - tail - (0 if plain else len(_UNCOUNTED(text)))
        if hidden < least:
            return HIDDEN
        start, end = head, size - tail
        if not plain:
            if (head and not text[:start].isalnum()) or (tail and not text[end:].isalnum()):
                places = [found.start() for found in _COUNTED.finditer(text)]
                start, end = places[head - 1] + 1 if head else 0, places[-tail] if tail else size
            if len(only) == size and _same_punctuation(only, text):
                return text[:start] + _COUNTED.sub("*", text[start:end]) + text[end:]
        return text[:start] + "*" * (hidden if hidden < _MAX_STARS else _MAX_STARS) + text[end:]

    return show_ends


def _same_punctuation(example: str, text: str) -> bool:
    return _UNCOUNTED(example) == _UNCOUNTED(text) and _COUNTED.sub("*", example) == _COUNTED.sub("*", text)


@lru_cache(maxsize=1024)
def _measure(example: str) -> tuple[int, int, int]:
    """How many characters the example shows at the start, hides, and shows at the end."""
    local = example.partition("@")[0]
    counted = "".join(_COUNTED.findall(local if "*" in local else example))
    head, tail = counted.find("*"), len(counted) - counted.rfind("*") - 1
    return (head, len(counted) - head - tail, tail) if head >= 0 else (0, 1, 0)


def lookalikes(example: str | None) -> re.Pattern[str] | None:
    """For an example of seven digits or more, a pattern for any number of its length."""
    digits = re.sub(r"[ -]", "", example or "")
    if not re.fullmatch(r"[0-9*]{7,}", digits) or not digits.strip("*"):
        return None
    return re.compile(rf"(?<![0-9A-Za-z*])(?:\+[0-9]{{1,3}})?[0-9]{{{len(digits) - 1}}}[0-9Xx](?![0-9A-Za-z*])")
