"""Starting the calls that a script's journal holds. This activity may run more than once."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from temporalio import activity

from activities.chains.children import ENDED, Children
from activities.chains.data import ChainData
from agent_reach import ErrorInfo, Next, Status
from core.base.errors import Forbidden, InvalidArguments, ReachError
from core.base.vault import Vault
from core.calls.admission import Admission
from core.calls.planning import draft_row
from core.calls.repairing import repair_call
from core.catalog.chain_links import tools_reached
from core.catalog.scripts import INLINE_SCRIPT
from core.chains.scope import Scope, Views
from core.messages.call import Call
from core.messages.chain import Slot, StepRequest, StepStart
from core.messages.plan import Plan
from core.scripts.journal import Ask, Doubts, Journal, Unsent, write_digest
from core.store import calls, journal
from core.store.database import Store


class _UndoScope(Scope):
    """An undo takes values from `data`, which is that of the call that it undoes."""

    def _roots(self, view: str) -> dict[str, Any]:
        return {"data": getattr(self.item, view)}


@dataclass(frozen=True)
class ScriptCalls:
    store: Store
    vault: Vault
    admission: Admission
    children: Children
    data: ChainData

    @activity.defn(name="start_script_call")
    async def start_script_call(self, request: StepRequest) -> StepStart:
        if (plan := await self.children.open_plan(request.chain_id)) is None:
            return StepStart(stop=ENDED)
        book = Journal(self.vault, plan.id)
        ask, doubts = await self.store.read(
            lambda connection: (book.read(connection, Ask, request.slot), book.read(connection, Doubts))
        )
        if ask is None:
            return StepStart(stop=ENDED)
        prepare = partial(self._to_undo, plan, ask) if request.undo else partial(self._to_do, plan, ask, doubts)
        call = self._call(plan, ask, undo=request.undo)
        return await self.children.start(plan, request, call, f"the call on line {ask.line}", prepare)

    def _call(self, plan: Plan, ask: Ask, *, undo: bool = False) -> Call:
        name = ask.undo.tool if undo and ask.undo else ask.tool
        if plan.call.tool == INLINE_SCRIPT:
            name = self.admission.tool_named(self.admission.live.current, plan.call.subject.caller, name)
        call = plan.call.child(ask.slot.call_id(plan.id, undo=undo), name, plan.shaping.masks)
        # As a step, it notes what was masked in its result, which its undo must not send on.
        own = {"arguments": {} if undo else ask.arguments, "shown_arguments": None, "is_step": bool(ask.undo)}
        return call.model_copy(update=own)

    async def _to_do(self, plan: Plan, ask: Ask, doubts: Doubts | None, call: Call) -> Call | StepStart:
        assert plan.chain
        for name in (call.tool, *([ask.undo.tool] if ask.undo else [])):
            if plan.call.tool != INLINE_SCRIPT and name not in plan.chain.tools:
                raise Forbidden(f"The script {plan.call.tool} does not list {name} under `tools`.")
        if doubts and doubts.digests & await self._digests(call):
            message = (
                f"Line {ask.line}: The script asked again for a call of {call.tool} whose outcome it was told is "
                "unknown. That was not sent, and the script was stopped."
            )
            error = ErrorInfo(code="repeated_write", message=message, next=Next.ASK_HUMAN, line=ask.line)
            return StepStart(stop=await self.children.halt(plan.id, error))
        catalog = self.admission.live.current
        reached = filter(None, map(catalog.tools.get, tools_reached(catalog.chains, [call.tool])))
        # Nothing is awaited from here to its admission, which must find the same catalog.
        if plan.chain.dry_run and not all(tool.read_only for tool in reached):
            return await self._rehearse(plan, ask, call)
        return call

    async def _rehearse(self, plan: Plan, ask: Ask, call: Call) -> StepStart:
        """A write of a dry run is checked, and no more. A refusal is its result, as it would be."""
        catalog = self.admission.live.current
        row = draft_row(catalog, call)
        try:
            planned = self.admission.planner.plan(catalog, (await repair_call(catalog, call))[0], row, None)
            await self.admission.as_user.bind(catalog, planned, {})
        except ReachError as refusal:
            return self.children.started(await self.admission.refuse_child(call, refusal))
        unsent = Unsent(
            line=ask.line,
            tool=call.tool,
            arguments=row.arguments,
            needs_approval=bool(planned.approval),
            number=ask.number,
        )
        entry = Journal(self.vault, plan.id).entry(unsent, ask.slot)
        await self.store.write(lambda connection: journal.put(connection, entry))
        return StepStart()

    async def _to_undo(self, plan: Plan, ask: Ask, call: Call) -> Call | StepStart:
        row = await self.store.read(lambda connection: calls.find(connection, ask.slot.call_id(plan.id)))
        # Never blindly: undoing what may not have happened is a wrong write too.
        if row is None or row.status != Status.SUCCEEDED or ask.undo is None or (plan.chain and plan.chain.dry_run):
            return StepStart()
        scope = _UndoScope(None, {}, self.data.views_of(row))
        try:
            arguments: Views = await asyncio.to_thread(scope.arguments, ask.undo.arguments)
        except InvalidArguments as refusal:
            raise InvalidArguments(f"In the undo on line {ask.line}: {refusal.message}") from None
        return call.model_copy(update={"arguments": arguments.sent})

    async def digests_of(self, plan: Plan, slots: Sequence[Slot]) -> frozenset[str]:
        book, found = Journal(self.vault, plan.id), frozenset[str]()
        for slot in slots:
            if ask := await self.store.read(partial(book.read, kind=Ask, key=slot)):
                found |= await self._digests(self._call(plan, ask))
        return found

    async def _digests(self, call: Call) -> frozenset[str]:
        """As it was asked for and as it would be sent: `"5"` for 5 makes no other write."""
        repaired, _ = await repair_call(self.admission.live.current, call)
        return await asyncio.to_thread(
            lambda: frozenset(write_digest(it.tool, it.arguments) for it in (call, repaired))
        )
