"""The registry's tables: bundles, their history, what each publication changed, and subscriptions."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from sqlalchemy import Boolean, Column, Connection, Double, Index, Integer, LargeBinary, String, Table, Text, select

from core.base.model import Frozen
from core.store.tables import Id, metadata, upsert

EMPTY = "empty"

bundles = Table(
    "bundles",
    metadata,
    Column("version", String, primary_key=True),
    Column("sealed", LargeBinary, nullable=False),
)

# The columns are described on `Publication`.
publications = Table(
    "publications",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("version", String, nullable=False),
    Column("base", String, nullable=False),
    Column("action", String, nullable=False),
    Column("actor", String, nullable=False),
    Column("tenant", String),
    Column("team", String),
    Column("message", Text, nullable=False),
    Column("summary", Text, nullable=False),
    Column("approved_by", String),
    Column("invocation_id", String),
    Column("at", Double, nullable=False),
    Index("publications_by_version", "version"),
)

# Names of entries and of their keys, never their values: these rows are not encrypted.
changes = Table(
    "changes",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("section", String, primary_key=True),
    Column("name", Id, primary_key=True),
    Column("text", Text, nullable=False),
    Column("breaking", Boolean, nullable=False),
    # A keyed hash of the entry as it was, to recognise a stale copy by.
    Column("was", String, nullable=False),
    Index("changes_by_name", "section", "name", "number"),
)

subscriptions = Table(
    "subscriptions",
    metadata,
    Column("tenant", String, primary_key=True),
    Column("caller", String, primary_key=True),
    Column("tool", Id, primary_key=True),
    Column("pin", Integer),
    Column("at", Double, nullable=False),
)

# What subscribers were told.
notices = Table(
    "notices",
    metadata,
    Column("id", Id, primary_key=True),
    Column("tenant", String, nullable=False),
    Column("caller", String, nullable=False),
    Column("tool", String, nullable=False),
    Column("version", String, nullable=False),
    Column("text", Text, nullable=False),
    Column("breaking", Boolean, nullable=False),
    Column("at", Double, nullable=False),
    Index("notices_by_caller", "tenant", "caller", "id"),
)


class Authorship(Frozen):
    """Who makes a change, and why."""

    action: Literal["apply", "rollback", "edit"]
    actor: str
    tenant: str | None = None
    team: str | None = None
    message: str = ""
    approved_by: str | None = None
    # Of its change request.
    invocation_id: str | None = None


class Publication(Authorship):
    """One line of history. The one with the highest number is served."""

    number: int
    version: str
    # The version that it replaced.
    base: str
    summary: str
    at: datetime


def add_bundle(connection: Connection, version: str, sealed: bytes) -> None:
    connection.execute(upsert(connection, bundles).values(version=version, sealed=sealed).on_conflict_do_nothing())


def sealed_bundle(connection: Connection, version: str) -> bytes | None:
    sealed: bytes | None = connection.scalar(select(bundles.c.sealed).where(bundles.c.version == version))
    return sealed


def history(connection: Connection, *conditions: Any, limit: int) -> list[Publication]:
    """Newest first."""
    query = select(publications).where(*conditions).order_by(publications.c.number.desc()).limit(limit)
    return [Publication(**found) for found in connection.execute(query).mappings()]


def latest(connection: Connection, *conditions: Any) -> Publication | None:
    return next(iter(history(connection, *conditions, limit=1)), None)


def append(connection: Connection, publication: Publication, changed: Sequence[dict[str, Any]]) -> bool:
    """False if another has taken its number, which is the compare-and-set."""
    values = {**dict(publication), "at": publication.at.timestamp()}
    insert = upsert(connection, publications).values(values).on_conflict_do_nothing()
    if connection.execute(insert.returning(publications.c.number)).first() is None:
        return False
    if changed:
        connection.execute(changes.insert(), [{**row, "number": publication.number} for row in changed])
    return True
