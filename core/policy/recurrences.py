"""Finds known values in text, in time that grows with the text and not with the number of values."""

import json
import re
from collections.abc import Collection
from functools import lru_cache
from itertools import count
from typing import Any
from urllib.parse import quote, quote_plus

MAX_DEPTH = 100
TOO_DEEP = "[nested too deeply]"
NESTING_LOST = f"what is nested over {MAX_DEPTH} levels deep became `{TOO_DEEP}`"
# A shorter value would strike ordinary words. Two Chinese characters are a name.
_MIN_ASCII, _MIN_OTHER = 4, 2
# From this length a value is struck even inside a longer word, as a phone number is after a country code.
_DISTINCTIVE = 7
_SPACED_DIGITS = re.compile(r"(?<![0-9])[0-9]{1,6}(?:[ -][0-9]{2,8}){1,5}(?![0-9])")
_ASCII_WORD = re.compile(r"[0-9A-Za-z]{2}").fullmatch


class Recurrences:
    def __init__(self) -> None:
        self._replacements: dict[str, str] = {}
        # Each value's prefixes of 2, 4, 8… characters. The longest lists the value's length.
        self._prefixes: dict[str, set[int] | tuple[()]] = {}
        self._pairs: set[str] = set()
        self._starts: re.Pattern[str] | None = None
        self._has_digits = False

    def __bool__(self) -> bool:
        return bool(self._replacements)

    def add(self, value: str, replacement: str) -> None:
        """Strike the value from now on, also as it looks inside JSON or a URL."""
        if value in self._replacements or len(value) < (_MIN_ASCII if value.isascii() else _MIN_OTHER):
            return
        forms = {value}
        if not (value.isascii() and value.isalnum()):
            raw = value.encode(errors="replace")
            forms |= {json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]}
            forms |= {quote(raw), quote(raw, safe=""), quote_plus(raw), value.replace("/", "\\/")}
            if (digits := re.sub(r"[ ()+-]", "", value)).isdigit() and len(digits) >= _DISTINCTIVE:
                forms.add(digits)
        for form in forms:
            self._index(form, replacement)

    def _index(self, form: str, replacement: str) -> None:
        self._replacements[form] = replacement
        self._has_digits |= len(form) >= _DISTINCTIVE and form.isdigit()
        size = 2
        while size * 2 <= len(form):
            self._prefixes.setdefault(form[:size], ())
            size *= 2
        lengths = self._prefixes[form[:size]] = self._prefixes.get(form[:size]) or set()
        lengths.add(len(form))
        if form[:2] not in self._pairs:
            self._pairs.add(form[:2])
            self._starts = None

    def strike(self, value: Any) -> Any:
        """A copy without the known values, be they in text, numbers or keys."""
        # The rows of a large reply repeat their keys, and many of their values.
        text, key = lru_cache(maxsize=4096)(self.strike_text), lru_cache(maxsize=4096, typed=True)(self._strike_key)

        def walk(value: Any, depth: int) -> Any:
            if isinstance(value, str):
                return text(value)
            if isinstance(value, dict | list | tuple):
                if depth >= MAX_DEPTH:
                    return TOO_DEEP
                if not isinstance(value, dict):
                    return [walk(item, depth + 1) for item in value]
                struck: dict[Any, Any] = {}
                for name, item in value.items():
                    name = key(name)
                    # Two keys may be masked alike, and neither entry may be lost.
                    struck[free_key(name, struck) if name in struck else name] = walk(item, depth + 1)
                return struck
            if self._has_digits and isinstance(value, int | float) and len(number := as_text(value)) >= _DISTINCTIVE:
                return value if text(number) == number else text(number)
            return value

        return walk(value, 0)

    def _strike_key(self, key: Any) -> Any:
        # A masked value such as "mobile" must not rename the field of that name.
        plain = not isinstance(key, str) or (key.isascii() and len(key) < 16 and key.replace("_", "").isalpha())
        return key if plain else self.strike_text(key)

    def strike_text(self, text: str) -> str:
        if not self._replacements:
            return text
        if self._starts is None:
            first, second = (re.escape("".join({pair[place] for pair in self._pairs})) for place in (0, 1))
            self._starts = re.compile(f"[{first}](?=[{second}])")
        parts: list[str] = []
        done = 0
        for candidate in self._starts.finditer(text):
            start = candidate.start()
            if not (found := self._longest(text, start)) or start + len(found) <= done:
                continue
            parts += (text[done:start], self._replacements[found])
            done = start + len(found)
        struck = "".join((*parts, text[done:])) if parts else text
        return _SPACED_DIGITS.sub(self._strike_spaced, struck) if self._has_digits else struck

    def _strike_spaced(self, found: re.Match[str]) -> str:
        groups = re.split("[ -]", found[0])
        # Without its first group too, which may be a country code.
        for digits in ("".join(groups), "".join(groups[1:])):
            if len(digits) >= _DISTINCTIVE and digits in self._replacements:
                return self._replacements[digits]
        return found[0]

    def _longest(self, text: str, start: int) -> str:
        best, size = "", 2
        while start + size <= len(text) and (lengths := self._prefixes.get(text[start : start + size])) is not None:
            for length in lengths:
                if length > len(best) and (found := text[start : start + length]) in self._replacements:
                    end = start + len(found)
                    inside_word = (start and _ASCII_WORD(text, start - 1, start + 1)) or _ASCII_WORD(
                        text, end - 1, end + 1
                    )
                    if len(found) >= _DISTINCTIVE or not inside_word:
                        best = found
            size *= 2
        return best


def free_key(name: str, taken: Collection[str]) -> str:
    return next(key for number in count(len(taken)) if (key := f"{name} ({number})") not in taken)


def as_text(value: Any) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
