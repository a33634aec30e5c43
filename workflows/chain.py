"""A chain: each step as soon as those it needs have ended; on failure, compensation in reverse."""

import asyncio

from temporalio import workflow

from agent_reach import Status
from core.messages.chain import MAX_AT_ONCE, MAX_CALLS, ChainEnd, Slot, StepRequest, StepStart, Stop
from core.messages.plan import PlanSummary
from workflows.approval import Wakeable
from workflows.call import run_child
from workflows.common import bookkeeping

# Of the 51,200 events that Temporal allows, the rest is enough for all the calls and compensations that may follow.
_LONG_HISTORY = 20_000


@workflow.defn(name="chain")
class ChainWorkflow(Wakeable):
    """Neither arguments nor results enter this history: the activities read them from the calls' rows."""

    @workflow.init
    def __init__(self, plan: PlanSummary) -> None:
        super().__init__()
        self._id = plan.id
        self._deadline = plan.deadline
        self._turns = asyncio.Semaphore(MAX_AT_ONCE)
        self._ended_steps: set[int] = set()
        self._ended_calls: list[Slot] = []
        self._calls_made = self._starting = 0
        self._stop: Stop | None = None

    @workflow.run
    async def run(self, plan: PlanSummary) -> Status:
        gate = await self.pass_gate(plan)
        if gate.status != Status.RUNNING:
            return gate.status
        self._deadline = gate.until
        await asyncio.gather(*(self._step(index, needs) for index, needs in enumerate(plan.needs)))
        self._stop = self._stop or (await bookkeeping("check_cancelled", plan.id, StepStart)).stop
        end = ChainEnd(chain_id=plan.id, stop=self._stop, may_undo_more=True)
        await self._undo(plan)
        if (status := await bookkeeping("end_chain", end, Status)) != Status.RUNNING:
            return status
        # A step that was in doubt when its turn came has been heard to succeed since.
        await self._undo(plan)
        return await bookkeeping("end_chain", end.model_copy(update={"may_undo_more": False}), Status)

    async def _undo(self, plan: PlanSummary) -> None:
        for slot in reversed(self._ended_calls) if self._stop else ():
            if slot.step in plan.compensated:
                start = await self._start(slot, undo=True)
                if start.admitted:
                    await run_child(start.admitted)

    async def _step(self, index: int, needs: tuple[int, ...]) -> None:
        await workflow.wait_condition(lambda: self._ended_steps.issuperset(needs))
        items = await self._call(Slot(step=index))
        await asyncio.gather(*(self._call(Slot(step=index, item=item)) for item in range(items)))
        self._ended_steps.add(index)

    async def _call(self, slot: Slot) -> int:
        """Run one call, or learn how many items a `for_each` has."""
        async with self._turns:
            # Those that are starting may yet be skipped, so only their answers tell whether there is room for this one.
            if not self._count_is_sure() and workflow.patched("exact-call-limit"):
                while not self._count_is_sure():
                    await workflow.wait_condition(self._count_is_sure)
            if self._stop:
                return 0
            start = await self._start(slot)
            stop = start.stop
            if start.admitted:
                status = await run_child(start.admitted)
                self._ended_calls.append(slot)
                if status != Status.SUCCEEDED:
                    stop = (await bookkeeping("judge_step", self._request(slot), StepStart)).stop
            self._stop = self._stop or stop
            return start.items or 0

    def _count_is_sure(self) -> bool:
        return not self._starting or self._calls_made + self._starting < MAX_CALLS

    async def _start(self, slot: Slot, *, undo: bool = False) -> StepStart:
        self._starting += 1
        start = await bookkeeping("start_step", self._request(slot, undo=undo), StepStart)
        self._starting -= 1
        self._calls_made += start.admitted is not None
        return start

    def _request(self, slot: Slot, *, undo: bool = False) -> StepRequest:
        return StepRequest(
            chain_id=self._id,
            deadline=self._deadline,
            slot=slot,
            undo=undo,
            calls_made=self._calls_made,
            may_wait=workflow.info().get_current_history_length() < _LONG_HISTORY,
        )
