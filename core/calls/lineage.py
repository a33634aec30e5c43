"""When an agent that was given a task calls back in, its call continues that task's trace, deadline and depth."""

import re
import time
from collections.abc import Mapping
from functools import lru_cache

from sqlalchemy import Connection, select

from agent_reach import Status
from core.base.errors import CallLoop
from core.base.ids import span_id
from core.catalog.catalog import Catalog
from core.messages.call import Call
from core.store import calls
from core.store.calls import CallRow
from core.store.database import Store
from core.store.tables import calls as table

MAX_DEPTH = 8
PARENT_HEADER = "x-parent-invocation-id"
TRACESTATE_KEY = "reach"
_IN_TRACESTATE = re.compile(rf"(?:^|,)\s*{TRACESTATE_KEY}=([\w.-]+)")
_MOST_TASKS_IN_A_TRACE = 1000


@lru_cache(maxsize=1)
def _has_agents(catalog: Catalog) -> bool:
    return any(tool.action == "submit_task" for tool in catalog.tools.values())


async def find_task(store: Store, catalog: Catalog, call: Call, headers: Mapping[str, str]) -> CallRow | None:
    """The task that the request says it is part of: by name, by `tracestate`, or by a `traceparent` passed on as is."""
    in_tracestate = _IN_TRACESTATE.search(headers.get("tracestate", ""))
    named = headers.get(PARENT_HEADER) or (in_tracestate[1] if in_tracestate else None)
    if not (named or call.parent_span_id) or not _has_agents(catalog):
        return None

    def look(connection: Connection) -> CallRow | None:
        in_trace = select(table.c.id).where(table.c.trace_id == call.trace_id, table.c.action == "submit_task")
        ids = (
            it
            for it in connection.scalars(in_trace.limit(_MOST_TASKS_IN_A_TRACE))
            if span_id(it) == call.parent_span_id
        )
        task_id = named or next(ids, None)
        return calls.find(connection, task_id) if task_id else None

    task = await store.read(look)
    return task if task and task.action == "submit_task" else None


def continue_task(call: Call, task: CallRow, budget_ms: int | None) -> tuple[Call, int | None]:
    """The call as part of the task, and its budget. It gains no right by this, only limits."""
    update = {"via": (*(task.via or ()), task.tool), "trace_id": task.trace_id}
    if call.trace_id != task.trace_id:
        update["parent_span_id"] = span_id(task.id)
    caller = call.subject.caller
    if (
        task.tenant == caller.tenant
        and caller.bound_user in (None, task.user_id)
        and call.session_id is None
        and task.session_id
    ):
        update["session_id"] = task.session_id
    # An agent that has answered may go on working, and its caller's deadline no longer binds it.
    if task.deadline and task.status != Status.SUCCEEDED:
        left_ms = max(1, round((task.deadline - time.time()) * 1000))
        budget_ms = min(budget_ms or left_ms, left_ms)
    return call.model_copy(update=update), budget_ms


def refuse_loop(call: Call) -> None:
    path = " → ".join((*call.via, call.tool))
    if call.tool in call.via:
        raise CallLoop(f"These calls go round in a loop: {path}.")
    if len(call.via) >= MAX_DEPTH:
        raise CallLoop(f"Tasks may be handed on at most {MAX_DEPTH} deep: {path}.")
