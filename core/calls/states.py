"""Reading a call's state, waiting on it, and running a transition of `lifecycle` with all that follows from it."""

import contextlib
from collections.abc import Callable
from functools import partial

import structlog
from redis import RedisError
from sqlalchemy import Connection

from agent_reach import Result, Status
from core.base.errors import NotFound
from core.base.ids import root_id
from core.base.vault import Vault
from core.calls import lifecycle
from core.calls.plans import Plans
from core.calls.progress import Progress
from core.messages.outcome import Outcome
from core.messages.plan import Plan
from core.policy.cache import ResultCache
from core.policy.quotas import Quotas
from core.store import calls, chains
from core.store.calls import CallRow
from core.store.database import Store

log = structlog.get_logger()


class CallStates:
    def __init__(self, store: Store, vault: Vault, progress: Progress, quotas: Quotas, cache: ResultCache) -> None:
        self._store = store
        self._vault = vault
        self._progress = progress
        self._quotas = quotas
        self._cache = cache
        self._plans = Plans(store, vault)
        # Each is told once of every call that ends in this process, refusals and cache hits included.
        self.observers: list[Callable[[CallRow], None]] = []
        # Told of a call that was cancelled, or ended at a question, while its target had it as a task.
        self.on_task_left: Callable[[Plan, CallRow], object] = lambda plan, row: None

    async def plan(self, call_id: str) -> Plan | None:
        """Without one, the call has ended."""
        return await self._plans.get(call_id)

    def plan_of(self, row: CallRow) -> Plan | None:
        return self._plans.of(row)

    def plan_to_run(self, row: CallRow) -> Plan | None:
        """A call whose outcome is unknown keeps its plan, but must not run again."""
        return self.plan_of(row) if row.is_open else None

    def accepted(self, plan: Plan, row: CallRow) -> None:
        """Its first attempt is about to need the plan."""
        self._plans.keep(plan, len(row.plan or b""))

    async def status(self, call_id: str) -> Status:
        """A row that retention has removed counts as failed: all that matters of it is that it has ended."""
        status = await self._store.glance(lambda connection: calls.status_of(connection, call_id))
        return Status(status or Status.FAILED)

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
            return result.status != Status.RUNNING and not (
                through_approval and result.status == Status.PENDING_APPROVAL
            )

        return await self._progress.wait(known, seconds, look, stop)

    async def note_followed(self, call_id: str, *, announce: bool, select: str | None, answered: bool) -> CallRow:
        # An expression may quote what a mask hides, as in `[?phone == '…']`.
        sealed = self._vault.seal(select.encode()) if select else None
        return await self._store.write(
            partial(lifecycle.note_followed, call_id=call_id, announce=announce, selection=sealed, answered=answered)
        )

    def select_of(self, row: CallRow) -> str | None:
        return self._vault.unseal(row.selection).decode() if row.selection else None

    async def finish(self, plan: Plan, outcome: Outcome, *, heard_from_target: bool = False) -> CallRow:
        """The first result that is stored wins, except that the target's own word settles what was in doubt."""
        await self.outdate_cache(plan)
        outcome = outcome.model_copy(update={"warnings": plan.warnings + outcome.warnings})
        transition = lifecycle.hear if heard_from_target else lifecycle.end
        return await self.change(plan.id, lambda connection, row: transition(connection, row, outcome), plan)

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
                await self.release_slots(plan)
                given_up = after.status == Status.CANCELLED or before.status == Status.INPUT_REQUIRED
                if given_up and before.attempts and before.attempts[-1].outcome == "working":
                    self.on_task_left(plan, before)
            await self._progress.announce(after.answer())
            self.observe(after)
        elif after.status != before.status and Status.INPUT_REQUIRED in (before.status, after.status):
            for waited_on in {call_id, root_id(call_id)}:
                await self._progress.stir(waited_on)
        if not after.is_open:
            self._plans.forget(call_id)
        return after

    async def release_slots(self, plan: Plan) -> None:
        with contextlib.suppress(RedisError, OSError):
            await self._quotas.release(plan.ticket, plan.limits)

    def observe(self, row: CallRow) -> None:
        for observer in self.observers:
            try:
                observer(row)
            except Exception:
                log.exception("an observer of calls failed")
