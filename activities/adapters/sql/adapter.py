"""Runs one statement in one transaction."""

import asyncio
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass

from activities.adapters.base import Adapter, Dispatch, Reply
from activities.adapters.common.clients import Clients
from activities.adapters.common.settings import resolve_url
from activities.adapters.common.threads import on_own_thread
from activities.adapters.sql.databases import Database, database_for
from activities.adapters.sql.transaction import Transaction
from agent_reach import NeverSent
from core.base.errors import InvalidArguments
from core.base.variables import Variables
from core.catalog.kinds.sql import KEY_PARAMETER, SqlOperation, SqlOptions
from core.catalog.targets import Target

# Giving up before the attempt does lets a slow statement end as rolled back, rather than as unknown.
SHARE_BEFORE_COMMIT = 0.9


@dataclass(frozen=True)
class _Pool:
    database: Database
    turns: asyncio.Semaphore

    async def aclose(self) -> None:
        await on_own_thread(self.database.close)


class SqlAdapter(Adapter):
    # Only a commit can still be running by then.
    hears_late_replies = True

    def __init__(self) -> None:
        self._pools = Clients(_Pool.aclose)

    async def send(self, dispatch: Dispatch) -> Reply:
        deadline = time.monotonic() + dispatch.timeout_s * SHARE_BEFORE_COMMIT
        operation = SqlOperation.model_validate(dispatch.operation)
        try:
            operation.check_arguments(dispatch.call.arguments)
        except InvalidArguments as error:
            raise NeverSent(error.message, code=error.code, transient=False) from None
        values = {**operation.defaults, **dispatch.call.arguments, KEY_PARAMETER: dispatch.idempotency_key}
        with self._pool(dispatch.target, dispatch.variables) as pool:
            try:
                async with asyncio.timeout(deadline - time.monotonic()):
                    await pool.turns.acquire()
            except TimeoutError:
                raise NeverSent("Every connection to the database is in use.", code="busy") from None
            transaction = Transaction(pool.database, deadline, read_only=dispatch.idempotency == "query_safe")
            running = on_own_thread(lambda: transaction.run(operation, values))
            running.add_done_callback(lambda _: pool.turns.release())
            try:
                await asyncio.wait([running], timeout=min(dispatch.connect_timeout_s, deadline - time.monotonic()))
                if transaction.has_begun and not running.done():
                    await asyncio.wait([running], timeout=deadline - time.monotonic())
                if not running.done() and (fault := transaction.stop()):
                    raise fault
                return await asyncio.shield(running)
            finally:
                transaction.stop()

    async def probe(self, target: Target, variables: Variables) -> None:
        # It waits for no turn: a database that is merely busy is not down.
        with self._pool(target, variables) as pool:
            await on_own_thread(pool.database.probe)

    async def aclose(self) -> None:
        await self._pools.aclose()

    def _pool(self, target: Target, variables: Variables) -> AbstractContextManager[_Pool]:
        url, options = resolve_url(target.url, variables), SqlOptions.model_validate(target.options)
        return self._pools.use(
            target.name,
            (url, options, target.connect_timeout_ms),
            lambda: _Pool(database_for(url, options, target.connect_timeout_ms), asyncio.Semaphore(options.pool_size)),
        )
