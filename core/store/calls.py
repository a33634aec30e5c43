"""A call's row: its acceptance, its one right to be sent, its result and its audit record.

Sending, cancelling, approving and settling all lock this row first, so exactly one of any two rivals wins.
"""

import time
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import Connection, Executable, bindparam, select

from agent_reach import ErrorInfo, Next, Result, Status
from agent_reach.results import OPEN_STATUSES
from core.messages.event import Event
from core.messages.plan import AttemptNote, Outcome
from core.store.database import upsert
from core.store.events import add_event
from core.store.tables import calls, overflows

# The status of a request that was not accepted. It appears in records, never in the answer to a call.
REFUSED = "refused"

_BY_ID = select(calls).where(calls.c.id == bindparam("call_id"))
_LOCK = _BY_ID.with_for_update()
_UPDATE = calls.update().where(calls.c.id == bindparam("call_id"))
_BY_KEY = select(calls).where(calls.c.key_digest == bindparam("digest"))
_BY_JOIN = select(calls).where(calls.c.join_digest == bindparam("digest"))
_INSERTS: dict[str, Any] = {}


class CallRow(BaseModel):
    id: str
    kind: str = "call"
    tenant: str
    caller: str
    label: str | None = None
    user_id: str | None = None
    tool: str
    action: str
    status: str
    error_code: str | None = None
    # The target of the latest attempt.
    target: str | None = None
    trace_id: str
    session_id: str | None = None
    request_id: str | None = None
    parent_id: str | None = None
    catalog_version: str
    is_write: bool = False
    # Of tenant, caller and idempotency key.
    key_digest: str | None = None
    # Of a keyless write, for as long as an identical one would join it.
    join_digest: str | None = None
    # Of what was asked, to tell a resend from a reused key.
    fingerprint: str | None = None
    # How many attempts of a write may have taken effect.
    sends: int = 0
    # Its workflow is known to exist.
    started: bool = False
    # Its workflow has yet to be told that the row changed.
    wake_pending: bool = False
    accepted_at: float
    # When its approval expires or its budget ends.
    deadline: float | None = None
    ended_at: float | None = None
    duration_ms: int | None = None
    # Milliseconds by stage.
    timings: dict[str, float] = Field(default_factory=dict)
    attempts: list[AttemptNote] = Field(default_factory=list)
    trim: dict[str, Any] | None = None
    # Masked. The true arguments are only in the plan, which is encrypted and dropped when nothing can need it.
    arguments: Any = None
    result: Result | None = None
    plan: bytes | None = None
    # A chain's `Outline`, and a step's sealed `Withheld`.
    outline: dict[str, Any] | None = None
    withheld: bytes | None = None
    parent_span_id: str | None = None
    # The tasks that led to it, by tool, outermost first.
    via: tuple[str, ...] | None = None
    # Not a column: a call below this chain waits for approval.
    paused: bool = False

    @property
    def is_open(self) -> bool:
        return self.status in OPEN_STATUSES

    def answer(self) -> Result:
        """Its result, or where it stands."""
        return self.result or Result(
            invocation_id=self.id,
            trace_id=self.trace_id,
            status=Status.PENDING_APPROVAL if self.paused else self.status,
            attempts=len(self.attempts),
            duration_ms=_ms_since(self.accepted_at),
        )

    def with_attempt(self, note: AttemptNote | None) -> list[AttemptNote]:
        if note is None:
            return self.attempts
        return sorted([*(old for old in self.attempts if old.number != note.number), note], key=lambda n: n.number)


def _ms_since(moment: float) -> int:
    return max(0, round((time.time() - moment) * 1000))


def rows_of(connection: Connection, query: Executable, **parameters: str) -> list[CallRow]:
    return [CallRow.model_validate(dict(found)) for found in connection.execute(query, parameters).mappings()]


def _one(connection: Connection, query: Executable, **parameters: str) -> CallRow | None:
    return next(iter(rows_of(connection, query, **parameters)), None)


def find(connection: Connection, call_id: str) -> CallRow | None:
    return _one(connection, _BY_ID, call_id=call_id)


def lock(connection: Connection, call_id: str) -> CallRow:
    row = _one(connection, _LOCK, call_id=call_id)
    if row is None:
        raise LookupError(f"call {call_id} is not in the store")
    return row


def find_earlier(connection: Connection, row: CallRow) -> CallRow | None:
    """The call that `row` would repeat."""
    if row.key_digest:
        return _one(connection, _BY_KEY, digest=row.key_digest)
    if row.join_digest:
        return _one(connection, _BY_JOIN, digest=row.join_digest)
    return find(connection, row.id)


def insert(connection: Connection, row: CallRow) -> bool:
    """False if an earlier call holds its id, key or join digest."""
    dialect = connection.dialect.name
    if dialect not in _INSERTS:
        _INSERTS[dialect] = upsert(connection, calls).on_conflict_do_nothing().returning(calls.c.id)
    values = {name: value for name, value in row if name != "paused"}
    return connection.execute(_INSERTS[dialect], values).first() is not None


def update(connection: Connection, call_id: str, **values: Any) -> None:
    connection.execute(_UPDATE, {"call_id": call_id, **values})


def change(connection: Connection, row: CallRow, **values: Any) -> CallRow:
    update(connection, row.id, **values)
    return row.model_copy(update=values)


def claim_send(connection: Connection, call_id: str, note: AttemptNote, *, repeatable: bool) -> bool:
    """Win the right to send a write. A row that was never claimed was never sent."""
    row = lock(connection, call_id)
    # The other claim may be from an attempt that Temporal gave up on, and that is still alive.
    if repeatable:
        rival = row.sends > 0 and row.target != note.target
    else:
        rival = row.sends > 0 or any(old.outcome != "never_sent" for old in row.attempts)
    if row.status != Status.RUNNING or rival:
        return False
    update(connection, call_id, sends=row.sends + 1, target=note.target, attempts=row.with_attempt(note))
    return True


def note_attempt(connection: Connection, call_id: str, note: AttemptNote) -> CallRow:
    """Record an attempt that did not end the call, and give back its claim if it provably had no effect."""
    row = lock(connection, call_id)
    if not row.is_open:
        return row
    claimed = any(old.number == note.number and old.outcome == "sending" for old in row.attempts)
    returned = claimed and note.outcome in ("never_sent", "refused")
    return change(connection, row, sends=row.sends - returned, target=note.target, attempts=row.with_attempt(note))


def ended(row: CallRow, ending: Outcome) -> dict[str, Any]:
    """The columns that change when `row` ends."""
    attempts = row.with_attempt(ending.attempt)
    status, error = ending.status, ending.error
    if error and row.is_write and row.kind == "call":
        if row.sends:
            status, error = Status.OUTCOME_UNKNOWN, _as_unknown(error)
        error = error.model_copy(update={"sent": any(note.outcome != "never_sent" for note in attempts)})
    duration_ms = _ms_since(row.accepted_at)
    result = Result(
        invocation_id=row.id,
        trace_id=row.trace_id,
        status=status,
        data=ending.data,
        error=error,
        data_freshness=ending.data_freshness,
        data_age_ms=ending.data_age_ms,
        attempts=len(attempts),
        needs_human_confirmation=status == Status.OUTCOME_UNKNOWN or ending.needs_human,
        duration_ms=duration_ms,
        truncated=ending.truncated,
        warnings=list(ending.warnings),
        **ending.extra,
    )
    timings = dict(row.timings)
    if attempts:
        timings["target"] = round(sum(note.duration_ms or 0 for note in attempts), 1)
    return {
        "status": status,
        "error_code": error.code if error else None,
        "target": attempts[-1].target if attempts else None,
        "ended_at": time.time(),
        "duration_ms": duration_ms,
        "timings": timings,
        "attempts": attempts,
        "trim": ending.trim,
        "result": result,
        "withheld": bytes.fromhex(ending.withheld) if ending.withheld else None,
        "plan": row.plan if status == Status.OUTCOME_UNKNOWN else None,
    }


def _as_unknown(error: ErrorInfo) -> ErrorInfo:
    message = f"{error.message} The write may have taken effect: a person must check before it is sent again."
    return error.model_copy(update={"message": message, "next": Next.ASK_HUMAN, "retry_after_ms": None})


def end(connection: Connection, row: CallRow, ending: Outcome, **values: Any) -> CallRow:
    """End a locked row."""
    row = change(connection, row, **ended(row, ending), **values)
    if ending.overflow is not None:
        connection.execute(overflows.insert().values(invocation_id=row.id, text=ending.overflow))
    if row.status == Status.OUTCOME_UNKNOWN:
        text = f"A call of {row.tool} by {row.caller} may or may not have taken effect. Check it, then resolve it."
        add_event(connection, call_event(row, "call.outcome_unknown", text))
    return row


def call_event(row: CallRow, name: str, text: str, **data: Any) -> Event:
    data = {"invocation_id": row.id, "tool": row.tool, "caller": row.caller, **data}
    return Event(
        id=f"{name}:{row.id}", name=name, text=text, tenant=row.tenant, data=data, link=f"/console/calls/{row.id}"
    )


def overflow_of(connection: Connection, call_id: str) -> str | None:
    text: str | None = connection.scalar(select(overflows.c.text).where(overflows.c.invocation_id == call_id))
    return text
