"""What the store knows of files: whose each is, which calls name it, and how much each tenant keeps."""

import time
from collections.abc import Collection
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    String,
    Table,
    or_,
    select,
)

from agent_reach import Status
from agent_reach.results import OPEN_STATUSES
from core.base.ids import root_id
from core.store.tables import Id, approvals, calls, metadata, upsert

BATCH_ROWS = 100

# The columns are described on `FileRow`.
files = Table(
    "files",
    metadata,
    Column("id", String, primary_key=True),
    Column("tenant", String, nullable=False),
    Column("caller", String, nullable=False),
    Column("user_id", String),
    Column("state", String, nullable=False),
    Column("charged", BigInteger, nullable=False),
    Column("touched_at", Double, nullable=False),
    Column("sealed", LargeBinary),
    Index("files_by_state", "state", "touched_at"),
)

# A call that sends a file, or whose result names it. `root_id` is the call's outermost chain, or the call itself.
file_uses = Table(
    "file_uses",
    metadata,
    Column("file_id", String, primary_key=True),
    Column("invocation_id", Id, primary_key=True),
    Column("root_id", Id, nullable=False),
    Column("sends", Boolean, nullable=False),
    Index("file_uses_by_call", "invocation_id"),
)

file_totals = Table(
    "file_totals", metadata, Column("tenant", String, primary_key=True), Column("bytes", BigInteger, nullable=False)
)

# The encrypted bytes, where the database itself keeps them.
file_parts = Table(
    "file_parts",
    metadata,
    Column("name", String, primary_key=True),
    Column("start", Integer, primary_key=True, autoincrement=False),
    Column("content", LargeBinary, nullable=False),
)


class FileRow(BaseModel):
    id: str
    tenant: str
    caller: str
    user_id: str | None = None
    # Only a file that is `whole` can be read or named. One that is `doomed` still has parts to remove.
    state: Literal["arriving", "whole", "doomed"] = "arriving"
    # What it counts toward its tenant's total. It is raised before a part is written, so it bounds the parts too.
    charged: int = 0
    # When it became whole, or last showed that it is still arriving.
    touched_at: float
    # Its key, name, type, size and digest.
    sealed: bytes | None = None


def _rows(connection: Connection, which: ColumnElement[bool], *, lock: bool = False) -> list[FileRow]:
    # In one order, so that two calls that name the same files cannot deadlock.
    query = select(files).where(which).order_by(files.c.id)
    found = connection.execute(query.with_for_update() if lock else query)
    return [FileRow.model_validate(dict(row)) for row in found.mappings()]


def whole(connection: Connection, ids: Collection[str], *, lock: bool = False) -> list[FileRow]:
    return _rows(connection, files.c.id.in_(ids) & (files.c.state == "whole"), lock=lock)


def sent_by(connection: Connection, call_id: str) -> list[FileRow]:
    sent = select(file_uses.c.file_id).where(file_uses.c.invocation_id == call_id, file_uses.c.sends)
    return _rows(connection, files.c.id.in_(sent) & (files.c.state == "whole"))


def add(connection: Connection, row: FileRow) -> None:
    connection.execute(files.insert().values(row.model_dump()))
    connection.execute(upsert(connection, file_totals).values(tenant=row.tenant, bytes=0).on_conflict_do_nothing())


def arriving(connection: Connection, file_id: str) -> FileRow | None:
    """Locked, and marked as alive. None if it has been given up."""
    mine = (files.c.id == file_id) & (files.c.state == "arriving")
    connection.execute(files.update().where(mine).values(touched_at=time.time()))
    return next(iter(_rows(connection, mine)), None)


def charge(connection: Connection, row: FileRow, size: int, limit: int | None = None) -> bool:
    """Count the file as `size` bytes. False if that would take its tenant past `limit`."""
    total = file_totals.c.bytes + (size - row.charged)
    change = file_totals.update().where(file_totals.c.tenant == row.tenant).values(bytes=total)
    if not connection.execute(change if limit is None else change.where(total <= limit)).rowcount:
        return False
    connection.execute(files.update().where(files.c.id == row.id).values(charged=size))
    return True


def complete(connection: Connection, file_id: str, sealed: bytes) -> None:
    connection.execute(files.update().where(files.c.id == file_id).values(state="whole", sealed=sealed))


def note_use(connection: Connection, file_id: str, call_id: str, *, sends: bool) -> None:
    use = {"file_id": file_id, "invocation_id": call_id, "root_id": root_id(call_id), "sends": sends}
    connection.execute(upsert(connection, file_uses).values(use).on_conflict_do_nothing())


def _named_by(which: ColumnElement[bool]) -> ColumnElement[bool]:
    its_call = or_(calls.c.id == file_uses.c.invocation_id, calls.c.id == file_uses.c.root_id)
    return select(calls.c.id).where(file_uses.c.file_id == files.c.id, its_call, which).exists()


def is_named_by_open_call(connection: Connection, file_id: str) -> bool:
    return bool(_rows(connection, (files.c.id == file_id) & _named_by(calls.c.status.in_(OPEN_STATUSES))))


def awaits_role(connection: Connection, file_id: str, roles: Collection[str]) -> bool:
    """Whether a call that sends it has, or had, to be approved by one of these roles."""
    asked = select(approvals.c.role).where(
        file_uses.c.file_id == file_id,
        file_uses.c.sends,
        approvals.c.invocation_id == file_uses.c.invocation_id,
        approvals.c.role.in_(roles),
    )
    return connection.scalar(asked.limit(1)) is not None


def is_due(silent_before: float, settled_before: float) -> ColumnElement[bool]:
    """Files that stopped arriving, and whole ones that nothing has named for long enough."""
    unsettled = calls.c.status.in_((*OPEN_STATUSES, Status.OUTCOME_UNKNOWN))
    needed = _named_by(unsettled | (calls.c.ended_at >= settled_before))
    return or_(
        files.c.state == "doomed",
        (files.c.state == "arriving") & (files.c.touched_at < silent_before),
        (files.c.state == "whole") & (files.c.touched_at < settled_before) & ~needed,
    )


def some(connection: Connection, which: ColumnElement[bool]) -> list[str]:
    return list(connection.scalars(select(files.c.id).where(which).limit(BATCH_ROWS)))


def doom(connection: Connection, ids: Collection[str], provided: ColumnElement[bool] | None = None) -> list[FileRow]:
    """Their keys go at once, so that parts which are left behind can never be read."""
    named = files.c.id.in_(ids)
    # Locked first: a call that is being accepted with one of them has then committed, and `provided` sees it.
    _rows(connection, named, lock=True)
    doomed = named if provided is None else named & provided
    connection.execute(files.update().where(doomed).values(state="doomed", sealed=None))
    return _rows(connection, named & (files.c.state == "doomed"))


def forget(connection: Connection, file_id: str) -> None:
    for row in _rows(connection, files.c.id == file_id, lock=True):
        charge(connection, row, 0)
        connection.execute(file_uses.delete().where(file_uses.c.file_id == file_id))
        connection.execute(files.delete().where(files.c.id == file_id))
