"""Included before the router of calls, which would take `export` for an id."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Query
from starlette.responses import StreamingResponse

from app.api.dependencies import CurrentCaller, Cursor, Limit, TheRecords, TheStats
from app.services import exports
from app.services.record_views import ActionFilter, ActionRecord, CallDetail, CallFilter, CallRecord, CallSummary
from app.services.stats import Overview
from core.base.model import Frozen
from core.base.paging import Page

router = APIRouter(prefix="/v1", tags=["records"])


class Paged(Frozen):
    cursor: Cursor = None
    limit: Limit = 50


class Exported(Frozen):
    format: exports.Format = "jsonl"


class CallSearch(Paged, CallFilter): ...


class CallExport(Exported, CallFilter): ...


class ActionSearch(Paged, ActionFilter): ...


class ActionExport(Exported, ActionFilter): ...


@router.get("/calls")
async def search_calls(
    wanted: Annotated[CallSearch, Query()], reader: CurrentCaller, records: TheRecords
) -> Page[CallSummary]:
    """Newest first. A caller sees its own calls, an auditor its tenant's, an admin all."""
    return await records.search(reader, wanted, cursor=wanted.cursor, limit=wanted.limit)


@router.get("/calls/export", response_class=StreamingResponse)
async def export_calls(
    wanted: Annotated[CallExport, Query()], reader: CurrentCaller, records: TheRecords
) -> StreamingResponse:
    """Every call that the search finds, with its payloads."""
    chunks = await exports.export(
        CallDetail, lambda at: records.details(reader, wanted, cursor=at, limit=exports.PAGE), wanted.format
    )
    return download("calls", chunks, wanted.format)


@router.get("/calls/{invocation_id}/record")
async def call_record(invocation_id: str, reader: CurrentCaller, records: TheRecords) -> CallRecord:
    """All that is known of one call."""
    return await records.record(reader, invocation_id)


@router.get("/actions")
async def search_actions(
    wanted: Annotated[ActionSearch, Query()], reader: CurrentCaller, records: TheRecords
) -> Page[ActionRecord]:
    """What approvers and admins did, newest first."""
    return await records.actions(reader, wanted, cursor=wanted.cursor, limit=wanted.limit)


@router.get("/actions/export", response_class=StreamingResponse)
async def export_actions(
    wanted: Annotated[ActionExport, Query()], reader: CurrentCaller, records: TheRecords
) -> StreamingResponse:
    chunks = await exports.export(
        ActionRecord, lambda at: records.actions(reader, wanted, cursor=at, limit=exports.PAGE), wanted.format
    )
    return download("actions", chunks, wanted.format)


@router.get("/stats")
async def stats(wanted: Annotated[CallFilter, Query()], reader: CurrentCaller, stats: TheStats) -> Overview:
    """Counts and latencies of the calls that the search finds; by default, in the last hour."""
    return await stats.overview(reader, wanted)


def download(name: str, chunks: AsyncIterator[bytes], form: exports.Format) -> StreamingResponse:
    headers = {"Content-Disposition": f'attachment; filename="{name}.{form}"'}
    return StreamingResponse(chunks, media_type=exports.MEDIA_TYPES[form], headers=headers)
