"""Who must approve a call, and what they decided. Callers hold the lock on the call's row."""

from collections.abc import Collection, Mapping
from itertools import islice
from typing import NamedTuple

from pydantic import Field
from sqlalchemy import ColumnElement, Connection, and_, false, func, select, tuple_

from agent_reach import Status
from core.auth.identity import JWT_PREFIX, Caller
from core.base.model import Frozen
from core.store.calls import CallRow, call_event, rows_of
from core.store.events import add_event
from core.store.tables import approvals, calls

_PENDING = calls.c.status == Status.PENDING_APPROVAL
# More ids than this are slower to send than to pick from the answer.
_MOST_NAMED = 300


class Place(NamedTuple):
    """Of a call among those that wait."""

    deadline: float
    id: str


class Verdict(Frozen):
    """One approval that a call needs, and who has given it."""

    role: str
    # Counts from 0 where several people of the role must approve.
    place: int = 0
    decision: str | None
    decided_by: str | None
    decided_by_name: str | None = None
    decided_at: float | None
    comment: str | None
    # The decider's roles among those asked for, and whether they could move to another's place to make room here.
    roles_held: tuple[str, ...] | None = Field(default=None, exclude=True)
    movable: bool | None = Field(default=None, exclude=True)


def request_approval(
    connection: Connection, row: CallRow, roles: Collection[str], people: Mapping[str, int] | None = None
) -> None:
    wanted = {role: (people or {}).get(role, 1) for role in roles}
    places = [{"role": role, "place": place} for role, count in wanted.items() for place in range(count)]
    connection.execute(approvals.insert().values(invocation_id=row.id), places)
    who = " and ".join(role if count == 1 else f"{count} people with the role {role}" for role, count in wanted.items())
    text = f"{row.caller} asks to call {row.tool}. It waits for approval by {who}."
    event = call_event(row, "approval.requested", text, roles=list(roles), expires_at=row.deadline)
    add_event(connection, event.model_copy(update={"link": f"/console/approvals/{row.id}"}))


def count_waiting(connection: Connection, tenant: str, caller: str) -> int:
    # By status alone: the index by caller has all its calls, ever.
    of_caller = func.count().filter(calls.c.tenant == tenant, calls.c.caller == caller)
    return connection.scalar(select(of_caller).where(_PENDING)) or 0


def verdicts(connection: Connection, call_id: str) -> list[Verdict]:
    return verdicts_of(connection, [call_id])[call_id]


def verdicts_of(connection: Connection, call_ids: Collection[str]) -> dict[str, list[Verdict]]:
    found: dict[str, list[Verdict]] = {call_id: [] for call_id in call_ids}
    query = select(approvals).where(approvals.c.invocation_id.in_(call_ids))
    for it in connection.execute(query.order_by(approvals.c.role, approvals.c.place)).mappings():
        found[it["invocation_id"]].append(Verdict(**{name: it[name] for name in Verdict.model_fields}))
    return found


def record_verdict(connection: Connection, call_id: str, verdict: Verdict) -> None:
    place = approvals.c.invocation_id == call_id, approvals.c.role == verdict.role, approvals.c.place == verdict.place
    connection.execute(approvals.update().where(*place).values(dict(verdict)))


def waiting_for(
    connection: Connection, approver: Caller, *, after: str | None, limit: int, among: Collection[str] | None = None
) -> list[CallRow]:
    """Oldest first."""
    query = select(calls).where(_waits_for(approver, among), calls.c.id > (after or ""))
    return rows_of(connection, query.order_by(calls.c.id).limit(limit))


def waiting_ids(connection: Connection, approver: Caller, among: set[str] | None = None) -> set[str]:
    if among is None:
        return _ids(connection, _waits_for(approver, None))
    return among & _ids(connection, _waits_for(approver, among if len(among) <= _MOST_NAMED else None))


def most_urgent(connection: Connection, ids: set[str], *, after: Place | None, limit: int) -> list[Place]:
    query = select(calls.c.deadline, calls.c.id).where(_PENDING).order_by(calls.c.deadline, calls.c.id)
    if len(ids) <= _MOST_NAMED:
        query = query.where(calls.c.id.in_(ids))
    if after:
        query = query.where(tuple_(calls.c.deadline, calls.c.id) > tuple(after))
    with connection.execute(query) as found:
        return list(islice((Place(*it) for it in found if it[1] in ids), limit))


def _waits_for(approver: Caller, among: Collection[str] | None) -> ColumnElement[bool]:
    """An admin sees them all, though it decides only with the role."""
    if approver.bound_user is not None:
        # It reaches only its user's calls, and nobody decides on their own.
        return false()
    pending = _PENDING if among is None else _PENDING & calls.c.id.in_(among)
    if approver.is_admin:
        return pending
    own = select(approvals.c.role).where(approvals.c.invocation_id == calls.c.id)
    wanted = own.where(approvals.c.role.in_(approver.roles), approvals.c.decision.is_(None) | approvals.c.movable)
    counted = own.where(approvals.c.decided_by == approver.id, approvals.c.roles_held.is_not(None))
    for_another = func.coalesce(calls.c.user_id, "") != approver.id.removeprefix(JWT_PREFIX)
    # As an expression, or SQLite may go through all of the tenant's calls by their index.
    anothers = and_(calls.c.tenant + "" == approver.tenant, calls.c.caller != approver.id, for_another)
    return and_(pending, anothers, wanted.exists(), ~counted.exists())


def pending_ids(connection: Connection) -> set[str]:
    return _ids(connection, _PENDING)


def _ids(connection: Connection, condition: ColumnElement[bool]) -> set[str]:
    """Fetched as one text, which is much quicker than a row for each."""
    text = connection.scalar(select(func.aggregate_strings(calls.c.id, "\n")).where(condition))
    return set(text.split("\n")) if text else set()


def pending_rows(connection: Connection, ids: Collection[str]) -> list[CallRow]:
    return rows_of(connection, select(calls).where(_PENDING, calls.c.id.in_(ids)))
