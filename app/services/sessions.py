"""Replaying a session: each request, what it was offered, and what it called."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import Connection, RowMapping, Table

from app.services.record_views import CallDetail, scope_of
from app.services.records import Records, read_flushed
from core.auth.identity import Caller
from core.base.errors import NotFound
from core.base.ids import root_id
from core.store import search
from core.store.calls import CallRow
from core.store.discovery import discoveries
from core.store.tables import calls

PAGE = 200


class Offer(BaseModel):
    at: datetime
    task: str
    tools: list[dict[str, Any]] = Field(description="Each with its `name` and `score`, best first.")


class Request(BaseModel):
    request_id: str | None
    tenant: str
    caller: str
    started_at: datetime
    task: str | None = Field(default=None, description="What it first asked discovery for.")
    offered: list[str] = Field(default=[], description="Every tool that it was offered.")
    discoveries: list[Offer] = []
    calls: list[CallDetail] = Field(default=[], description="A chain is followed by its steps.")


class Session(BaseModel):
    session_id: str
    requests: list[Request] = Field(description="Oldest first. The last may go on in the next page.")
    next_cursor: str | None


@dataclass(frozen=True)
class Sessions:
    records: Records

    async def replay(
        self,
        reader: Caller,
        session_id: str,
        *,
        tenant: str | None = None,
        caller: str | None = None,
        cursor: str | None = None,
        limit: int = PAGE,
    ) -> Session:
        """Callers choose session ids, so two may choose the same. A request is never shared between them."""
        equal = {"session_id": session_id, "tenant": tenant, "caller": caller}
        wanted = search.Search(scope_of(reader), {name: value for name, value in equal.items() if value is not None})

        def look(connection: Connection) -> list[Offered | CallRow]:
            def rows(table: Table) -> list[RowMapping]:
                return search.find(connection, table, wanted, past=cursor, limit=limit + 1, oldest_first=True)

            found: list[Offered | CallRow] = [Offered.model_validate(dict(row)) for row in rows(discoveries)]
            found += [CallRow.model_validate(dict(row)) for row in rows(calls)]
            return sorted(found, key=lambda entry: entry.id)

        found = await read_flushed(self.records.store, look)
        if not found and cursor is None:
            raise NotFound("No such session.")
        page = found[:limit]
        details = await self.records.shown(reader, [entry for entry in page if isinstance(entry, CallRow)])
        shown = {detail.invocation_id: detail for detail in details}
        requests = _requests([shown[entry.id] if isinstance(entry, CallRow) else entry for entry in page])
        return Session(session_id=session_id, requests=requests, next_cursor=page[-1].id if found[limit:] else None)


class Offered(Offer):
    id: str
    tenant: str
    caller: str
    request_id: str | None


def _requests(entries: list[Offered | CallDetail]) -> list[Request]:
    requests: list[Request] = []
    current: dict[tuple[str, str, str | None], Request] = {}
    for entry in entries:
        key = (entry.tenant, entry.caller, entry.request_id)
        # Where a caller gives no request ids, each discovery begins a request.
        if key not in current or (entry.request_id is None and isinstance(entry, Offered)):
            at = entry.at if isinstance(entry, Offered) else entry.accepted_at
            current[key] = Request(request_id=entry.request_id, tenant=entry.tenant, caller=entry.caller, started_at=at)
            requests.append(current[key])
        request = current[key]
        if isinstance(entry, Offered):
            request.task = request.task or entry.task
            request.offered = list(dict.fromkeys([*request.offered, *(tool["name"] for tool in entry.tools)]))
            request.discoveries.append(Offer(at=entry.at, task=entry.task, tools=entry.tools))
        else:
            request.calls.append(entry)
    for request in requests:
        # Steps sort by name after their chain; the order in which they ran says more.
        request.calls.sort(key=lambda call: (root_id(call.invocation_id), call.accepted_at))
    return requests
