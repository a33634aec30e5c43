"""Counting calls."""

from typing import NamedTuple

from sqlalchemy import Connection, case, func, select, union_all

from agent_reach import Status
from agent_reach.results import OPEN_STATUSES
from core.base.errors import UnknownTool
from core.store.search import Search, conditions, parts_of
from core.store.tables import calls

# Stands for every name that was asked for and is no tool.
UNKNOWN_TOOL = "(unknown)"


class Count(NamedTuple):
    tool: str
    status: str
    # To two significant digits, so that a million calls make a few hundred rows. None while the call is open.
    duration_ms: int | None
    calls: int


def count_calls(connection: Connection, search: Search) -> list[Count]:
    ms = calls.c.duration_ms
    steps = (10**power for power in range(1, 7))
    rounded = case((ms < 100, ms), *((ms < step * 100, (ms + step // 2) // step * step) for step in steps), else_=ms)
    tool = case((calls.c.error_code == UnknownTool.code, UNKNOWN_TOOL), else_=calls.c.tool)
    each = select(tool.label("tool"), calls.c.status, rounded.label("ms"))
    rows = union_all(*(each.where(*conditions(connection, calls, part)) for part in parts_of(calls, search))).subquery()
    return [Count._make(found) for found in connection.execute(select(*rows.c, func.count()).group_by(*rows.c))]


def count_unsettled(connection: Connection) -> dict[str, int]:
    """How many calls run, wait for approval, or wait for someone to resolve them."""
    statuses = (*OPEN_STATUSES, Status.OUTCOME_UNKNOWN)
    found = select(calls.c.status, func.count()).where(calls.c.status.in_(statuses)).group_by(calls.c.status)
    counts = {row[0]: row[1] for row in connection.execute(found)}
    return {status.value: counts.get(status, 0) for status in statuses}
