"""Whose approvals a call still needs, and what one more decision does to that."""

import time
from collections.abc import Collection, Sequence

from core.auth.identity import Caller, name_of, person_of
from core.store.approvals import Verdict


def counts_people(verdicts: Sequence[Verdict]) -> bool:
    """Once any policy asks for several people, one person counts once, whatever roles they hold."""
    return any(verdict.place for verdict in verdicts)


def has_decided(verdicts: Sequence[Verdict], approver: Caller) -> bool:
    return any(it.decided_by and person_of(it.decided_by) == person_of(approver.id) for it in verdicts)


def is_wanted(verdicts: Sequence[Verdict], approver: Caller) -> bool:
    if counts_people(verdicts) and has_decided(verdicts, approver):
        return False
    return any(it.role in approver.roles and (it.decision is None or it.movable) for it in verdicts)


def with_decision(verdicts: Sequence[Verdict], approver: Caller, decision: str, comment: str) -> list[Verdict]:
    """For an approver who `is_wanted`."""
    held = tuple(sorted({it.role for it in verdicts}.intersection(approver.roles)))
    said = {"decision": decision, "decided_by": approver.id, "decided_at": time.time(), "comment": comment}
    said["decided_by_name"] = name_of(approver.claims)
    if not counts_people(verdicts):
        return [it.model_copy(update=said) if it.role in held and it.decision is None else it for it in verdicts]
    seated = list(verdicts)
    newcomer = Verdict.model_validate({"role": "", "roles_held": held, **said})
    for index in _way_to_a_place(seated, held):
        moved = newcomer.model_copy(update={"role": seated[index].role, "place": seated[index].place})
        newcomer, seated[index] = seated[index], moved
    return [
        it.model_copy(update={"movable": bool(it.decision and _way_to_a_place(seated, [it.role]))}) for it in seated
    ]


def _way_to_a_place(verdicts: Sequence[Verdict], roles: Collection[str]) -> list[int]:
    """The places that change hands if a holder of `roles` is to get one, ending in a free one; else empty.

    Someone with two roles who approved first may sit in the only place that a later approver could take.
    """
    ways = [[index] for index, it in enumerate(verdicts) if it.role in roles]
    seen = {way[0] for way in ways}
    for way in ways:
        last = verdicts[way[-1]]
        if last.decision is None:
            return way
        for index, it in enumerate(verdicts):
            if index not in seen and it.role in (last.roles_held or ()):
                seen.add(index)
                ways.append([*way, index])
    return []
