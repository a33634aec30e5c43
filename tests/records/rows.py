"""Records of the past, put straight into a store."""

import secrets

from sqlalchemy import select

from agent_reach import Result
from agent_reach.results import OPEN_STATUSES
from core.base.ids import first_id_at
from core.store import calls as call_rows
from core.store.calls import CallRow

DAY = 86_400


def id_at(moment):
    return first_id_at(moment)[:14] + secrets.token_hex(9)


def call_at(moment, status="succeeded", *, data=None, **columns):
    call_id = columns.pop("id", None) or id_at(moment)
    ended = {
        "ended_at": moment,
        "duration_ms": 10,
        "result": Result(invocation_id=call_id, status=status, data=data, attempts=1),
    }
    plain = {"tenant": "default", "caller": "agent", "tool": "order_get", "action": "invoke_tool"}
    return CallRow(
        id=call_id,
        status=status,
        accepted_at=moment,
        trace_id=secrets.token_hex(16),
        catalog_version="v1",
        **{**plain, **({} if status in OPEN_STATUSES else ended), **columns},
    )


async def put(store, *rows):
    await store.write(lambda connection: [call_rows.insert(connection, row) for row in rows])


async def get(store, row):
    return await store.read(lambda connection: call_rows.find(connection, row.id))


async def column(store, which):
    return set(await store.read(lambda connection: connection.scalars(select(which)).all()))
