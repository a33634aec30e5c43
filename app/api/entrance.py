"""Letting requests in, so that one caller's flood leaves the event loop time for the others."""

import asyncio
import time
from collections import Counter

from core.calls.room import Whose

# A caller with this many requests at the door is flooding. If another has come lately, each of those waits a moment.
FLOOD, LATELY_S, YIELD_S = 8, 1.0, 0.005


class Door:
    """However many requests a caller has sent at once, a pass of the event loop begins only one."""

    def __init__(self) -> None:
        self._lines: dict[Whose, asyncio.Lock] = {}
        self._waiting: Counter[Whose] = Counter()
        # Who came last, and until when someone else had.
        self._last: Whose | None = None
        self._shared_until = 0.0

    async def enter(self, whose: Whose) -> None:
        if self._last not in (None, whose):
            self._shared_until = time.monotonic() + LATELY_S
        self._last = whose
        self._waiting[whose] += 1
        try:
            async with self._lines.setdefault(whose, asyncio.Lock()):
                yields = self._waiting[whose] >= FLOOD and time.monotonic() < self._shared_until
                await asyncio.sleep(YIELD_S if yields else 0)
        finally:
            self._waiting[whose] -= 1
            if not self._waiting[whose]:
                del self._waiting[whose], self._lines[whose]
