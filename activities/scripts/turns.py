"""Running a script's code for one turn. This activity may run more than once, and beside an earlier run of itself.

A turn counts only once it is in the journal, where the first to arrive stays. Its calls are started from there.
"""

import asyncio
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pydantic_monty import MontyCrashedError
from sqlalchemy import Connection
from temporalio import activity

from activities.chains.children import ENDED, Children
from activities.results.uncut import overflow_for, uncut
from activities.scripts.calls import ScriptCalls
from activities.scripts.interpreters import Interpreters
from agent_reach import ErrorInfo, Next, Result
from core.base.background import Background
from core.base.vault import Vault
from core.calls import lifecycle
from core.chains.outline import Outline, StepOutline
from core.messages.chain import Slot, Stop
from core.messages.plan import Plan
from core.messages.script import SLEEP, Errand, TurnReply, TurnRequest
from core.scripts.interpreter import Advance, Heard, Interpreter
from core.scripts.journal import Ask, Doubts, End, Journal, Told, Turn
from core.store import calls, chains, journal
from core.store.database import Store

# The error may quote data, so it stays in the journal and out of workflow history.
IN_JOURNAL = ErrorInfo(code="see_journal", message="The script failed.")
DIVERGED = "script_diverged"
_CRASHED = ErrorInfo(code="script_crashed", message="The script's interpreter crashed, twice.", next=Next.GIVE_UP)


@dataclass(frozen=True)
class ScriptTurns:
    store: Store
    vault: Vault
    children: Children
    calls: ScriptCalls
    interpreters: Interpreters
    background: Background
    _under_way: dict[tuple[str, int], asyncio.Task[TurnReply]] = field(default_factory=dict)

    @activity.defn(name="take_turn")
    async def take_turn(self, request: TurnRequest) -> TurnReply:
        """A long replay or wait for room may outlast the activity's timeout. The next try then joins it."""
        key = (request.script_id, request.number)
        if key not in self._under_way:
            self._under_way[key] = task = self.background.spawn(self._take(request))
            task.add_done_callback(lambda _: self._under_way.pop(key))
        return await asyncio.shield(self._under_way[key])

    async def _take(self, request: TurnRequest) -> TurnReply:
        if (plan := await self.children.states.plan(request.script_id)) is None:
            return TurnReply(stop=ENDED)
        book = Journal(self.vault, plan.id)
        async with self.interpreters.room(plan.call.subject):
            turn, row = await self.store.read(
                lambda connection: (book.read(connection, Turn, request.number), calls.find(connection, plan.id))
            )
            if stop := self.children.stop_in(row):
                return TurnReply(stop=stop)
            if turn is None and request.number == 0 and time.time() > request.deadline:
                message = f"The script's budget of {plan.budget_ms} ms ran out before there was room to run it."
                return TurnReply(stop=Stop(error=ErrorInfo(code="budget_exceeded", message=message, next=Next.RETRY)))
            if (turn := turn or await self._new_turn(plan, book, request)) is None:
                return TurnReply(stop=ENDED)
        if turn.end and turn.end.error:
            await self.children.halt(plan.id, IN_JOURNAL)
            return TurnReply(stop=Stop(error=IN_JOURNAL, undo=turn.end.error.code != DIVERGED))
        return TurnReply(told=tuple(it.slot for it in turn.told), errands=turn.errands, finished=bool(turn.end))

    async def _new_turn(self, plan: Plan, book: Journal, request: TurnRequest) -> Turn | None:
        told, heard = await self._news(plan, request.ended)
        interpreter, kept = None, False
        try:
            # Once more after a crash, which may have been none of the code's doing.
            for _ in range(2):
                interpreter, now = self.interpreters.take(plan), time.time()
                try:
                    advance = await self._catch_up(interpreter, book, request.number)
                    advance = advance or await self.interpreters.run(partial(interpreter.advance, heard, now))
                    break
                except MontyCrashedError:
                    self.interpreters.drop(interpreter)
            else:
                advance = Advance(end=End(error=_CRASHED))
            if error := await self._oversleeps(plan, request, advance.asks):
                advance = Advance(printed=advance.printed, end=End(error=error))
            saw_part = any(result and result.truncated for _, result in heard)
            turn = await self.interpreters.run(partial(_turn_of, advance, now, told, saw_part))
            stored = await self._record(plan, book, request.number, turn, advance.asks)
            if interpreter and (kept := stored is turn and not turn.end):
                await self.interpreters.keep(interpreter)
            return stored
        finally:
            if interpreter and not kept:
                self.interpreters.drop(interpreter)

    async def _catch_up(self, interpreter: Interpreter, book: Journal, number: int) -> Advance | None:
        """Replay the turns that it has not had. It gives only an end, if the code does not arrive where it was."""
        while interpreter.turns < number:
            turn, heard = await self.store.read(partial(_past_turn, book, interpreter.turns))
            if turn is None:
                return _diverged("The journal has lost a turn")
            advance = await self.interpreters.run(partial(interpreter.advance, heard, turn.now))
            if advance.end and advance.end.error and advance.end.error.code == "script_limit":
                return Advance(end=advance.end)
            digests = await self.interpreters.run(partial(_digests, advance.asks))
            if advance.end or digests != turn.digests:
                lines = [ask.line for ask, it in zip(advance.asks, digests, strict=True) if it not in turn.digests]
                what = f"line {lines[0]} asked for another call" if lines else "the code asked for fewer calls"
                return _diverged(f"When the script was replayed, {what} than its journal holds")
        return None

    async def _news(self, plan: Plan, ended: tuple[Slot, ...]) -> tuple[tuple[Told, ...], list[Heard]]:
        def look(connection: Connection) -> list[tuple[calls.CallRow | None, Result | None]]:
            rows = [None if slot.step == SLEEP else calls.find(connection, slot.call_id(plan.id)) for slot in ended]
            return [(row, _seen(connection, row) if row else None) for row in rows]

        found = await self.store.read(look) if ended else []
        if lost := [row for row, _ in found if row and row.is_open]:
            for row in lost:
                await self.children.ended(row)
            found = await self.store.read(look)
        told = (
            Told(slot=slot, unsent=row is None, result=result if row and _may_change(row) else None)
            for slot, (row, result) in zip(ended, found, strict=True)
        )
        return tuple(told), [Heard(slot, result) for slot, (_, result) in zip(ended, found, strict=True)]

    async def _oversleeps(self, plan: Plan, request: TurnRequest, asks: list[Ask]) -> ErrorInfo | None:
        if (longest := max((ask for ask in asks if ask.slot.step == SLEEP), key=_sleep_s, default=None)) is None:
            return None
        paused_s = await self.store.read(lambda connection: chains.paused_s(connection, plan.id))
        if time.time() + _sleep_s(longest) < request.deadline + paused_s:
            return None
        message = f"Line {longest.line}: The script's budget of {plan.budget_ms} ms would run out during this sleep."
        return ErrorInfo(code="budget_exceeded", message=message, next=Next.FIX_ARGUMENTS, line=longest.line)

    async def _record(self, plan: Plan, book: Journal, number: int, turn: Turn, asks: list[Ask]) -> Turn | None:
        """Gives the turn that the journal then holds, or None if the script has ended."""
        asks = [ask for ask in asks if ask.tool]
        doubted = [it.slot for it in turn.told if it.result and it.result.needs_human_confirmation]
        doubts = await self.calls.digests_of(plan, doubted)
        entries = await self.interpreters.run(
            lambda: [book.entry(turn, number), *(book.entry(ask, ask.slot) for ask in asks)]
        )

        def record(connection: Connection) -> Turn | None:
            if not (row := calls.lock(connection, plan.id)).is_open:
                return None
            if first := book.read(connection, Turn, number):
                return first
            journal.add(connection, entries)
            if doubts:
                known = book.read(connection, Doubts) or Doubts()
                journal.put(connection, book.entry(Doubts(digests=known.digests | doubts)))
            if asks:
                lifecycle.amend(connection, row, partial(_with_calls, asks, turn.told))
            return turn

        return await self.store.write(record)


def _seen(connection: Connection, row: calls.CallRow) -> Result:
    """All that its caller could read, in pages if need be. No model reads this, so nothing is cut for size."""
    return uncut(row.answer(), overflow_for(connection, row))


def _may_change(row: calls.CallRow) -> bool:
    """A chain or script may succeed with a write in doubt below it."""
    return bool(row.error_code or row.resolved_by or (row.result and row.result.needs_human_confirmation))


def _past_turn(book: Journal, number: int, connection: Connection) -> tuple[Turn | None, list[Heard]]:
    turn, heard = book.read(connection, Turn, number), []
    for told in turn.told if turn else ():
        row = None if told.unsent or told.result else calls.find(connection, told.slot.call_id(book.script_id))
        heard.append(Heard(told.slot, _seen(connection, row) if row else told.result))
    return turn, heard


def _diverged(cause: str) -> Advance:
    message = f"{cause}. Nothing more was sent, and nothing was undone."
    return Advance(end=End(error=ErrorInfo(code=DIVERGED, message=message, next=Next.ASK_HUMAN)))


def _sleep_s(ask: Ask) -> float:
    return ask.sleep_s or 0


def _digests(asks: list[Ask]) -> tuple[str, ...]:
    return tuple(ask.digest for ask in asks)


def _turn_of(advance: Advance, now: float, told: tuple[Told, ...], saw_part: bool) -> Turn:
    errands = (
        Errand(slot=ask.slot, has_undo=bool(ask.undo), until=None if ask.tool else now + _sleep_s(ask))
        for ask in advance.asks
    )
    return Turn(
        now=now,
        told=told,
        errands=tuple(errands),
        digests=_digests(advance.asks),
        printed=advance.printed,
        saw_part=saw_part,
        end=advance.end,
    )


def _with_calls(asks: list[Ask], told: tuple[Told, ...], outline: Outline) -> dict[str, Any]:
    """Each place in the code is a step, whose items are its calls. It follows those that led to its first."""
    steps, items = list(outline.steps), dict(outline.items)
    needs = tuple(dict.fromkeys(steps[it.slot.step].id for it in told if it.slot.step != SLEEP))
    for ask in asks:
        if ask.slot.step == len(steps):
            beside = sum(step.line == ask.line for step in steps)
            name = f"line {ask.line}" + (f" ({beside + 1})" if beside else "")
            undo = ask.undo.tool if ask.undo else None
            steps.append(StepOutline(id=name, tool=ask.tool, needs=needs, compensate=undo, line=ask.line))
        items[steps[ask.slot.step].id] = (ask.slot.item or 0) + 1
    return {"steps": tuple(steps), "items": items}
