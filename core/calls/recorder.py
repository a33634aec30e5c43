"""Ending a call: the first stored result wins, and what follows from an end happens once."""

import contextlib
from collections.abc import Callable

import structlog
from redis import RedisError
from sqlalchemy import Connection

from agent_reach import Result, Status
from core.base.errors import NotFound
from core.base.vault import Vault
from core.calls.progress import Progress
from core.messages.plan import Outcome, Plan
from core.policy.cache import ResultCache
from core.policy.quotas import Quotas
from core.store import calls, chains
from core.store.calls import CallRow
from core.store.database import Store

log = structlog.get_logger()


class Recorder:
    def __init__(self, store: Store, vault: Vault, progress: Progress, quotas: Quotas, cache: ResultCache) -> None:
        self._store = store
        self._vault = vault
        self._progress = progress
        self._quotas = quotas
        self._cache = cache
        # Each is told once of every call that ends in this process, refusals and cache hits included.
        self.observers: list[Callable[[CallRow], None]] = []

    def plan_of(self, row: CallRow) -> Plan | None:
        return Plan.model_validate_json(self._vault.unseal(row.plan)) if row.plan else None

    def plan_to_run(self, row: CallRow) -> Plan | None:
        """A call whose outcome is unknown keeps its plan, but must not run again."""
        return self.plan_of(row) if row.is_open else None

    async def row(self, call_id: str) -> CallRow:
        def look(connection: Connection) -> CallRow | None:
            found = calls.find(connection, call_id)
            return found and chains.with_pause(connection, found)

        row = await self._store.read(look)
        if row is None:
            await self._store.flush()
            row = await self._store.read(look)
        if row is None:
            raise NotFound("No such call.")
        return row

    async def wait(self, known: Result, seconds: float, *, through_approval: bool = False) -> Result:
        async def look() -> Result:
            return (await self.row(known.invocation_id)).answer()

        def stop(result: Result) -> bool:
            return result.ended or (result.status == Status.PENDING_APPROVAL and not through_approval)

        return await self._progress.wait(known, seconds, look, stop)

    async def finish(self, plan: Plan, ending: Outcome, *, heard_from_target: bool = False) -> CallRow:
        """End an open call. What the target itself said also settles an unknown outcome."""
        await self.outdate_cache(plan)
        settles = heard_from_target or ending.status == Status.SUCCEEDED

        def end(connection: Connection, row: CallRow) -> CallRow:
            if not row.is_open and not (settles and row.status == Status.OUTCOME_UNKNOWN):
                return row
            if heard_from_target and ending.error:
                row = calls.change(connection, row, sends=0)
            return calls.end(connection, row, ending.model_copy(update={"warnings": plan.warnings + ending.warnings}))

        return await self.change(plan.id, end, plan)

    async def outdate_cache(self, plan: Plan) -> None:
        if plan.tool.invalidates:
            await self._cache.invalidate(plan.tool.invalidates)

    async def change(
        self, call_id: str, decide: Callable[[Connection, CallRow], CallRow], plan: Plan | None = None
    ) -> CallRow:
        """Run `decide` with the call's row locked. It may raise a refusal, or end the call."""

        def transact(connection: Connection) -> tuple[CallRow, CallRow]:
            before = calls.lock(connection, call_id)
            return before, decide(connection, before)

        before, after = await self._store.write(transact)
        if before.is_open and not after.is_open:
            if plan := plan or self.plan_of(before):
                # Before the announcement, or the caller's next call would find the slot still taken.
                with contextlib.suppress(RedisError, OSError):
                    await self._quotas.release(plan.ticket, plan.limits)
            await self._progress.announce(after.answer())
            self.observe(after)
        return after

    def observe(self, row: CallRow) -> None:
        for observer in self.observers:
            try:
                observer(row)
            except Exception:
                log.exception("an observer of calls failed")
