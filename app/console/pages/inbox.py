"""What waits for a person."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Depends, Response

from agent_reach import ErrorInfo, Status
from app.api.dependencies import Cursor, TheApprovals, TheCalls, TheFileAccess, TheRecords, TheSessions
from app.api.responses import attachment
from app.console.formats import url
from app.console.visit import TheVisit, Visit, go_to
from app.services.approvals import MAX_AT_ONCE, Approval, Decision, Decisions
from app.services.record_views import CallFilter
from app.services.sessions import Request
from core.auth.identity import AUDITOR
from core.base.errors import InvalidRequest, NotFound
from core.base.ids import first_id_at

router = APIRouter()

PAGE = 20
# How much of its session is shown beside an approval.
_LOOK_BACK_S, _REQUESTS = (3600, 300, 20, 1), 5


@dataclass(frozen=True)
class _Parts:
    approvals: TheApprovals
    calls: TheCalls
    records: TheRecords
    sessions: TheSessions


_TheParts = Annotated[_Parts, Depends()]


class _Refusal(NamedTuple):
    error: ErrorInfo
    comment: str


@router.get("/")
async def inbox(visit: TheVisit, parts: _TheParts, cursor: Cursor = None, shown: str = "") -> Response:
    """`shown` has the ids of the cards that the browser already shows."""
    return await _inbox(visit, parts, cursor, shown.split(",")[:MAX_AT_ONCE] if shown else [], {})


@router.post("/")
async def decide_selected(visit: TheVisit, parts: _TheParts, cursor: Cursor = None) -> Response:
    form = visit.form
    ids = [name.removeprefix("call.") for name in form if name.startswith("call.")]
    decided: dict[str, _Refusal | None] = {}
    with visit.trying():
        if not ids:
            raise InvalidRequest("Select at least one call.")
        asked = Decisions.model_validate({**_decision_in(form), "invocation_ids": ids})
        each = {it: Decision.model_validate(_decision_in(form, it)) for it in asked.invocation_ids}
        for it in await parts.approvals.decide_each(each, by=visit.caller):
            decided[it.invocation_id] = _Refusal(it.error, each[it.invocation_id].comment) if it.error else None
    return await _inbox(visit, parts, cursor, list(decided), decided)


def _decision_in(form: dict[str, str], call_id: str = "") -> dict[str, str | None]:
    comment = form.get(f"comment.{call_id}", "").strip() or form.get("comment", "").strip()
    return {"decision": form.get("decision"), "comment": comment}


async def _inbox(
    visit: Visit, parts: _Parts, cursor: str | None, also: list[str], decided: dict[str, _Refusal | None]
) -> Response:
    me, q = visit.caller, visit.query.get("q", "")
    waiting = await parts.approvals.waiting(me, q=q, cursor=cursor, limit=PAGE)
    if waiting.total and not waiting.items:
        # Its last page has emptied.
        waiting, cursor = await parts.approvals.waiting(me, q=q, limit=PAGE), None
    listed = {approval.invocation_id for approval in waiting.items}
    others = await parts.approvals.several(me, [it for it in dict.fromkeys(also) if it not in listed])
    return await visit.page(
        "inbox.html",
        q=q,
        cursor=cursor,
        waiting=waiting,
        cards=[*others, *waiting.items],
        decided=decided,
        refusals={call_id: refusal for call_id, refusal in decided.items() if refusal},
        unknown=await parts.records.details(me, CallFilter(status=Status.OUTCOME_UNKNOWN), limit=PAGE),
    )


@router.get("/approvals/{call_id}")
async def approval_page(visit: TheVisit, parts: _TheParts, call_id: str) -> Response:
    approval = await parts.approvals.inspect(visit.caller, call_id)
    readable = None
    with suppress(NotFound):
        readable = await parts.calls.readable(visit.caller, call_id)
    before = (
        await _what_led_to(visit, parts, approval, outline_only=not readable)
        if readable or approval.status == Status.PENDING_APPROVAL
        else []
    )
    return await visit.page("approval.html", approval=approval, readable=bool(readable), before=before)


@router.post("/approvals/{call_id}")
async def decide(visit: TheVisit, parts: _TheParts, call_id: str) -> Response:
    with visit.trying():
        await parts.approvals.decide_once(call_id, Decision.model_validate(_decision_in(visit.form)), by=visit.caller)
        return go_to(url("approvals", call_id))
    return await approval_page(visit, parts, call_id)


@router.get("/files/{file_id}")
async def open_file(visit: TheVisit, files: TheFileAccess, file_id: str) -> Response:
    return attachment(*await files.fetch(visit.caller, file_id))


async def _what_led_to(visit: Visit, parts: _Parts, approval: Approval, *, outline_only: bool) -> list[Request]:
    if approval.session_id is None:
        return []
    # Whoever may decide may see what was asked and called. Arguments are only for those who may read the call.
    reader = visit.caller.model_copy(update={"roles": (*visit.caller.roles, AUDITOR)}) if outline_only else visit.caller
    # A replay gives the oldest entries first, so in a busy session it must start later to reach this call.
    for look_back_s in _LOOK_BACK_S:
        cursor = first_id_at(approval.requested_at.timestamp() - look_back_s)
        session = await parts.sessions.replay(
            reader, approval.session_id, tenant=approval.tenant, caller=approval.caller, cursor=cursor
        )
        if session.next_cursor is None or session.next_cursor >= approval.invocation_id:
            break
    return [request for request in session.requests if request.started_at <= approval.requested_at][-_REQUESTS:]
