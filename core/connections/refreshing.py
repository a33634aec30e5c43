"""One refresh of a connection at a time, across all processes.

A provider may revoke the whole grant when a refresh token is used twice. So a process takes a lease on the row before
it asks, extends it while it waits, and commits the answer before anyone uses it. The old token stays in the row until
then, for whoever takes over from a process that was killed.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Callable
from typing import Any, TypeVar

import structlog
from sqlalchemy import Connection

from core.base.errors import Unavailable
from core.base.vault import Vault
from core.connections.binding import AnyTarget
from core.connections.flights import Flights
from core.connections.grants import Grant
from core.connections.provider import TOKEN_TIMEOUT_S, GrantEnded, Providers
from core.store.actions import record_action
from core.store.connections import ConnectionRow, change_connection, connection_by_id, find_connection
from core.store.database import Store, StoreDown

log = structlog.get_logger()
T = TypeVar("T")

LEASE_S = 10.0
# After an outage of the store every lease has run out, and a holder that lives must get its turn to write first.
GRACE_S = 2.0
MAX_PAUSE_S = 60.0
_POLL_S = 0.05
_STORE_RETRY_S = 0.25


class Refresher:
    def __init__(self, store: Store, vault: Vault, providers: Providers) -> None:
        self._store, self._vault, self._providers = store, vault, providers
        self._flights: Flights[Grant | None] = Flights()

    async def newer(self, stale: ConnectionRow, target: AnyTarget, timeout_s: float) -> Grant | None:
        """The credential that follows the one in `stale`, or None if the connection has ended."""
        try:
            return await self._flights.join((stale.id, stale.version), lambda: self._obtain(stale, target), timeout_s)
        except TimeoutError:
            message = f"The provider of '{target.name}' has not renewed the user's token yet."
            raise Unavailable(message, retry_after_ms=1000) from None

    async def aclose(self) -> None:
        await self._flights.aclose(TOKEN_TIMEOUT_S)

    async def _obtain(self, stale: ConnectionRow, target: AnyTarget) -> Grant | None:
        me, lapsed_at = secrets.token_hex(8), None
        while True:
            row = await self._store.read(lambda connection: connection_by_id(connection, stale.id))
            if row is None or row.sealed is None:
                return None
            grant = Grant.unseal(self._vault, row.sealed)
            if row.version != stale.version:
                return grant
            held_s = (row.held_until or 0) - time.time()
            if row.refresher is None and held_s > 0:
                message = f"The provider of '{target.name}' has just failed to renew the user's token."
                raise Unavailable(message, retry_after_ms=round(held_s * 1000) + 1)
            lapsed_at = None if held_s > 0 else lapsed_at or time.monotonic()
            if row.refresher is None or (lapsed_at and time.monotonic() - lapsed_at > GRACE_S):
                if await self._change(row, "refresher", "held_until", refresher=me, held_until=time.time() + LEASE_S):
                    return await self._refresh(row._replace(refresher=me), grant, target)
            else:
                await asyncio.sleep(_POLL_S)

    async def _refresh(self, row: ConnectionRow, old: Grant, target: AnyTarget) -> Grant | None:
        extending = asyncio.create_task(self._extend(row))
        try:
            new = Grant.of_tokens(await self._providers.refresh(target, old.tokens), old.asked)
        except GrantEnded:
            await self._insist(lambda connection: _end(connection, row))
            return None
        except Unavailable as error:
            log.warning("a user's token could not be refreshed", target=target.name, cause=error.message)
            pause_s = min((error.retry_after_ms or 1000) / 1000, MAX_PAUSE_S)
            await self._change(row, "refresher", refresher=None, held_until=time.time() + pause_s)
            raise
        else:
            return await self._keep(row, new, target)
        finally:
            extending.cancel()

    async def _keep(self, row: ConnectionRow, new: Grant, target: AnyTarget) -> Grant | None:
        columns = new.columns(self._vault)

        def keep(connection: Connection) -> ConnectionRow | None:
            change_connection(connection, row, version=row.version + 1, **columns)
            return find_connection(connection, row.owner)

        kept = await self._insist(keep)
        if kept is None:
            # The disconnect that came meanwhile could revoke only the token that this one replaces.
            with contextlib.suppress(Unavailable):
                await self._providers.revoke(target, new.tokens)
        return Grant.unseal(self._vault, kept.sealed) if kept and kept.id == row.id and kept.sealed else None

    async def _extend(self, row: ConnectionRow) -> None:
        while True:
            await asyncio.sleep(LEASE_S / 5)
            await self._insist(
                lambda connection: change_connection(connection, row, "refresher", held_until=time.time() + LEASE_S)
            )

    async def _change(self, row: ConnectionRow, *same: str, **values: Any) -> bool:
        return await self._store.write(lambda connection: change_connection(connection, row, *same, **values))

    async def _insist(self, work: Callable[[Connection], T]) -> T:
        """Through an outage of the store: this process may hold the only token that the provider still takes."""
        while True:
            with contextlib.suppress(StoreDown):
                return await self._store.write(work)
            await asyncio.sleep(_STORE_RETRY_S)


def _end(connection: Connection, row: ConnectionRow) -> None:
    if change_connection(connection, row, "refresher", sealed=None, refresher=None, held_until=None):
        record_action(
            connection,
            actor="provider",
            action="connection.end",
            subject=row.target,
            tenant=row.tenant,
            user_id=row.user_id,
        )
