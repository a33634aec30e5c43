"""A chain: each step as soon as those it needs have ended; on failure, compensation in reverse."""

import asyncio

from temporalio import workflow

from agent_reach import Status
from core.catalog.chains import MAX_AT_ONCE
from core.messages.chain import ChainEnd, Slot, StepRequest, StepStart, Stop
from core.messages.plan import Plan
from workflows.approval import Wakeable
from workflows.call import run_child
from workflows.common import bookkeeping


@workflow.defn(name="chain")
class ChainWorkflow(Wakeable):
    """Steps' data never enters this history: the activities read it from the steps' rows."""

    @workflow.init
    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self._plan = plan
        self._deadline = plan.deadline
        self._turns = asyncio.Semaphore(MAX_AT_ONCE)
        self._ended_steps: set[int] = set()
        self._ended_calls: list[Slot] = []
        self._calls_made = self._bytes_used = 0
        self._stop: Stop | None = None

    @workflow.run
    async def run(self, plan: Plan) -> Status:
        gate = await self.pass_gate(plan)
        if gate.status != Status.RUNNING:
            return gate.status
        self._deadline = gate.until
        await asyncio.gather(*(self._step(index, needs) for index, needs in enumerate(plan.needs)))
        self._stop = self._stop or (await bookkeeping("check_cancelled", plan.id, StepStart)).stop
        if self._stop and plan.chain:
            for slot in reversed(self._ended_calls):
                if plan.chain.steps[slot.step].compensate:
                    start = await self._start(slot, undo=True)
                    if start.admitted:
                        await run_child(start.admitted)
        return await bookkeeping("end_chain", ChainEnd(plan=plan, stop=self._stop), Status)

    async def _step(self, index: int, needs: tuple[int, ...]) -> None:
        await workflow.wait_condition(lambda: self._ended_steps.issuperset(needs))
        items = await self._call(Slot(step=index))
        await asyncio.gather(*(self._call(Slot(step=index, item=item)) for item in range(items)))
        self._ended_steps.add(index)

    async def _call(self, slot: Slot) -> int:
        """Run one call, or learn how many items a `for_each` has."""
        async with self._turns:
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

    async def _start(self, slot: Slot, *, undo: bool = False) -> StepStart:
        start = await bookkeeping("start_step", self._request(slot, undo=undo), StepStart)
        self._calls_made += start.admitted is not None
        self._bytes_used += start.size
        return start

    def _request(self, slot: Slot, *, undo: bool = False) -> StepRequest:
        used = {"calls_made": self._calls_made, "bytes_used": self._bytes_used}
        return StepRequest(plan=self._plan, deadline=self._deadline, slot=slot, undo=undo, **used)
