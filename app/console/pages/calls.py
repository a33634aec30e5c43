"""Calls, sessions and chains."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Response

from agent_reach import Result
from app.api.dependencies import Cursor, TheApprovals, TheCalls, TheChains, TheRecords, TheSessions
from app.api.records import CallExport, export_calls
from app.console.fields import arguments_from, fields_of, read_json
from app.console.formats import url
from app.console.visit import TheVisit, Visit, go_to
from app.services.calls import Input, Resolution
from app.services.read_access import owns
from app.services.record_views import STATUSES, CallFilter, CallSummary
from core.base.errors import Forbidden, NotFound
from core.base.paging import Page
from core.calls.admission import Origin
from core.calls.requests import Label
from core.catalog.schemas import BadSchema, check_input_schema
from core.chains.drawing import as_svg

router = APIRouter()

# A wider topology gets the whole page.
_COLUMN_PX = 800


@dataclass(frozen=True)
class _Parts:
    approvals: TheApprovals
    calls: TheCalls
    chains: TheChains
    records: TheRecords
    sessions: TheSessions


_TheParts = Annotated[_Parts, Depends()]


def _filters(visit: Visit) -> dict[str, str]:
    return {name: value for name, value in visit.query.items() if name in CallFilter.model_fields}


async def _list(visit: Visit, parts: _Parts, part: str, cursor: str | None, **fixed: str) -> Response:
    found = Page[CallSummary](items=[])
    with visit.trying():
        wanted = CallFilter.model_validate({**_filters(visit), **fixed})
        found = await parts.records.search(visit.caller, wanted, cursor=cursor)
    return await visit.page("calls.html", part=part, found=found, filters=_filters(visit), statuses=STATUSES)


@router.get("/calls")
async def calls_page(visit: TheVisit, parts: _TheParts, cursor: Cursor = None) -> Response:
    return await _list(visit, parts, "calls", cursor)


@router.get("/chains")
async def chains_page(visit: TheVisit, parts: _TheParts, cursor: Cursor = None) -> Response:
    return await _list(visit, parts, "chains", cursor, kind="chain")


@router.get("/export")
async def export(visit: TheVisit, parts: _TheParts, wanted: Annotated[CallExport, Query()]) -> Response:
    return await export_calls(wanted, visit.caller, parts.records)


@router.get("/calls/{call_id}")
async def call_page(visit: TheVisit, parts: _TheParts, call_id: str) -> Response:
    try:
        call = await parts.records.record(visit.caller, call_id)
    except NotFound as missing:
        # A notification about a call also reaches its approvers, who may see only its approval.
        try:
            await parts.approvals.inspect(visit.caller, call_id)
        except (NotFound, Forbidden):
            raise missing from None
        return go_to(url("approvals", call_id))
    picture = None
    if call.kind == "chain" and (await parts.calls.readable(visit.caller, call_id)).outline:
        topology = await parts.chains.topology(visit.caller, call_id)
        picture = as_svg(topology, lambda node: url("calls", node.invocation_id) if node.invocation_id else None)
    width = re.search(r'width="(\d+)', picture or "")
    broad = width is not None and int(width[1]) > _COLUMN_PX
    may_answer = False
    if not call.result.ended:
        # A chain's record does not know of its steps' questions.
        row = await parts.calls.readable(visit.caller, call_id)
        may_answer = owns(visit.caller, row)
        if row.asked_below:
            call.result = await parts.calls.get(visit.caller, call_id, 0, Origin())
            call.status = call.result.status
    fields = fields_of(_form_of(call.result)) if may_answer else []
    return await visit.page("call.html", call=call, picture=picture, broad=broad, may_answer=may_answer, fields=fields)


def _form_of(result: Result) -> dict[str, Any]:
    """A schema that is not valid gives no fields, and its question can still be declined."""
    schema: dict[str, Any] = (result.input or {}).get("schema", {})
    try:
        check_input_schema(schema)
    except BadSchema:
        return {}
    return schema


@router.get("/chains/{chain_id}")
async def chain_page(visit: TheVisit, parts: _TheParts, chain_id: str) -> Response:
    return await call_page(visit, parts, chain_id)


@router.post("/calls/{call_id}")
async def settle_or_cancel(visit: TheVisit, parts: _TheParts, call_id: str) -> Response:
    calls, form = parts.calls, visit.form
    with visit.trying():
        if "cancel" in form:
            await calls.cancel(visit.caller, call_id)
        elif "answer" in form:
            asked = (await calls.readable(visit.caller, call_id)).answer()
            content = arguments_from(_form_of(asked), form) if form["answer"] == "accept" else None
            said = {"action": form["answer"], "content": content, "round": form.get("round"), "wait_ms": 0}
            await calls.give_input(visit.caller, call_id, Input.model_validate(said), Origin())
        else:
            data = read_json("data", form["data"]) if form.get("data", "").strip() else None
            given = {"outcome": form.get("outcome"), "data": data, "comment": form.get("comment", "").strip()}
            await calls.resolve(visit.caller, call_id, Resolution.model_validate(given))
        return go_to(url("calls", call_id))
    return await call_page(visit, parts, call_id)


# The id is a parameter, since callers choose it and a browser would resolve `..` in a path.
@router.get("/session")
async def session_page(
    visit: TheVisit, parts: _TheParts, id: Label, tenant: str | None = None, cursor: Cursor = None
) -> Response:
    session = await parts.sessions.replay(visit.caller, id, tenant=tenant, cursor=cursor)
    return await visit.page("session.html", session=session, tenant=tenant)
