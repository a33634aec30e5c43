"""What the workflows of chains and scripts share: starting a call, and ending, after undoing if need be."""

from collections.abc import Sequence

from temporalio import workflow

from agent_reach import Status
from core.messages.chain import ChainEnd, Slot, StepRequest, StepStart, Stop
from core.messages.plan import PlanSummary
from workflows.approval import Wakeable
from workflows.call import run_child
from workflows.common import bookkeeping

# Of the 51,200 events that Temporal allows, the rest is enough for all the calls and compensations that may follow.
_LONG_HISTORY = 20_000


class Parent(Wakeable):
    """Neither arguments nor results enter its history: the activities read them from the store."""

    def __init__(self, plan: PlanSummary, *, start: str, end: str) -> None:
        super().__init__()
        self._id = plan.id
        self._deadline = plan.deadline
        self._start_activity, self._end_activity = start, end
        self._calls_made = self._starting = 0
        self._stop: Stop | None = None

    async def _end(self, to_undo: Sequence[Slot]) -> Status:
        """`to_undo` has the calls with a compensation, in the order in which they ended."""
        self._stop = self._stop or (await bookkeeping("check_cancelled", self._id, StepStart)).stop
        undoes = self._stop is not None and self._stop.undo
        end = ChainEnd(chain_id=self._id, stop=self._stop, may_undo_more=undoes)
        await self._undo(to_undo if undoes else ())
        if (status := await bookkeeping(self._end_activity, end, Status)) != Status.RUNNING:
            return status
        # A step that was in doubt when its turn came has been heard to succeed since.
        await self._undo(to_undo)
        return await bookkeeping(self._end_activity, end.model_copy(update={"may_undo_more": False}), Status)

    async def _undo(self, slots: Sequence[Slot]) -> None:
        for slot in reversed(slots):
            start = await self._start(slot, undo=True)
            if start.admitted:
                await run_child(start.admitted)

    async def _start(self, slot: Slot, *, undo: bool = False) -> StepStart:
        self._starting += 1
        start = await bookkeeping(self._start_activity, self._request(slot, undo=undo), StepStart)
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
