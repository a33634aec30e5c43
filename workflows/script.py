"""A script: turns of its code, and between them the calls that it asks for; on failure, compensation in reverse."""

import asyncio
import contextlib
from collections import deque

from temporalio import workflow

from agent_reach import Status
from core.messages.chain import MAX_AT_ONCE, StepStart
from core.messages.script import Errand, ScriptState, TurnReply, TurnRequest
from workflows.call import run_child
from workflows.common import bookkeeping
from workflows.parent import Parent

# Past this many events it goes on in a new history, so that a worker which takes it over has little to replay.
_HISTORY = 1000


@workflow.defn(name="script")
class ScriptWorkflow(Parent):
    @workflow.init
    def __init__(self, state: ScriptState) -> None:
        super().__init__(state, start="start_script_call", end="end_script")
        self._turns, self._finished = state.turns, state.finished
        self._queue: deque[Errand] = deque()
        self._sleeps: list[Errand] = []
        self._add(state.errands)
        self._running: list[asyncio.Task[None]] = []
        self._ended, self._to_undo = list(state.ended), list(state.to_undo)
        self._stirred = False

    @workflow.run
    async def run(self, state: ScriptState) -> Status:
        if not self._turns:
            gate = await self.pass_gate(state)
            if gate.status != Status.RUNNING:
                return gate.status
            self._deadline = gate.until
            await self._turn()
        while self._running or (not self._stop and (self._queue or self._waits())):
            self._stirred = False
            is_long = workflow.info().get_current_history_length() > _HISTORY
            if is_long and not (self._running or self.woken):
                workflow.continue_as_new(self._carried(state))
            while self._queue and len(self._running) < MAX_AT_ONCE and not (self._stop or is_long):
                self._running.append(asyncio.create_task(self._call(self._queue.popleft())))
            await self._go_on()
        return await self._end(self._to_undo)

    def _waits(self) -> bool:
        """Whether the code has anything to hear."""
        return bool(self._ended or self._sleeps) and not (self._finished or self._stop)

    async def _go_on(self) -> None:
        now = workflow.time()
        while self._sleeps and (self._sleeps[0].until or 0) <= now:
            self._ended.append(self._sleeps.pop(0).slot)
        if self.woken:
            self.woken = False
            stop = (await bookkeeping("check_cancelled", self._id, StepStart)).stop
            self._stop = self._stop or stop
        elif self._ended and self._waits():
            await self._turn()
        else:
            sleep_s = max((self._sleeps[0].until or 0) - now, 0.01) if self._sleeps and self._waits() else None
            with contextlib.suppress(TimeoutError):
                await workflow.wait_condition(lambda: self._stirred or self.woken, timeout=sleep_s)

    async def _turn(self) -> None:
        request = TurnRequest(script_id=self._id, number=self._turns, deadline=self._deadline, ended=tuple(self._ended))
        reply = await bookkeeping("take_turn", request, TurnReply)
        told = set(reply.told)
        self._turns += 1
        self._ended = [slot for slot in self._ended if slot not in told]
        self._finished, self._stop = reply.finished, self._stop or reply.stop
        self._add(reply.errands)

    def _add(self, errands: tuple[Errand, ...]) -> None:
        for errand in errands:
            (self._queue if errand.until is None else self._sleeps).append(errand)
        self._sleeps.sort(key=lambda errand: errand.until or 0)

    async def _call(self, errand: Errand) -> None:
        start = await self._start(errand.slot)
        self._stop = self._stop or start.stop
        if start.admitted:
            await run_child(start.admitted)
            if errand.has_undo:
                self._to_undo.append(errand.slot)
        self._ended.append(errand.slot)
        self._running = [task for task in self._running if task is not asyncio.current_task()]
        self._stirred = True

    def _carried(self, state: ScriptState) -> ScriptState:
        carried = {
            "deadline": self._deadline,
            "turns": self._turns,
            "finished": self._finished,
            "errands": (*self._queue, *self._sleeps),
            "ended": tuple(self._ended),
            "to_undo": tuple(self._to_undo),
        }
        return state.model_copy(update=carried)
