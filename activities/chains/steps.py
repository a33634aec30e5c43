"""Starting and judging the steps of a chain. Each of these activities may run more than once."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from sqlalchemy import Connection
from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from activities.chains.data import ChainData
from agent_reach import ErrorInfo, Next, Status
from core.auth.keys import Keys
from core.base.errors import InvalidArguments, InvalidChain, ReachError, Unauthenticated
from core.calls.admission import Admission, Entry
from core.calls.cancelling import Cancelling, cancelled
from core.calls.checks import check_credential
from core.catalog.chains import MAX_CALLS, MAX_TOTAL_BYTES, Step
from core.chains.graph import items_template, steps_read_by, steps_read_to_undo, unmasked_of
from core.chains.outline import Outline
from core.chains.scope import Scope, Views
from core.messages.call import Call
from core.messages.chain import StepRequest, StepStart, Stop
from core.messages.plan import Admitted, Outcome, Plan
from core.store import calls, chains
from core.store.calls import CallRow

_MOST_TRIES_TO_UNDO = 600
_FAILED_CHAIN = "its chain, which failed"


@dataclass(frozen=True)
class ChainSteps:
    admission: Admission
    cancelling: Cancelling
    data: ChainData
    keys: Keys

    @activity.defn(name="start_step")
    async def start_step(self, request: StepRequest) -> StepStart:
        plan = request.plan
        call = _call_for(request)

        def look(connection: Connection) -> tuple[CallRow | None, float]:
            return calls.find(connection, call.invocation_id), chains.paused_s(connection, plan.id)

        earlier, paused_s = await self.admission.store.read(look)
        # What was admitted before a crash must be run or undone, whatever has happened since.
        if earlier:
            return _started(earlier, self.admission.outcomes.plan_to_run(earlier))
        left_ms = round((request.deadline + paused_s - time.time()) * 1000)
        if not request.undo and (stop := await self._obstacle(request, left_ms)):
            return StepStart(stop=stop)
        try:
            entry = await self._admit(request, call, None if request.undo else left_ms)
        except (InvalidArguments, InvalidChain, Unauthenticated) as refusal:
            entry = await self.admission.refuse_child(call, refusal)
        except ReachError as passing:
            pause = timedelta(milliseconds=passing.retry_after_ms or 1000)
            raise ApplicationError(
                passing.code, next_retry_delay=pause, category=ApplicationErrorCategory.BENIGN
            ) from None
        except (ValueError, TypeError, ArithmeticError, RecursionError) as error:
            # It would raise again on every try, and the chain would never end.
            message = f"The step's arguments could not be used ({type(error).__name__})."
            entry = await self.admission.refuse_child(call, InvalidArguments(message))
        if isinstance(entry, StepStart):
            return entry
        if not request.undo and entry.row.is_open:
            # Whoever stopped the chain during the admission did not see this call.
            outline = await self._outline(plan.id)
            if outline.cancelled_by or outline.halted:
                by = outline.cancelled_by or _FAILED_CHAIN
                await self.cancelling.cancel(call.invocation_id, by, only_waiting=not outline.cancelled_by)
        return _started(entry.row, entry.plan)

    async def _admit(self, request: StepRequest, call: Call, budget_ms: int | None) -> Entry | StepStart:
        await check_credential(call, self.keys)
        arguments = await (self._to_undo(request) if request.undo else self._to_do(request))
        if isinstance(arguments, StepStart):
            return arguments
        sent = {"arguments": arguments.sent, "shown_arguments": arguments.shown if arguments.hidden else None}
        call = call.model_copy(update={**sent, "hidden": (*call.hidden, *arguments.hidden)})
        # A step waits out a burst limit or an outage within the budget. A compensation has none, so it counts tries.
        patient = not request.undo or activity.info().attempt < _MOST_TRIES_TO_UNDO
        return await self.admission.admit_child(call, budget_ms, patient=patient)

    async def _to_do(self, request: StepRequest) -> Views | StepStart:
        step, slot = _step_of(request), request.slot
        scope = await self.data.scope(request.plan, steps_read_by(step))
        if step.for_each is not None and slot.item is None:
            # An `if` that does not look at the item decides for the whole step, before the list is needed.
            if (
                step.condition
                and not step.condition_reads_item
                and not await asyncio.to_thread(scope.holds, step.condition)
            ):
                return await self._skip(request)
            items = len(await asyncio.to_thread(scope.items, items_template(step)))
            if request.calls_made + items > MAX_CALLS:
                raise InvalidChain(f"A chain may make at most {MAX_CALLS} calls.")
            await self._amend(request.plan.id, lambda outline: {"items": {**outline.items, step.id: items}})
            return StepStart(items=items)

        def prepare() -> Views | None:
            own = _for_item(scope, step, slot.item)
            return own.arguments(step.arguments) if step.condition is None or own.holds(step.condition) else None

        return await asyncio.to_thread(prepare) or await self._skip(request)

    async def _to_undo(self, request: StepRequest) -> Views | StepStart:
        step, plan = _step_of(request), request.plan
        row = await self.admission.outcomes.row(request.slot.call_id(plan.id))
        # Never blindly: undoing what may not have happened is a wrong write too.
        if row.status != Status.SUCCEEDED or step.compensate is None:
            return StepStart()
        if request.bytes_used > 2 * MAX_TOTAL_BYTES:
            raise InvalidChain(f"A chain's calls and compensations may have {2 * MAX_TOTAL_BYTES} bytes of arguments.")
        scope = await self.data.scope(plan, (steps_read_by(step) | steps_read_to_undo(step)) - {step.id})
        scope.steps[step.id] = self.data.views_of(row)
        template = step.compensate.arguments
        return await asyncio.to_thread(lambda: _for_item(scope, step, request.slot.item).arguments(template))

    async def _skip(self, request: StepRequest) -> StepStart:
        call_id = request.slot.call_id(request.plan.id)
        await self._amend(request.plan.id, lambda outline: {"skipped": (*outline.skipped, call_id)})
        return StepStart()

    async def _obstacle(self, request: StepRequest, left_ms: int) -> Stop | None:
        if stop := (await self.check_cancelled(request.plan.id)).stop:
            return stop
        name = _step_of(request).id
        if left_ms <= 0:
            message = f"The chain's budget of {request.plan.budget_ms} ms ran out before the step {name}."
            return await self._halt(request, ErrorInfo(code="budget_exceeded", message=message, next=Next.RETRY))
        if request.calls_made >= MAX_CALLS or request.bytes_used > MAX_TOTAL_BYTES:
            limits = f"{MAX_CALLS} calls with {MAX_TOTAL_BYTES} bytes of arguments"
            return await self._halt(request, InvalidChain(f"At the step {name}, the chain passed its {limits}.").info())
        return None

    @activity.defn(name="check_cancelled")
    async def check_cancelled(self, chain_id: str) -> StepStart:
        by = (await self._outline(chain_id)).cancelled_by
        return StepStart(stop=_stop_of(cancelled(by)) if by else None)

    @activity.defn(name="judge_step")
    async def judge_step(self, request: StepRequest) -> StepStart:
        """Whether a call that may not have succeeded stops the chain."""
        step, outcomes = _step_of(request), self.admission.outcomes
        row = await outcomes.row(request.slot.call_id(request.plan.id))
        if row.is_open and (plan := outcomes.plan_of(row)):
            gone = Status.OUTCOME_UNKNOWN if row.kind == "chain" else Status.FAILED
            row = await outcomes.finish(
                plan, Outcome.failure("workflow_lost", "Its workflow was ended.", Next.ASK_HUMAN, gone)
            )
        if stop := (await self.check_cancelled(request.plan.id)).stop:
            return StepStart(stop=stop)
        error = row.answer().error
        if error is None or step.on_error == "continue":
            return StepStart()
        blamed = ErrorInfo(
            code=error.code,
            message=f"Step {step.id}: {error.message}",
            next=error.next,
            retry_after_ms=error.retry_after_ms,
        )
        return StepStart(stop=await self._halt(request, blamed))

    async def _halt(self, request: StepRequest, error: ErrorInfo) -> Stop:
        """Calls that run are awaited. Those that wait for a person are withdrawn, or undoing could wait for days."""
        await self._amend(request.plan.id, lambda _: {"halted": True})
        await self.cancelling.cancel_below(request.plan.id, _FAILED_CHAIN, only_waiting=True)
        return Stop(error=error)

    async def _outline(self, chain_id: str) -> Outline:
        return Outline.model_validate((await self.admission.outcomes.row(chain_id)).outline)

    async def _amend(self, chain_id: str, changes: Callable[[Outline], dict[str, Any]]) -> None:
        await self.admission.outcomes.change(chain_id, lambda connection, row: chains.amend(connection, row, changes))


def _step_of(request: StepRequest) -> Step:
    assert request.plan.chain is not None
    return request.plan.chain.steps[request.slot.step]


def _for_item(scope: Scope, step: Step, item: int | None) -> Scope:
    return scope if item is None else scope.items(items_template(step))[item]


def _call_for(request: StepRequest) -> Call:
    step, plan = _step_of(request), request.plan
    assert plan.chain is not None
    tool = step.compensate.tool if request.undo and step.compensate else step.tool
    call = plan.call.child(request.slot.call_id(plan.id, undo=request.undo), tool, plan.shaping.masks)
    return call.model_copy(update={"is_step": True, "unmasked": () if request.undo else unmasked_of(plan.chain, step)})


def _started(row: CallRow, plan: Plan | None) -> StepStart:
    return StepStart(admitted=Admitted(invocation_id=row.id, plan=plan), size=len(row.plan or b""))


def _stop_of(ending: Outcome) -> Stop:
    assert ending.error is not None
    return Stop(status=ending.status, error=ending.error)
