"""One attempt: take a target, claim the row, send, shape, record."""

import asyncio
import contextlib
import time
from dataclasses import dataclass

from temporalio import activity

from activities.adapters.base import Adapter, Dispatch, Reply
from activities.adapters.pool import Adapters
from activities.calls.dispatch import Dispatcher, hear
from activities.results.outcomes import OutcomeBuilder, error_of, outcome_of
from activities.targets.selection import Choice, NoTarget, RetriesSpent, Targets
from agent_reach import AdapterFault, NeverSent, Next, OutcomeUnknown, Status
from core.auth.switches import Switches
from core.base.background import Background
from core.base.errors import SwitchedOff
from core.calls.recorder import Recorder
from core.messages.plan import AttemptNote, AttemptOutcome, AttemptRequest, Outcome, Plan, out_of_budget
from core.store import calls
from core.store.database import Store, StoreDown

# How long after its timeout the reply to a write still settles its outcome.
LATE_REPLY_S = 60
_SENT_BEFORE = Outcome.failure("worker_lost", "The worker stopped while it was sending the call.", Next.ASK_HUMAN)


@dataclass(frozen=True)
class Attempts:
    store: Store
    outcomes: Recorder
    switches: Switches
    targets: Targets
    adapters: Adapters
    dispatcher: Dispatcher
    endings: OutcomeBuilder
    background: Background

    @activity.defn(name="attempt")
    async def attempt(self, request: AttemptRequest) -> AttemptOutcome:
        try:
            return await self._attempt(request)
        except (StoreDown, SwitchedOff) as refusal:
            ending = Outcome(status=Status.FAILED, error=refusal.info())
            return AttemptOutcome(ending=ending, may_retry=isinstance(refusal, StoreDown))
        except NoTarget as fault:
            return AttemptOutcome(ending=Outcome(status=Status.FAILED, error=error_of(fault)), target_failed=True)
        except RetriesSpent:
            return AttemptOutcome()

    async def _attempt(self, request: AttemptRequest) -> AttemptOutcome:
        plan = request.plan
        tried: set[str] = set()
        pinned = None
        if request.number > 1:
            row = await self.outcomes.row(plan.id)
            if not row.is_open:
                return AttemptOutcome(recorded=Status(row.status))
            if row.attempts and row.attempts[-1].outcome == "working":
                return AttemptOutcome(working=True)
            if row.sends and plan.tool.idempotency == "none":
                return AttemptOutcome(ending=_SENT_BEFORE)
            tried, pinned = {note.target for note in row.attempts}, row.target if row.sends else None
        self.switches.check(plan.call.subject.caller, plan.tool.name)
        if _seconds_left(request) <= 0:
            return AttemptOutcome(ending=out_of_budget(plan.budget_ms), target_failed=True)
        choice = await self.targets.take(plan, _seconds_left(request), tried=tried, pinned=pinned)
        try:
            return await self._use(request, choice)
        finally:
            self.targets.give_back(choice)

    async def _use(self, request: AttemptRequest, choice: Choice) -> AttemptOutcome:
        plan, target = request.plan, choice.leg.target
        try:
            adapter = self.adapters.python if plan.route.python else await self.adapters.of(target.type)
        except NeverSent as missing:
            raise NoTarget(missing.message) from None
        note = AttemptNote(number=request.number, target=target.name, reason=choice.reason, started_at=time.time())
        if not plan.tool.is_read and not await self._claim(plan, note):
            return AttemptOutcome(ending=_SENT_BEFORE)

        dispatch = self.dispatcher.dispatch(plan, choice.leg, _seconds_left(request))
        heard = await self._send(plan, adapter, dispatch, note)
        healthy = isinstance(heard, Reply) or not heard.transient
        if not _hurried(plan, dispatch, heard):
            await self.targets.breakers.report(target, healthy=healthy, probe=choice.probe)
        if isinstance(heard, Reply) and heard.task is not None:
            working = note.model_copy(update={"outcome": "working", "task": heard.task[:1000]})
            await self.store.write(lambda connection: calls.note_attempt(connection, plan.id, working))
            return AttemptOutcome(working=True)
        ending = await self.endings.of(plan, dispatch, heard, note)
        if isinstance(heard, Reply):
            return await self._record(plan, ending)
        if plan.tool.idempotency == "none" and outcome_of(heard) == "refused":
            return await self._record(plan, ending)
        # If this is lost, the claim stands and the call ends `outcome_unknown`, which errs on the safe side.
        with contextlib.suppress(StoreDown):
            await self.store.write(lambda connection: calls.note_attempt(connection, plan.id, ending.attempt or note))
        repeatable = plan.tool.idempotency != "none" or outcome_of(heard) == "never_sent"
        return AttemptOutcome(ending=ending, may_retry=heard.transient and repeatable, target_failed=not healthy)

    async def _claim(self, plan: Plan, note: AttemptNote) -> bool:
        repeatable = plan.tool.idempotency == "idempotency_key"
        return await self.store.write(
            lambda connection: calls.claim_send(connection, plan.id, note, repeatable=repeatable)
        )

    async def _send(self, plan: Plan, adapter: Adapter, dispatch: Dispatch, note: AttemptNote) -> Reply | AdapterFault:
        over_budget = f"The call's budget of {plan.budget_ms} ms ran out."
        if dispatch.timeout_s <= 0:
            return NeverSent(over_budget, code="budget_exceeded", transient=False)
        sending = self.background.spawn(hear(adapter.send(dispatch), dispatch))
        listening_on = False
        try:
            await asyncio.wait([sending], timeout=dispatch.timeout_s)
            if sending.done():
                heard: Reply | AdapterFault = sending.result()
                return heard
            if listening_on := adapter.hears_late_replies and plan.tool.idempotency == "none":
                self.background.spawn(self._settle_late(plan, dispatch, sending, note))
        finally:
            if not listening_on:
                sending.cancel()
        if dispatch.timeout_s < plan.tool.attempt_timeout_ms / 1000:
            return OutcomeUnknown(over_budget, code="budget_exceeded")
        return OutcomeUnknown(
            f"The target did not answer in {plan.tool.attempt_timeout_ms} ms.", code="request_timeout"
        )

    async def _record(self, plan: Plan, ending: Outcome) -> AttemptOutcome:
        try:
            row = await self.outcomes.finish(plan, ending, heard_from_target=True)
        except StoreDown:
            # History keeps the result until the store is back, though not the pages of a large one.
            return AttemptOutcome(ending=ending.model_copy(update={"overflow": None, "extra": {}}))
        return AttemptOutcome(recorded=Status(row.status))

    async def _settle_late(
        self, plan: Plan, dispatch: Dispatch, sending: asyncio.Task[Reply | AdapterFault], note: AttemptNote
    ) -> None:
        with contextlib.suppress(TimeoutError):
            heard = await asyncio.wait_for(sending, LATE_REPLY_S)
            if outcome_of(heard) != "unknown" and getattr(heard, "task", None) is None:
                ending = await self.endings.of(plan, dispatch, heard, note)
                late = (*ending.warnings, "The target answered after the timeout.")
                await self.outcomes.finish(plan, ending.model_copy(update={"warnings": late}), heard_from_target=True)


def _seconds_left(request: AttemptRequest) -> float:
    return min(request.plan.tool.attempt_timeout_ms / 1000, request.deadline - time.time())


def _hurried(plan: Plan, dispatch: Dispatch, heard: Reply | AdapterFault) -> bool:
    """It failed for want of time that its caller did not give. No caller may open a breaker for all the others."""
    shortened = plan.budget_ms < plan.tool.budget_ms and dispatch.timeout_s < plan.tool.attempt_timeout_ms / 1000
    return shortened and isinstance(heard, AdapterFault) and heard.code in ("budget_exceeded", "connect_timeout")
