"""Brings the companions of the best tools into an answer."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from core.discovery.ranking import Ranked

# The tools whose companions count. They keep their places, and the companions follow them.
LEADERS = 3
MAX_COMPANIONS = 3

# For each tool, its companions, each with the share of that tool's uses that it was part of.
Pairs = Mapping[str, Sequence[tuple[str, float]]]


class Company(NamedTuple):
    pairs: Pairs
    may_offer: Callable[[str], bool]

    def added_to(self, ranked: list[Ranked]) -> tuple[list[Ranked], dict[str, str]]:
        """With the leader for which each companion is there."""
        leaders = ranked[:LEADERS]
        wanted = [
            (share * leader.score, name, leader.name)
            for leader in leaders
            for name, share in self.pairs.get(leader.name, ())
            if self.may_offer(name) and all(name != other.name for other in leaders)
        ]
        used_with: dict[str, str] = {}
        for _, name, leader in sorted(wanted, reverse=True):
            if len(used_with) < MAX_COMPANIONS:
                used_with.setdefault(name, leader)
        found = {tool.name: tool for tool in ranked}
        # The list is in the order of its scores.
        lifted = [found.get(name, Ranked(name, 0, 0))._replace(score=leaders[-1].score) for name in used_with]
        return [*leaders, *lifted, *(tool for tool in ranked[LEADERS:] if tool.name not in used_with)], used_with


ALONE = Company({}, lambda _: False)
