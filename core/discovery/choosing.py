"""From scores for each tool alone to tools that serve a task together."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from core.discovery.embedding import Vectors, products
from core.discovery.messages import Need
from core.discovery.prerequisites import Prerequisite
from core.discovery.scoring import Scores

# How far a tool rises towards one of the best two, if it is of the same API or server.
KINSHIP = 0.2
# This many tools are picked one by one. Each loses for its likeness, beyond `ALIKE`, to each that is picked already,
# and gains for a word of the task that none of those has.
PICKS, ALIKE, REPETITION, NOVELTY = 9, 0.85, 0.4, 0.07
# The best tools bring their prerequisites, which rise this far towards them: for an id, and for a name.
LEADERS, FOR_AN_ID, FOR_A_NAME = 6, 0.95, 0.5
# The share of that rise which is left when the task holds a number, as that may well be the id.
ID_GIVEN = 0.7


class Joined(NamedTuple):
    scores: dict[str, float]
    # For each prerequisite, what needs it, the best first.
    needs: dict[str, list[Need]]
    # For those that rose, the tool that raised them.
    follows: dict[str, str]


def with_kin(scores: Scores, families: Sequence[str]) -> Scores:
    raised = scores.copy()
    for leader in np.argsort(-scores)[:2]:
        kin = np.array([bool(family) and family == families[leader] for family in families]) & (scores > 0)
        raised = np.maximum(raised, scores + kin * KINSHIP * (scores[leader] - scores))
    return raised


def varied(scores: Scores, wholes: Vectors | None, words: Vectors) -> Scores:
    """`wholes` has a row for each tool, and `words` one for each word of the task."""
    final, current = np.full_like(scores, np.nan), scores.copy()
    likeness, covered = np.zeros_like(scores), np.zeros((len(words), 1), np.float32)
    ceiling = np.inf
    for _ in range(min(PICKS, len(scores))):
        pick = np.where(np.isnan(final), current, -np.inf).argmax()
        # No tool passes one that was picked before it.
        final[pick] = min(current[pick], ceiling)
        ceiling = final[pick] * 0.999
        if wholes is not None:
            likeness += (products(wholes[pick : pick + 1], wholes)[0] - ALIKE).clip(min=0)
        covered = np.maximum(covered, words[:, pick : pick + 1])
        current = scores - REPETITION * likeness + NOVELTY * (words - covered).max(axis=0, initial=0)
    return np.where(np.isnan(final), np.minimum(current, ceiling), final)


def with_prerequisites(
    scores: Mapping[str, float], prerequisites_of: Callable[[str], list[Prerequisite]], *, has_number: bool
) -> Joined:
    joined = Joined(dict(scores), {}, {})
    for name in sorted(scores, key=scores.__getitem__, reverse=True)[:LEADERS]:
        for finder, argument, opaque in prerequisites_of(name):
            joined.needs.setdefault(finder, []).append(Need(tool=name, argument=argument))
            own = scores.get(finder, 0)
            rise = (FOR_AN_ID if opaque else FOR_A_NAME) * (ID_GIVEN if has_number else 1)
            if (raised := own + rise * (scores[name] - own)) > max(own, joined.scores.get(finder, 0)):
                joined.scores[finder], joined.follows[finder] = raised, name
    return joined
