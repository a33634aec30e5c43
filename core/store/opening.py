"""Opening the store, and the identity and secret that go with it."""

import asyncio
import contextlib
import os
import secrets
from collections.abc import AsyncIterator

import structlog
from sqlalchemy import Connection, exc, select

from core.base.errors import SetupError
from core.base.settings import Settings
from core.base.vault import Vault
from core.store import schema
from core.store.database import Store, database_url
from core.store.tables import meta, upsert

log = structlog.get_logger()
MIN_SECRET_LENGTH = 16
SECRET_FILE = "secret.key"


@contextlib.asynccontextmanager
async def open_store(settings: Settings) -> AsyncIterator[Store]:
    store = Store(database_url(settings))
    try:
        await asyncio.to_thread(_migrate, store)
        yield store
    finally:
        await store.aclose()


def _migrate(store: Store) -> None:
    try:
        with store.engine.begin() as connection:
            if store.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            schema.upgrade(connection)
    except exc.DatabaseError as error:
        raise SetupError(f"The database cannot be opened: {error.orig}") from None


async def settled_value(store: Store, name: str, proposal: str) -> str:
    """The value that the first process to ask proposed."""

    def settle(connection: Connection) -> str:
        connection.execute(upsert(connection, meta).values(name=name, value=proposal).on_conflict_do_nothing())
        return str(connection.scalar(select(meta.c.value).where(meta.c.name == name)))

    return await store.write(settle)


async def open_vault(store: Store, settings: Settings) -> Vault:
    if settings.secret_key:
        secret = settings.secret_key.get_secret_value()
        if len(secret) < MIN_SECRET_LENGTH:
            raise SetupError(f"AGENT_REACH_SECRET_KEY needs at least {MIN_SECRET_LENGTH} characters.")
    elif settings.db_dsn:
        # Replicas must agree on the secret, and the database is all that they are sure to share.
        log.warning("the encryption key is kept in the database; set AGENT_REACH_SECRET_KEY to keep it apart")
        secret = await settled_value(store, "secret", secrets.token_urlsafe(32))
    else:
        secret = await asyncio.to_thread(_secret_file, settings)
    vault = Vault(secret)
    if await settled_value(store, "secret_check", vault.digest()) != vault.digest():
        raise SetupError(
            f"This store has another secret. Set the same AGENT_REACH_SECRET_KEY, or restore {SECRET_FILE}."
        )
    return vault


def _secret_file(settings: Settings) -> str:
    path = settings.data / SECRET_FILE
    if not path.exists():
        draft = path.with_suffix(f".{os.getpid()}")
        draft.touch(mode=0o600)
        with draft.open("w") as file:
            file.write(secrets.token_urlsafe(32))
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(FileExistsError):
            path.hardlink_to(draft)
        draft.unlink()
    return path.read_text().strip()
