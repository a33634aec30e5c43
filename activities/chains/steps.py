"""Starting and judging the steps of a chain. Each of these activities may run more than once."""

import asyncio
from dataclasses import dataclass
from functools import partial
from typing import Any

from temporalio import activity

from activities.chains.children import ENDED, Children
from activities.chains.data import ChainData
from agent_reach import ErrorInfo, Status
from core.base.errors import InvalidChain
from core.calls.admission import Admission
from core.calls.plans import chain_of
from core.calls.states import CallStates
from core.catalog.chains import Chain, Step
from core.chains.counting import check_total, sure_calls
from core.chains.graph import items_template, steps_read_by, steps_read_to_undo, unmasked_of
from core.chains.outline import Outline
from core.chains.scope import Scope, Views
from core.messages.call import Call
from core.messages.chain import MAX_CALLS, StepRequest, StepStart
from core.messages.outcome import account_in
from core.messages.plan import Plan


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
    admission: Admission
    states: CallStates
    children: Children
    data: ChainData

    @activity.defn(name="start_step")
    async def start_step(self, request: StepRequest) -> StepStart:
        if (work := await self._work(request)) is None:
            return StepStart(stop=ENDED)
        name = f"the step {work.step.id}"
        return await self.children.start(work.plan, request, work.call(), name, partial(self._prepare, work))

    async def _work(self, request: StepRequest) -> _Work | None:
        plan = await self.children.open_plan(request.chain_id)
        return _Work(request, plan, chain_of(plan)) if plan else None

    async def _prepare(self, work: _Work, call: Call) -> Call | StepStart:
        request = work.request
        arguments = await (self._to_undo(work) if request.undo else self._to_do(work))
        if isinstance(arguments, StepStart):
            return arguments
        if not request.undo and request.calls_made >= MAX_CALLS:
            passed = InvalidChain(f"At the step {work.step.id}, the chain passed its {MAX_CALLS} calls.")
            return StepStart(stop=await self.children.halt(work.plan.id, passed.info()))
        sent = {"arguments": arguments.sent, "shown_arguments": arguments.shown if arguments.hidden else None}
        return call.model_copy(update={**sent, "hidden": tuple(dict.fromkeys((*call.hidden, *arguments.hidden)))})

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

        await self.children.amend(work.plan.id, count)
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
        await self.children.amend(work.plan.id, lambda outline: {"skipped": (*outline.skipped, call_id)})
        return StepStart()

    @activity.defn(name="judge_step")
    async def judge_step(self, request: StepRequest) -> StepStart:
        """Whether a call that may not have succeeded stops the chain."""
        if (work := await self._work(request)) is None:
            return StepStart(stop=ENDED)
        step, row = work.step, await self.children.ended(await self.states.row(request.slot.call_id(request.chain_id)))
        if stop := (await self.children.check_cancelled(request.chain_id)).stop:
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
        return StepStart(stop=await self.children.halt(request.chain_id, blamed))


def _for_item(scope: Scope, step: Step, item: int | None) -> Scope:
    return scope if item is None else scope.items(items_template(step))[item]
