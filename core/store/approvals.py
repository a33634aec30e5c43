"""Who must approve a call, and what they decided. Callers hold the lock on the call's row."""

from collections.abc import Collection, Mapping

from pydantic import Field
from sqlalchemy import Connection, func, select

from agent_reach import Status
from core.auth.identity import JWT_PREFIX, Caller
from core.base.model import Frozen
from core.store.calls import CallRow, call_event, rows_of
from core.store.events import add_event
from core.store.tables import approvals, calls


class Verdict(Frozen):
    """One approval that a call needs, and who has given it."""

    role: str
    # Counts from 0 where several people of the role must approve.
    place: int = 0
    decision: str | None
    decided_by: str | None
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


def verdicts(connection: Connection, call_id: str) -> list[Verdict]:
    columns = [approvals.c[name] for name in Verdict.model_fields]
    query = select(*columns).where(approvals.c.invocation_id == call_id).order_by(approvals.c.role, approvals.c.place)
    return [Verdict(**found) for found in connection.execute(query).mappings()]


def record_verdict(connection: Connection, call_id: str, verdict: Verdict) -> None:
    place = approvals.c.invocation_id == call_id, approvals.c.role == verdict.role, approvals.c.place == verdict.place
    connection.execute(approvals.update().where(*place).values(dict(verdict)))


def waiting_for(connection: Connection, approver: Caller, *, after: str | None, limit: int) -> list[CallRow]:
    """Oldest first. An admin sees them all, though it decides only with the role."""
    if approver.bound_user is not None:
        # It reaches only its user's calls, and nobody decides on their own.
        return []
    query = select(calls).where(calls.c.status == Status.PENDING_APPROVAL, calls.c.id > (after or ""))
    if not approver.is_admin:
        own = select(approvals.c.role).where(approvals.c.invocation_id == calls.c.id)
        wanted = own.where(approvals.c.role.in_(approver.roles), approvals.c.decision.is_(None) | approvals.c.movable)
        counted = own.where(approvals.c.decided_by == approver.id, approvals.c.roles_held.is_not(None))
        for_another = func.coalesce(calls.c.user_id, "") != approver.id.removeprefix(JWT_PREFIX)
        query = query.where(
            calls.c.tenant == approver.tenant,
            calls.c.caller != approver.id,
            for_another,
            wanted.exists(),
            ~counted.exists(),
        )
    return rows_of(connection, query.order_by(calls.c.id).limit(limit))
