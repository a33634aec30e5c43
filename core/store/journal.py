"""The journals of running scripts. Their entries are sealed, and `core.scripts.journal` knows what they hold."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Column, Connection, LargeBinary, Table, bindparam, select

from core.store.tables import Id, metadata, upsert

journal = Table(
    "journal",
    metadata,
    Column("script_id", Id, primary_key=True),
    Column("kind", Id, primary_key=True),
    Column("name", Id, primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
)
_OF_KIND = select(journal.c.sealed).where(journal.c.script_id == bindparam("id"), journal.c.kind == bindparam("kind"))
_ONE = _OF_KIND.where(journal.c.name == bindparam("name"))
_INSERT = journal.insert()


class Entry(NamedTuple):
    script_id: str
    kind: str
    name: str
    sealed: bytes


def find(connection: Connection, script_id: str, kind: str, name: str) -> bytes | None:
    sealed: bytes | None = connection.scalar(_ONE, {"id": script_id, "kind": kind, "name": name})
    return sealed


def of_kind(connection: Connection, script_id: str, kind: str) -> list[bytes]:
    return list(connection.scalars(_OF_KIND.order_by(journal.c.name), {"id": script_id, "kind": kind}))


def add(connection: Connection, entries: Sequence[Entry]) -> None:
    connection.execute(_INSERT, [entry._asdict() for entry in entries])


def put(connection: Connection, entry: Entry) -> None:
    insert = upsert(connection, journal).values(entry._asdict())
    connection.execute(insert.on_conflict_do_update(index_elements=journal.primary_key, set_={"sealed": entry.sealed}))


def forget(connection: Connection, script_ids: Collection[str]) -> None:
    connection.execute(journal.delete().where(journal.c.script_id.in_(script_ids)))
