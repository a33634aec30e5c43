"""What the store knows of connections, of those that are being made, and of the gateway's registrations."""

import time
from typing import Any, Literal, NamedTuple

from sqlalchemy import (
    Column,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    String,
    Table,
    Text,
    bindparam,
    func,
    select,
    tuple_,
)

from core.store.tables import metadata, upsert

# The columns are described on `ConnectionRow`.
connections = Table(
    "connections",
    metadata,
    Column("tenant", String, primary_key=True),
    Column("user_id", String, primary_key=True),
    Column("target", String, primary_key=True),
    Column("id", String, nullable=False),
    Column("binding", String, nullable=False),
    Column("scope", Text),
    Column("connected_at", Double, nullable=False),
    Column("last_used_at", Double),
    Column("usable_until", Double),
    Column("sealed", LargeBinary),
    Column("version", Integer, nullable=False),
    Column("refresher", String),
    Column("held_until", Double),
    Index("connections_by_id", "id", unique=True),
)

# A link that was opened, a sign-in under way, or a grant that waits to be confirmed.
connection_steps = Table(
    "connection_steps",
    metadata,
    Column("digest", String, primary_key=True),
    Column("tenant", String, nullable=False),
    Column("user_id", String, nullable=False),
    Column("target", String, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("sealed", LargeBinary),
    Index("connection_steps_by_expiry", "expires_at"),
    Index("connection_steps_by_owner", "tenant", "user_id", "target"),
)

# The clients that the gateway has registered for itself at providers.
oauth_clients = Table(
    "oauth_clients", metadata, Column("digest", String, primary_key=True), Column("sealed", LargeBinary, nullable=False)
)


class Owner(NamedTuple):
    tenant: str
    user_id: str
    target: str


class ConnectionRow(NamedTuple):
    tenant: str
    user_id: str
    target: str
    id: str
    # A digest of the address and the provider for which the credential was given.
    binding: str
    scope: str | None
    connected_at: float
    last_used_at: float | None
    # When a credential that cannot be refreshed expires.
    usable_until: float | None
    # The credential. None once the provider has ended the grant.
    sealed: bytes | None
    # Counts the credentials that it has held.
    version: int
    # Who is refreshing it. Nobody else starts a refresh before `held_until`, which a failure also sets.
    refresher: str | None
    held_until: float | None

    @property
    def owner(self) -> Owner:
        return Owner(self.tenant, self.user_id, self.target)

    def status(self, binding: str | None) -> Literal["connected", "expired", "outdated"]:
        if self.binding != binding:
            return "outdated"
        ran_out = self.usable_until is not None and self.usable_until <= time.time()
        return "expired" if self.sealed is None or ran_out else "connected"


_KEY = [connections.c[name] for name in Owner._fields]
# Built once: these are on the path of every call as a user.
_BY_OWNER = select(connections).where(*(column == bindparam(column.name) for column in _KEY))
_BY_ID = select(connections).where(connections.c.id == bindparam("id"))


def find_connection(connection: Connection, owner: Owner) -> ConnectionRow | None:
    found = connection.execute(_BY_OWNER, owner._asdict()).first()
    return ConnectionRow(*found) if found else None


def connection_by_id(connection: Connection, connection_id: str) -> ConnectionRow | None:
    found = connection.execute(_BY_ID, {"id": connection_id}).first()
    return ConnectionRow(*found) if found else None


def list_connections(
    connection: Connection,
    tenant: str | None,
    user_id: str | None,
    target: str | None,
    after: Owner | None,
    limit: int,
) -> list[ConnectionRow]:
    wanted = zip(_KEY, (tenant, user_id, target), strict=True)
    query = select(connections).where(*(column == value for column, value in wanted if value is not None))
    if after:
        query = query.where(tuple_(*_KEY) > tuple(after))
    return [ConnectionRow(*row) for row in connection.execute(query.order_by(*_KEY).limit(limit))]


def add_connection(connection: Connection, row: ConnectionRow) -> bool:
    """False if its owner has one."""
    insert = upsert(connection, connections).values(row._asdict()).on_conflict_do_nothing(index_elements=_KEY)
    return connection.execute(insert.returning(connections.c.id)).first() is not None


def put_connection(connection: Connection, row: ConnectionRow) -> None:
    insert = upsert(connection, connections).values(row._asdict())
    connection.execute(insert.on_conflict_do_update(index_elements=_KEY, set_=row._asdict()))


def change_connection(connection: Connection, seen: ConnectionRow, *same: str, **values: Any) -> bool:
    """Only if it is still that connection, with that credential, and with the columns named in `same` as seen."""
    unchanged = (connections.c[name] == getattr(seen, name) for name in ("id", "version", *same))
    return connection.execute(connections.update().where(*unchanged).values(values)).rowcount == 1


def note_use(connection: Connection, connection_id: str, at: float) -> None:
    connection.execute(connections.update().where(connections.c.id == connection_id).values(last_used_at=at))


def delete_connection(connection: Connection, owner: Owner) -> ConnectionRow | None:
    """With whatever would bring it back. The marks of opened links stay, or those would work again."""
    steps = connection_steps.c
    connection.execute(
        connection_steps.delete().where(
            *(steps[name] == value for name, value in owner._asdict().items()), steps.sealed.is_not(None)
        )
    )
    delete = connections.delete().where(*(column == value for column, value in zip(_KEY, owner, strict=True)))
    found = connection.execute(delete.returning(*connections.c)).first()
    return ConnectionRow(*found) if found else None


def restore_connections(connection: Connection) -> int:
    """Drops the sign-ins and codes of a backup, which may have been used since. Gives how many connections it has."""
    connection.execute(connection_steps.delete().where(connection_steps.c.sealed.is_not(None)))
    return connection.scalar(select(func.count()).where(connections.c.sealed.is_not(None))) or 0


def add_step(connection: Connection, digest: str, owner: Owner, expires_at: float, sealed: bytes | None) -> bool:
    """False if it is there already."""
    insert = upsert(connection, connection_steps).values(
        digest=digest, expires_at=expires_at, sealed=sealed, **owner._asdict()
    )
    return connection.execute(insert.on_conflict_do_nothing().returning(connection_steps.c.digest)).first() is not None


def has_step(connection: Connection, digest: str) -> bool:
    steps = connection_steps.c
    return connection.scalar(select(steps.digest).where(steps.digest == digest)) is not None


def take_step(connection: Connection, digest: str) -> bytes | None:
    """Of all who ask, one gets it."""
    steps = connection_steps.c
    delete = connection_steps.delete().where(steps.digest == digest, steps.expires_at > time.time())
    sealed: bytes | None = connection.scalar(delete.returning(steps.sealed))
    return sealed


def expired_steps(connection: Connection, before: float, limit: int) -> list[str]:
    steps = connection_steps.c
    return list(connection.scalars(select(steps.digest).where(steps.expires_at < before).limit(limit)))


def delete_steps(connection: Connection, digests: list[str]) -> None:
    connection.execute(connection_steps.delete().where(connection_steps.c.digest.in_(digests)))


def find_client(connection: Connection, digest: str) -> bytes | None:
    sealed: bytes | None = connection.scalar(select(oauth_clients.c.sealed).where(oauth_clients.c.digest == digest))
    return sealed


def keep_client(connection: Connection, digest: str, sealed: bytes) -> bytes:
    """The first to be kept, where two processes registered at once."""
    connection.execute(upsert(connection, oauth_clients).values(digest=digest, sealed=sealed).on_conflict_do_nothing())
    return find_client(connection, digest) or sealed


def all_clients(connection: Connection) -> dict[str, bytes]:
    return {row.digest: row.sealed for row in connection.execute(select(oauth_clients))}


def delete_client(connection: Connection, digest: str) -> None:
    connection.execute(oauth_clients.delete().where(oauth_clients.c.digest == digest))
