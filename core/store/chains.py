"""The rows that belong to a chain. A descendant's id is the chain's, a dot, and more."""

import time
from collections.abc import Collection

from sqlalchemy import ColumnElement, Connection, and_, select

from agent_reach import Status
from agent_reach.results import OPEN_STATUSES
from core.store.calls import CallRow, rows_of
from core.store.tables import approvals, calls


def _below(chain_id: str) -> ColumnElement[bool]:
    return and_(calls.c.id > f"{chain_id}.", calls.c.id < f"{chain_id}/")


def children(connection: Connection, chain_id: str, only: Collection[str] | None = None) -> dict[str, CallRow]:
    query = select(calls).where(calls.c.parent_id == chain_id if only is None else calls.c.id.in_(only))
    return {row.id: with_pause(connection, row) for row in rows_of(connection, query)}


def open_below(connection: Connection, chain_id: str) -> list[str]:
    return list(connection.scalars(select(calls.c.id).where(_below(chain_id), calls.c.status.in_(OPEN_STATUSES))))


def with_pause(connection: Connection, row: CallRow) -> CallRow:
    """A chain counts as waiting for approval while any call below it does."""
    if row.kind == "chain" and row.status == Status.RUNNING:
        waiting = select(calls.c.id).where(_below(row.id), calls.c.status == Status.PENDING_APPROVAL).limit(1)
        row.paused = connection.scalar(waiting) is not None
    return row


def paused_s(connection: Connection, chain_id: str) -> float:
    """For how long at least one call below the chain has waited for a person."""
    query = (
        select(calls.c.accepted_at, calls.c.timings, calls.c.ended_at)
        .where(_below(chain_id), select(approvals).where(approvals.c.invocation_id == calls.c.id).exists())
        .order_by(calls.c.accepted_at)
    )
    total = covered_to = 0.0
    for start, timings, ended_at in connection.execute(query):
        end = start + timings["approval"] / 1000 if "approval" in timings else ended_at or time.time()
        total += max(0.0, end - max(start, covered_to))
        covered_to = max(covered_to, end)
    return total


def forget_unmasked(connection: Connection, chain_id: str) -> None:
    connection.execute(
        calls.update().where(calls.c.parent_id == chain_id, calls.c.withheld.is_not(None)).values(withheld=None)
    )
