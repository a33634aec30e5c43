"""Choosing among the legs that a request may use."""

import hashlib
import math
from collections.abc import Collection, Sequence

from core.catalog.targets import Leg, Route
from core.messages.call import Call

Weights = tuple[tuple[str, int], ...]


def _distance(key: str, leg: Leg) -> float:
    """Rendezvous hashing: the nearest target wins, and each is nearest in proportion to its weight.

    A target's distance depends on no other target, so removing one moves only its own sessions. A ring does that too,
    but with 64 points for each unit of weight its shares were off by over a tenth, and more points are slow to build.
    """
    digest = hashlib.sha256(f"{leg.target.name}\n{key}".encode(errors="replace")).digest()
    return -math.log((int.from_bytes(digest[:6]) + 1) / 2**48) / (leg.weight or 1)


class Router:
    def __init__(self) -> None:
        self._credit: dict[str, tuple[Weights, list[int]]] = {}

    def order(
        self, route: Route, call: Call, *, avoid: Collection[str] = (), peek: bool = False
    ) -> list[tuple[Leg, str]]:
        """The legs from most to least preferred, each with why it would be chosen.

        The targets to `avoid` come last. `peek` leaves the round robin where it is.
        """
        legs = [leg for leg in route.legs if leg.weight] or list(route.legs)
        if route.strategy == "fixed" or len(legs) == 1:
            return [(legs[0], "fixed" if route.strategy == "fixed" else "the only target")]
        if route.strategy == "consistent_hash":
            caller = call.subject.caller
            key = call.session_id or f"{caller.tenant}/{caller.id}"
            legs.sort(key=lambda leg: _distance(key, leg))
            reason = f"consistent hash of the {'session' if call.session_id else 'caller'}"
        elif route.strategy == "weighted":
            if not avoid or not all(leg.target.name in avoid for leg in legs):
                usable = [leg for leg in legs if leg.target.name not in avoid]
                turn = self._next_turn(call.tool, usable, peek)
                legs = [turn, *(leg for leg in legs if leg is not turn)]
            reason = "weighted round robin"
        else:
            reason = "first in the failover order"
        ordered = sorted(legs, key=lambda leg: leg.target.name in avoid)
        return [(leg, reason if leg is legs[0] else f"failover from {legs[0].target.name}") for leg in ordered]

    def _next_turn(self, tool: str, legs: Sequence[Leg], peek: bool) -> Leg:
        """Smooth weighted round robin: 90/10 gives one call in every ten, not ten in a row."""
        weights = _weights(legs)
        group = f"{tool}\n{[name for name, _ in weights]}"
        known, credit = self._credit.get(group, ((), []))
        credit = [(credit[i] if known == weights else 0) + weight for i, (_, weight) in enumerate(weights)]
        best = credit.index(max(credit))
        credit[best] -= sum(weight for _, weight in weights)
        if not peek:
            self._credit[group] = (weights, credit)
        return legs[best]


def _weights(legs: Sequence[Leg]) -> Weights:
    return tuple((leg.target.name, leg.weight or 1) for leg in legs)
