"""From a script's values to JSON."""

import math
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

from pydantic_monty import MontyClassProxy

from core.policy.recurrences import MAX_DEPTH
from core.policy.sizes import as_json


class TooBig(Exception):
    pass


class Converter:
    """Stops at `most` bytes: a small value in the interpreter may hold one part a billion times."""

    def __init__(self, most: int) -> None:
        self._most = most
        self.size = 0

    def json(self, value: Any, depth: int = 0) -> Any:
        """Raises `TooBig`, or `TypeError` for what JSON cannot hold."""
        self._count(1)
        if depth >= MAX_DEPTH:
            raise TypeError(f"a value is nested over {MAX_DEPTH} deep")
        if isinstance(value, MontyClassProxy) and value.is_dataclass:
            value = value.attributes
        if isinstance(value, dict):
            if not all(isinstance(key, str | int | float | date | None) for key in value):
                raise TypeError("the keys of a dict must be text or numbers")
            return {str(self.json(key)): self.json(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            items = [self.json(item, depth + 1) for item in value]
            # A set's order differs from one gateway process to the next, and a replay must ask for the same call.
            return items if isinstance(value, list | tuple) else sorted(items, key=repr)
        return self._leaf(value)

    def _leaf(self, value: Any) -> Any:
        if isinstance(value, str):
            if value.startswith("<coroutine "):
                raise TypeError("a call or an `async` function was not awaited")
            self._count(len(value.encode(errors="replace")) + 2)
        elif isinstance(value, float) and not math.isfinite(value):
            raise TypeError(f"JSON cannot hold {value}")
        elif isinstance(value, int):
            if value.bit_length() > 14_000:
                raise TypeError("a number has too many digits")
            self._count(len(str(value)))
        elif isinstance(value, float | Decimal | date | time | timedelta | None):
            self._count(len(str(value)))
        else:
            raise TypeError(f"JSON cannot hold {getattr(value, 'name', type(value).__name__)}")
        return as_json(value)

    def _count(self, size: int) -> None:
        self.size += size
        if self.size > self._most:
            raise TooBig
