"""Who must approve a call, and what they decided. Callers hold the lock on the call's row."""

import time
from collections.abc import Collection

from sqlalchemy import Connection, select

from agent_reach import Status
from core.auth.identity import Caller
from core.base.model import Frozen
from core.store.calls import CallRow, call_event, rows_of
from core.store.events import add_event
from core.store.tables import approvals, calls


class Verdict(Frozen):
    role: str
    decision: str | None
    decided_by: str | None
    decided_at: float | None
    comment: str | None


def request_approval(connection: Connection, row: CallRow, roles: Collection[str]) -> None:
    connection.execute(approvals.insert(), [{"invocation_id": row.id, "role": role} for role in set(roles)])
    text = f"{row.caller} asks to call {row.tool}. It waits for approval by {' and '.join(roles)}."
    event = call_event(row, "approval.requested", text, roles=list(roles), expires_at=row.deadline)
    add_event(connection, event.model_copy(update={"link": f"/console/approvals/{row.id}"}))


def verdicts(connection: Connection, call_id: str) -> list[Verdict]:
    columns = [approvals.c[name] for name in Verdict.model_fields]
    query = select(*columns).where(approvals.c.invocation_id == call_id).order_by(approvals.c.role)
    return [Verdict(**found) for found in connection.execute(query).mappings()]


def record_verdict(
    connection: Connection, call_id: str, roles: Collection[str], *, decision: str, by: str, comment: str
) -> None:
    connection.execute(
        approvals.update()
        .where(approvals.c.invocation_id == call_id, approvals.c.role.in_(roles))
        .values(decision=decision, decided_by=by, decided_at=time.time(), comment=comment)
    )


def waiting_for(connection: Connection, approver: Caller, *, after: str | None, limit: int) -> list[CallRow]:
    """Oldest first. An admin sees them all, though it decides only with the role."""
    query = select(calls).where(calls.c.status == Status.PENDING_APPROVAL, calls.c.id > (after or ""))
    if not approver.is_admin:
        undecided = select(approvals.c.role).where(
            approvals.c.invocation_id == calls.c.id,
            approvals.c.decision.is_(None),
            approvals.c.role.in_(approver.roles),
        )
        query = query.where(calls.c.tenant == approver.tenant, calls.c.caller != approver.id, undecided.exists())
    return rows_of(connection, query.order_by(calls.c.id).limit(limit))
