"""The bookkeeping of a call's workflow. Each of these activities may run more than once."""

import contextlib
import time
from dataclasses import dataclass

from redis import RedisError
from sqlalchemy import Connection
from temporalio import activity

from agent_reach import Status
from core.auth.keys import Keys
from core.auth.switches import Switches
from core.base.errors import ReachError, Unavailable
from core.calls.admission import Admission
from core.calls.checks import check_again
from core.calls.recorder import Recorder
from core.calls.shared_reads import from_cache
from core.messages.plan import EXPIRED, Admitted, Conclusion, Gate, Outcome, Plan
from core.policy.cache import ResultCache
from core.store import calls
from core.store.calls import CallRow

# How soon an approved call asks again for a concurrency slot.
_SLOT_WAIT_S = (1, 60)


@dataclass(frozen=True)
class Recording:
    admission: Admission
    outcomes: Recorder
    keys: Keys
    switches: Switches
    cache: ResultCache

    @activity.defn(name="check_gate")
    async def check_gate(self, plan: Plan) -> Gate:
        def expire(connection: Connection, row: CallRow) -> CallRow:
            overdue = row.status == Status.PENDING_APPROVAL and (row.deadline or 0) <= time.time()
            return calls.end(connection, row, EXPIRED) if overdue else row

        row = await self.outcomes.change(plan.id, expire, plan)
        if row.status == Status.RUNNING and row.deadline is None:
            return await self._open_gate(plan)
        return Gate(status=Status(row.status), until=row.deadline or 0)

    async def _open_gate(self, plan: Plan) -> Gate:
        """It was approved, perhaps days after it was admitted. Its budget starts only now."""
        await self.admission.live.catch_up()
        try:
            await check_again(plan.call, self.admission.live.current, self.keys, self.switches)
        except Unavailable:
            raise
        except ReachError as refusal:
            row = await self.outcomes.finish(plan, Outcome(status=Status.FAILED, error=refusal.info()))
            return Gate(status=Status(row.status))
        waited_s = time.time() - plan.accepted_at
        has_slot = False
        with contextlib.suppress(RedisError, OSError):
            has_slot = await self.admission.quotas.hold(plan.ticket, plan.limits, lease_ms=plan.lease_ms)
        if not has_slot:
            shortest, longest = _SLOT_WAIT_S
            return Gate(status=Status.PENDING_APPROVAL, until=time.time() + min(longest, shortest + waited_s / 100))

        def start_budget(connection: Connection, row: CallRow) -> CallRow:
            if not row.is_open or row.deadline is not None:
                return row
            timings = {**row.timings, "approval": round(waited_s * 1000, 1)}
            return calls.change(connection, row, deadline=time.time() + plan.budget_ms / 1000, timings=timings)

        row = await self.outcomes.change(plan.id, start_budget, plan)
        return Gate(status=Status(row.status), until=row.deadline or 0)

    @activity.defn(name="admit_fallback")
    async def admit_fallback(self, plan: Plan) -> Admitted:
        """The fallback tool is a call like any other, with its own permissions, quotas and masks."""
        row = await self.outcomes.row(plan.id)
        if plan.call.is_fallback or not row.is_open or await self._stale(plan, ""):
            return Admitted()
        call = plan.call.child(f"{plan.id}.fallback", str(plan.tool.fallback), plan.shaping.masks)
        left_ms = max(1, round(((row.deadline or 0) - time.time()) * 1000))
        entry = await self.admission.admit_child(call.model_copy(update={"is_fallback": True}), left_ms)
        return Admitted(invocation_id=call.invocation_id, plan=entry.plan)

    @activity.defn(name="conclude")
    async def conclude(self, conclusion: Conclusion) -> Status:
        plan, ending = conclusion.plan, conclusion.ending
        if conclusion.fall_back and plan.tool.is_read and ending.error:
            failure = f"{plan.tool.name} failed with {ending.error.code}"
            stand_in = await self._from_fallback(conclusion, failure) or await self._stale(plan, failure)
            ending = stand_in or ending
        return Status((await self.outcomes.finish(plan, ending)).status)

    async def _stale(self, plan: Plan, failure: str) -> Outcome | None:
        if (
            plan.cache
            and plan.tool.cache
            and (old := await self.cache.stale(plan.tool.name, plan.cache.key, plan.tool.cache))
        ):
            return from_cache(old, "stale", f"{failure}; this is its result from {old.age_ms // 1000} s ago.")
        return None

    async def _from_fallback(self, conclusion: Conclusion, failure: str) -> Outcome | None:
        if conclusion.fallback_id is None:
            return None
        row = await self.outcomes.row(conclusion.fallback_id)
        if row.result is None or not row.result.ok:
            return None
        return Outcome(
            status=Status.SUCCEEDED,
            data=row.result.data,
            data_freshness=row.result.data_freshness,
            data_age_ms=row.result.data_age_ms,
            truncated=row.result.truncated,
            warnings=(f"{failure}; this is the result of {row.tool}.", *row.result.warnings),
            extra={"fallback": row.tool, **row.result.model_dump(include={"attachments"})},
        )
