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
from core.auth.identity import Subject
from core.auth.keys import Keys
from core.base.errors import InvalidArguments, InvalidChain, ReachError, Unauthenticated
from core.calls import lifecycle
from core.calls.admission import Admission, Entry
from core.calls.cancelling import Cancelling, cancelled
from core.calls.checks import check_credential
from core.calls.plans import chain_of
from core.calls.states import CallStates
from core.catalog.chains import Chain, Step
from core.chains.counting import check_total, sure_calls
from core.chains.graph import items_template, steps_read_by, steps_read_to_undo, unmasked_of
from core.chains.outline import Outline
from core.chains.scope import Scope, Views
from core.messages.activities import Admitted
from core.messages.call import Call
from core.messages.chain import MAX_CALLS, StepRequest, StepStart, Stop
from core.messages.outcome import Outcome, account_in
from core.messages.plan import Plan
from core.store import calls, chains
from core.store.calls import CallRow
from core.store.database import Store

# A call waits out a burst limit or an outage, asking about once a second. A step also stops at its chain's budget.
_MOST_TRIES, _MOST_TRIES_TO_UNDO = 3600, 600
_FAILED_CHAIN = "its chain, which failed"
_ENDED = Stop(error=ErrorInfo(code="workflow_lost", message="The chain has ended.", next=Next.ASK_HUMAN))


@dataclass(frozen=True)
class _Work:
    """A request, with what the chain's plan says of it."""

    request: StepRequest
    plan: Plan
    chain: Chain

    @property
    def step(self) -> Step:
        return self.chain.steps[self.request.slot.step]

    def call(self) -> Call:
        step, undo = self.step, self.request.undo
        tool = step.compensate.tool if undo and step.compensate else step.tool
        call = self.plan.call.child(self.request.slot.call_id(self.plan.id, undo=undo), tool, self.plan.shaping.masks)
        return call.model_copy(update={"is_step": True, "unmasked": () if undo else unmasked_of(self.chain, step)})


@dataclass(frozen=True)
class ChainSteps:
    store: Store
    admission: Admission
    states: CallStates
    cancelling: Cancelling
    data: ChainData
    keys: Keys

    @activity.defn(name="start_step")
    async def start_step(self, request: StepRequest) -> StepStart:
        if (work := await self._work(request)) is None:
            return StepStart(stop=_ENDED)
        plan, call = work.plan, work.call()

        def look(connection: Connection) -> tuple[CallRow | None, float]:
            return calls.find(connection, call.invocation_id), chains.paused_s(connection, plan.id)

        earlier, paused_s = await self.store.read(look)
        # What was admitted before a crash must be run or undone, whatever has happened since.
        if earlier:
            return _started(earlier, self.states.plan_to_run(earlier))
        left_ms = round((request.deadline + paused_s - time.time()) * 1000)
        if not request.undo and (stop := await self._obstacle(work, left_ms)):
            return StepStart(stop=stop)
        try:
            entry = await self._admit(work, call, None if request.undo else left_ms)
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

    async def _work(self, request: StepRequest) -> _Work | None:
        """None if the chain's row was ended behind its workflow's back. It must then send nothing more."""
        plan = await self.states.plan(request.chain_id)
        if plan is None or await self.states.status(plan.id) != Status.RUNNING:
            return None
        return _Work(request, plan, chain_of(plan))

    async def _admit(self, work: _Work, call: Call, budget_ms: int | None) -> Entry | StepStart:
        request, caller = work.request, await check_credential(call, self.keys)
        arguments = await (self._to_undo(work) if request.undo else self._to_do(work))
        if isinstance(arguments, StepStart):
            return arguments
        if not request.undo and request.calls_made >= MAX_CALLS:
            passed = InvalidChain(f"At the step {work.step.id}, the chain passed its {MAX_CALLS} calls.")
            return StepStart(stop=await self._halt(work.plan.id, passed.info()))
        sent = {"arguments": arguments.sent, "shown_arguments": arguments.shown if arguments.hidden else None}
        hidden = tuple(dict.fromkeys((*call.hidden, *arguments.hidden)))
        call = call.model_copy(update={**sent, "hidden": hidden, "subject": Subject(caller=caller)})
        patient = request.may_wait and activity.info().attempt < (_MOST_TRIES_TO_UNDO if request.undo else _MOST_TRIES)
        return await self.admission.admit_child(call, budget_ms, patient=patient)

    def _file_arguments(self, name: str) -> frozenset[str]:
        tool = self.admission.live.current.tools.get(name)
        return tool.file_arguments if tool else frozenset()

    async def _to_do(self, work: _Work) -> Views | StepStart:
        step, slot = work.step, work.request.slot
        scope = await self.data.scope(work.plan, steps_read_by(step))
        if step.for_each is not None and slot.item is None:
            # An `if` that does not look at the item decides for the whole step, before the list is needed.
            if (
                step.condition
                and not step.condition_reads_item
                and not await asyncio.to_thread(scope.holds, step.condition)
            ):
                return await self._skip(work)
            return await self._count_items(work, len(await asyncio.to_thread(scope.items, items_template(step))))

        def prepare() -> Views | None:
            own = _for_item(scope, step, slot.item)
            wanted = step.condition is None or own.holds(step.condition)
            return own.arguments(step.arguments, self._file_arguments(step.tool)) if wanted else None

        return await asyncio.to_thread(prepare) or await self._skip(work)

    async def _count_items(self, work: _Work, items: int) -> StepStart:
        """A list that is sure to take the chain past its limit is refused before any of its items is sent."""
        if work.request.calls_made + items > MAX_CALLS:
            raise InvalidChain(f"A chain may make at most {MAX_CALLS} calls.")
        sure = await asyncio.to_thread(sure_calls, work.chain, work.plan.call.arguments)

        # Under the row's lock, since several lists may arrive at once.
        def count(outline: Outline) -> dict[str, Any]:
            found = {**outline.items, work.step.id: items}
            check_total(work.chain, sure, found)
            return {"items": found}

        await self._amend(work.plan.id, count)
        return StepStart(items=items)

    async def _to_undo(self, work: _Work) -> Views | StepStart:
        step, plan, slot = work.step, work.plan, work.request.slot
        row = await self.states.row(slot.call_id(plan.id))
        # Never blindly: undoing what may not have happened is a wrong write too.
        if row.status != Status.SUCCEEDED or step.compensate is None:
            return StepStart()
        scope = await self.data.scope(plan, (steps_read_by(step) | steps_read_to_undo(step)) - {step.id})
        scope.steps[step.id] = self.data.views_of(row)
        template, places = step.compensate.arguments, self._file_arguments(step.compensate.tool)
        return await asyncio.to_thread(lambda: _for_item(scope, step, slot.item).arguments(template, places))

    async def _skip(self, work: _Work) -> StepStart:
        call_id = work.request.slot.call_id(work.plan.id)
        await self._amend(work.plan.id, lambda outline: {"skipped": (*outline.skipped, call_id)})
        return StepStart()

    async def _obstacle(self, work: _Work, left_ms: int) -> Stop | None:
        if stop := (await self.check_cancelled(work.plan.id)).stop:
            return stop
        if left_ms <= 0:
            message = f"The chain's budget of {work.plan.budget_ms} ms ran out before the step {work.step.id}."
            return await self._halt(work.plan.id, ErrorInfo(code="budget_exceeded", message=message, next=Next.RETRY))
        return None

    @activity.defn(name="check_cancelled")
    async def check_cancelled(self, chain_id: str) -> StepStart:
        by = (await self._outline(chain_id)).cancelled_by
        return StepStart(stop=_stop_of(cancelled(by)) if by else None)

    @activity.defn(name="judge_step")
    async def judge_step(self, request: StepRequest) -> StepStart:
        """Whether a call that may not have succeeded stops the chain."""
        if (work := await self._work(request)) is None:
            return StepStart(stop=_ENDED)
        step, row = work.step, await self.states.row(request.slot.call_id(request.chain_id))
        if plan := self.states.plan_to_run(row):
            row = await self.cancelling.abandon(plan, row)
        if stop := (await self.check_cancelled(request.chain_id)).stop:
            return StepStart(stop=stop)
        error = row.answer().error
        if error is None or step.on_error == "continue":
            return StepStart()
        blamed = ErrorInfo(
            code=error.code,
            message=f"Step {step.id}: {error.message}",
            next=error.next,
            retry_after_ms=error.retry_after_ms,
            **account_in(error),
        )
        return StepStart(stop=await self._halt(request.chain_id, blamed))

    async def _halt(self, chain_id: str, error: ErrorInfo) -> Stop:
        """Calls that run are awaited. Those that wait for a person are withdrawn, or undoing could wait for days."""
        await self._amend(chain_id, lambda _: {"halted": True})
        await self.cancelling.cancel_below(chain_id, _FAILED_CHAIN, only_waiting=True)
        return Stop(error=error)

    async def _outline(self, chain_id: str) -> Outline:
        return Outline.model_validate((await self.states.row(chain_id)).outline)

    async def _amend(self, chain_id: str, changes: Callable[[Outline], dict[str, Any]]) -> None:
        await self.states.change(chain_id, lambda connection, row: lifecycle.amend(connection, row, changes))


def _for_item(scope: Scope, step: Step, item: int | None) -> Scope:
    return scope if item is None else scope.items(items_template(step))[item]


def _started(row: CallRow, plan: Plan | None) -> StepStart:
    return StepStart(admitted=Admitted.of(row.id, plan))


def _stop_of(outcome: Outcome) -> Stop:
    assert outcome.error is not None
    return Stop(status=outcome.status, error=outcome.error)
