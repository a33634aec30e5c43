"""A chain: each step as soon as those it needs have ended; on failure, compensation in reverse."""

import asyncio

from temporalio import workflow

from agent_reach import Status
from core.messages.chain import MAX_AT_ONCE, MAX_CALLS, Slot, StepStart
from core.messages.plan import PlanSummary
from workflows.call import run_child
from workflows.common import bookkeeping
from workflows.parent import Parent


@workflow.defn(name="chain")
class ChainWorkflow(Parent):
    @workflow.init
    def __init__(self, plan: PlanSummary) -> None:
        super().__init__(plan, start="start_step", end="end_chain")
        self._turns = asyncio.Semaphore(MAX_AT_ONCE)
        self._ended_steps: set[int] = set()
        self._ended_calls: list[Slot] = []

    @workflow.run
    async def run(self, plan: PlanSummary) -> Status:
        gate = await self.pass_gate(plan)
        if gate.status != Status.RUNNING:
            return gate.status
        self._deadline = gate.until
        await asyncio.gather(*(self._step(index, needs) for index, needs in enumerate(plan.needs)))
        return await self._end([slot for slot in self._ended_calls if slot.step in plan.compensated])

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
