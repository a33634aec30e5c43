"""A gateway's places for calls, shared among tenants and among a tenant's callers."""

import time
from collections import Counter

from core.base.errors import Busy

# A tenant and one of its callers.
Whose = tuple[str, str]

# A caller leaves one place free for every this many that it holds, and again for every this many that its tenant holds.
_PER_FREE_PLACE = 8


class Room:
    """Alone, a caller gets four fifths of the places. Under contention, what comes free goes to whoever holds least."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        # With when each lapses, in case its call's end is never heard of.
        self._places: dict[str, tuple[Whose, float]] = {}
        self._tenants: Counter[str] = Counter()
        self._callers: Counter[Whose] = Counter()

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def require(self, whose: Whose) -> None:
        if self._has_place_for(whose):
            return
        if len(self.taken()) >= self._capacity:
            raise Busy(f"The gateway is running its limit of {self._capacity} calls.", retry_after_ms=500)
        if not self._has_place_for(whose):
            raise Busy(f"You are running your share of the gateway's {self._capacity} calls.", retry_after_ms=500)

    def _has_place_for(self, whose: Whose) -> bool:
        held = self._tenants[whose[0]] + self._callers[whose]
        return self._capacity - len(self._places) > held // _PER_FREE_PLACE

    def take(self, name: str, whose: Whose, seconds: float) -> None:
        self.require(whose)
        self.free(name)
        self._places[name] = whose, time.monotonic() + seconds
        self._tenants[whose[0]] += 1
        self._callers[whose] += 1

    def free(self, name: str) -> None:
        if place := self._places.pop(name, None):
            self._tenants -= Counter([place[0][0]])
            self._callers -= Counter([place[0]])

    def holds(self, name: str) -> bool:
        return name in self._places and self._places[name][1] > time.monotonic()

    def taken(self) -> list[str]:
        now = time.monotonic()
        for name in [name for name, (_, lapse) in self._places.items() if lapse <= now]:
            self.free(name)
        return list(self._places)
