"""What waits for a person."""

from contextlib import suppress

from fastapi import APIRouter, Response

from agent_reach import Status
from app.api.dependencies import Cursor
from app.console.formats import url
from app.console.visit import TheVisit, Visit, go_to
from app.services.approvals import Approval, Decision
from app.services.record_views import CallFilter
from app.services.sessions import Request
from core.auth.identity import AUDITOR
from core.base.errors import NotFound
from core.base.ids import first_id_at

router = APIRouter()

PAGE = 20
# How much of its session is shown beside an approval.
_LOOK_BACK_S, _REQUESTS = (3600, 300, 20, 1), 5


@router.get("/")
async def inbox(visit: TheVisit, cursor: Cursor = None) -> Response:
    gateway, me = visit.gateway, visit.caller
    return await visit.page(
        "inbox.html",
        approvals=await gateway.approvals.waiting(me, cursor=cursor, limit=PAGE),
        unknown=await gateway.records.search(me, CallFilter(status=Status.OUTCOME_UNKNOWN), limit=PAGE),
    )


@router.get("/approvals/{call_id}")
async def approval_page(visit: TheVisit, call_id: str) -> Response:
    approval = await visit.gateway.approvals.inspect(visit.caller, call_id)
    readable = None
    with suppress(NotFound):
        readable = await visit.gateway.calls.readable(visit.caller, call_id)
    before = (
        await _what_led_to(visit, approval, outline_only=not readable)
        if readable or approval.status == Status.PENDING_APPROVAL
        else []
    )
    return await visit.page("approval.html", approval=approval, readable=bool(readable), before=before)


@router.post("/approvals/{call_id}")
async def decide(visit: TheVisit, call_id: str) -> Response:
    with visit.trying():
        given = {"decision": visit.form.get("decision"), "comment": visit.form.get("comment", "").strip()}
        await visit.gateway.approvals.decide(call_id, Decision.model_validate(given), by=visit.caller)
        return go_to(url("approvals", call_id))
    return await approval_page(visit, call_id)


async def _what_led_to(visit: Visit, approval: Approval, *, outline_only: bool) -> list[Request]:
    if approval.session_id is None:
        return []
    # Whoever may decide may see what was asked and called. Arguments are only for those who may read the call.
    reader = visit.caller.model_copy(update={"roles": (*visit.caller.roles, AUDITOR)}) if outline_only else visit.caller
    # A replay gives the oldest entries first, so in a busy session it must start later to reach this call.
    for look_back_s in _LOOK_BACK_S:
        cursor = first_id_at(approval.requested_at.timestamp() - look_back_s)
        session = await visit.gateway.sessions.replay(
            reader, approval.session_id, tenant=approval.tenant, caller=approval.caller, cursor=cursor
        )
        if session.next_cursor is None or session.next_cursor >= approval.invocation_id:
            break
    return [request for request in session.requests if request.started_at <= approval.requested_at][-_REQUESTS:]
