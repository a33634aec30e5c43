"""Searching and reading the records of calls and actions."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import Connection

from agent_reach import Status
from app.services.record_views import (
    SUMMARY_COLUMNS,
    ActionFilter,
    ActionRecord,
    CallDetail,
    CallFilter,
    CallRecord,
    CallSummary,
    detail_of,
    scope_of,
    summary_of,
)
from app.services.script_views import script_of
from app.services.sent_requests import sent_request
from core.auth.identity import Caller
from core.base.errors import NotFound
from core.base.paging import MAX_PAGE, Page
from core.calls.states import CallStates
from core.catalog.live import LiveCatalog
from core.store import approvals, search
from core.store.calls import CallRow
from core.store.database import Store
from core.store.search import Scope, Search
from core.store.tables import actions, calls

T = TypeVar("T")
# Beyond these, a chain's steps are paged through with `parent_id`.
MAX_STEPS = 5000


async def read_flushed(store: Store, work: Callable[[Connection], T]) -> T:
    """Refusals and cache hits are written in batches, and whoever has just had one expects to find it."""
    await store.flush()
    return await store.read(work)


@dataclass(frozen=True)
class Records:
    live: LiveCatalog
    store: Store
    states: CallStates | None = None

    async def search(
        self, reader: Caller, wanted: CallFilter, *, cursor: str | None = None, limit: int = 50
    ) -> Page[CallSummary]:
        """Newest first."""

        def look(connection: Connection) -> list[CallSummary]:
            rows = search.find(connection, calls, wanted.search(reader), *SUMMARY_COLUMNS, past=cursor, limit=limit + 1)
            return [summary_of(row) for row in rows]

        return Page[CallSummary].of(await read_flushed(self.store, look), limit, lambda call: call.invocation_id)

    async def details(
        self, reader: Caller, wanted: CallFilter, *, cursor: str | None = None, limit: int = 50
    ) -> Page[CallDetail]:
        """The same calls as `search`, with their payloads."""

        def look(connection: Connection) -> list[CallRow]:
            rows = search.find(connection, calls, wanted.search(reader), past=cursor, limit=limit + 1)
            return [CallRow.model_validate(dict(row)) for row in rows]

        found = await self.shown(reader, await read_flushed(self.store, look))
        return Page[CallDetail].of(found, limit, lambda call: call.invocation_id)

    async def shown(self, reader: Caller, rows: list[CallRow]) -> list[CallDetail]:
        catalog = self.live.current

        def detail(row: CallRow) -> CallDetail:
            shown = detail_of(catalog, reader, row)
            if self.states and row.status == Status.OUTCOME_UNKNOWN:
                shown.sent_request = sent_request(row, self.states.plan_of(row), with_address=reader.is_admin)
            return shown

        return await asyncio.to_thread(lambda: [detail(row) for row in rows])

    async def record(self, reader: Caller, call_id: str) -> CallRecord:
        def look(connection: Connection) -> tuple[CallRow, dict[str, Any]]:
            scope = scope_of(reader)
            if not (found := search.find(connection, calls, Search(scope, {"id": call_id}), limit=1)):
                raise NotFound("No such call.")
            row = CallRow.model_validate(dict(found[0]))
            about, below = Search(Scope(row.tenant), {"subject": call_id}), Search(scope, {"parent_id": call_id})
            steps = search.find(connection, calls, below, *SUMMARY_COLUMNS, limit=MAX_STEPS, oldest_first=True)
            return row, {
                "approvals": [dict(verdict) for verdict in approvals.verdicts(connection, call_id)],
                "actions": [*map(dict, search.find(connection, actions, about, limit=MAX_PAGE, oldest_first=True))],
                "steps": sorted(map(summary_of, steps), key=lambda step: step.accepted_at),
            }

        row, related = await read_flushed(self.store, look)
        (detail,) = await self.shown(reader, [row])
        script = await script_of(self.store, self.live.current, reader, row)
        return CallRecord.model_validate({**dict(detail), **related, "script": script})

    async def actions(
        self, reader: Caller, wanted: ActionFilter, *, cursor: str | None = None, limit: int = 50
    ) -> Page[ActionRecord]:
        """Newest first. Without the role auditor or admin, a reader sees what it did itself."""

        def look(connection: Connection) -> list[ActionRecord]:
            rows = search.find(connection, actions, wanted.search(reader), past=cursor, limit=limit + 1)
            return [ActionRecord.model_validate(dict(row)) for row in rows]

        return Page[ActionRecord].of(await read_flushed(self.store, look), limit, lambda action: action.id)
