"""Making a call, following it, answering it, cancelling it and settling it."""

import asyncio
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import Field
from sqlalchemy import Connection

from agent_reach import Next, Result, Status
from app.runtime.launcher import Launcher
from app.services.connect_links import with_link
from app.services.read_access import may_read, owns, require_admin, result_for
from app.services.selecting import Selecting, query_of
from core.auth.identity import Caller
from core.base.background import Background
from core.base.errors import Forbidden, InvalidRequest, NotFound
from core.base.model import Asked, Frozen
from core.calls import lifecycle
from core.calls.admission import Admission, Entry, Origin
from core.calls.answering import Answering, not_asking
from core.calls.cancelling import Cancelling
from core.calls.remarks import Remarks
from core.calls.requests import MAX_WAIT_MS, AnyRequest, CallRequest, Comment, Label, Wait
from core.calls.states import CallStates
from core.calls.subscribers import CALL_ENDED, subscribes
from core.catalog.live import LiveCatalog
from core.chains.expressions import Query
from core.messages.outcome import Outcome
from core.messages.plan import Plan
from core.messages.questions import ELICIT
from core.policy.masking import mask
from core.store.actions import record_action
from core.store.calls import CallRow
from core.store.database import Store, StoreDown

PAGE_CHARS = 16_000
# A call that runs out of budget needs a moment more to say so.
_WAIT_PAST_BUDGET_MS = 2000
_NOT_NOTED = "The database is not available. Ask for this call's result yourself, with its `select` if it has one."
_NOT_SELECTED = "`select` was not applied, as the database is not available. Read the result again with it."


class Resolution(Asked):
    outcome: Literal["succeeded", "failed"] = Field(description="What a person found at the target.")
    data: Any = Field(default=None, description="The result to give the caller, if it succeeded.")
    comment: Comment = ""


class Input(Asked):
    action: Literal["accept", "decline", "cancel"] = Field(description="What the person did with the question.")
    content: dict[str, Any] | None = Field(default=None, description="To accept a form, what fits its `schema`.")
    round: Label | None = Field(
        default=None, description="The result's `round.id`, so that it meets no later question."
    )
    wait_ms: Wait | None = Field(default=None, description="How long to wait for the end. By default, the budget.")


class ResultPage(Frozen):
    text: str
    next_offset: int | None
    total: int


@dataclass(frozen=True)
class Calls:
    live: LiveCatalog
    store: Store
    admission: Admission
    states: CallStates
    cancelling: Cancelling
    launcher: Launcher
    background: Background

    @property
    def _selecting(self) -> Selecting:
        return Selecting(self.live, self.store)

    @property
    def _remarks(self) -> Remarks:
        return Remarks(self.admission.progress)

    async def submit(self, caller: Caller, request: AnyRequest, origin: Origin) -> Result:
        query = query_of(request.select) if isinstance(request, CallRequest) else None
        entry = await self.admission.admit(caller, request, origin)
        result = await self.follow(entry, request.wait_ms, origin, select=query.text if query else None)
        if query is None or result.data is None:
            return await self.with_link(caller, entry.row, result)
        try:
            return await self._selecting.result(caller, entry.row.model_copy(update={"result": result}), query)
        except StoreDown:
            return result.model_copy(update={"warnings": [*result.warnings, _NOT_SELECTED]})

    async def follow(self, entry: Entry, wait_ms: int | None, origin: Origin, *, select: str | None = None) -> Result:
        """From here on nothing is raised: the call is accepted, and an error would invite a resend."""
        result = entry.row.answer()
        if wait_ms is None:
            wait_ms = _usual_wait_ms(entry.plan or self.states.plan_of(entry.row))
        wait_ms = max(0, wait_ms - entry.waited_ms)
        # In the background, so that a caller who hangs up does not stop the start.
        starting = self.background.spawn(self.launcher.begin(entry.plan)) if entry.plan else None
        if result.status == Status.RUNNING and wait_ms:
            waiting = asyncio.ensure_future(self._wait(result, wait_ms, origin, new=starting is not None))
            try:
                if starting:
                    await asyncio.wait([starting, waiting], return_when=asyncio.FIRST_COMPLETED)
                if starting is None or waiting.done() or starting.result():
                    result = await waiting
            finally:
                waiting.cancel()
        if entry.plan and not result.ended:
            result = result.model_copy(update={"warnings": [*entry.plan.warnings, *result.warnings]})
        if not result.ended:
            result = await self._leave_open(entry.row, result, select)
        _carry(entry.row, result, origin)
        return result.model_copy(update={"replayed": True}) if entry.replayed else result

    async def _wait(
        self, known: Result, wait_ms: int, origin: Origin, *, through_approval: bool = False, new: bool = False
    ) -> Result:
        wait = self.states.wait(known, wait_ms / 1000, through_approval=through_approval)
        if origin.listener is None:
            return await wait
        return await self._remarks.during(wait, known.invocation_id, origin.listener, origin.heard, new=new)

    async def _leave_open(self, row: CallRow, result: Result, select: str | None) -> Result:
        """What a 202 promises is committed before it is sent. If the call has ended meanwhile, that is the answer."""
        announce = self._has_subscriber(row) and not row.announce_end
        if not announce and select == self.states.select_of(row):
            return result
        try:
            row = await self.states.note_followed(row.id, announce=announce, select=select, answered=False)
        except StoreDown:
            self.left_open(row, select)
            return result.model_copy(update={"warnings": [*result.warnings, _NOT_NOTED]})
        return result if row.is_open else row.answer()

    def left_open(self, row: CallRow, select: str | None = None) -> None:
        """The call is answered with 202 while the store is down, so that is noted when the store is back."""

        async def note() -> None:
            while True:
                with contextlib.suppress(StoreDown):
                    await self.states.note_followed(row.id, announce=announce, select=select, answered=True)
                    return
                await asyncio.sleep(1)

        if (announce := self._has_subscriber(row)) or select:
            self.background.spawn(note())

    def _has_subscriber(self, row: CallRow) -> bool:
        return any(subscribes(hook, CALL_ENDED, row.tenant) for hook in self.live.current.notifications)

    async def get(
        self, caller: Caller, call_id: str, wait_ms: int, origin: Origin, *, select: str | None = None
    ) -> Result:
        row = await self.readable(caller, call_id)
        query = self._query(caller, row, select)
        if not owns(caller, row):
            # Remarks have their caller's masks only.
            origin = replace(origin, listener=None)
        if (row.is_open and wait_ms) or origin.listener:
            result = await self._wait(row.answer(), wait_ms, origin, through_approval=True)
            row = row.model_copy(update={"result": result})
        if query and row.answer().data is not None:
            result = await self._selecting.result(caller, row, query)
        else:
            result = result_for(self.live.current, caller, row)
        if owns(caller, row):
            _carry(row, row.answer(), origin)
        return await self.with_link(caller, row, result)

    async def answer(
        self,
        caller: Caller,
        call_id: str,
        responses: Mapping[str, Mapping[str, Any]],
        round_id: str | None,
        wait_ms: int | None,
        origin: Origin,
    ) -> Result:
        """Give MCP's result for questions of the open round, by key, and wait as `submit` does."""
        row = await self._answerable(caller, call_id)
        if origin.listener and call_id not in origin.heard:
            await self._remarks.skip(call_id, origin.heard)
        asker = await Answering(self.store, self.admission.vault, self.states).answer(
            row, responses, round_id, caller.id
        )
        if asker.wake_pending:
            self.background.spawn(self.launcher.wake(asker.id))
        if wait_ms is None:
            wait_ms = _usual_wait_ms(self.states.plan_of(row))
        try:
            return await self.get(caller, call_id, wait_ms, origin)
        except StoreDown:
            # The answer is stored, and an error would say that it is not.
            return Result(invocation_id=row.id, trace_id=row.trace_id, status=Status.RUNNING)

    async def give_input(self, caller: Caller, call_id: str, given: Input, origin: Origin) -> Result:
        """Answer the one question that the result's `input` shows."""
        if (asked := (await self._answerable(caller, call_id)).answer().round) is None:
            raise not_asking()
        key, question = next(iter(asked["questions"].items()))
        if question["method"] != ELICIT:
            raise InvalidRequest(f"Only an MCP client can answer {question['method']}. To refuse, cancel the call.")
        responses = {key: {"action": given.action, "content": given.content}}
        return await self.answer(caller, call_id, responses, given.round or asked["id"], given.wait_ms, origin)

    async def _answerable(self, caller: Caller, call_id: str) -> CallRow:
        if not owns(caller, row := await self.readable(caller, call_id)):
            raise Forbidden("Only its caller may answer a call's question.")
        return row

    async def with_link(self, reader: Caller, row: CallRow, result: Result) -> Result:
        return await with_link(self.admission.as_user.connections, self.live.current, reader, row, result)

    def _query(self, caller: Caller, row: CallRow, select: str | None) -> Query | None:
        """A call that answered 202 gives its caller the selection that it was made with."""
        return query_of(select or (self.states.select_of(row) if owns(caller, row) else None))

    async def readable(self, caller: Caller, call_id: str) -> CallRow:
        row = await self.states.row(call_id)
        if not may_read(caller, row):
            # The same words as for an id that does not exist.
            raise NotFound("No such call.")
        return row

    async def page(self, caller: Caller, call_id: str, offset: int, *, select: str | None = None) -> ResultPage:
        """Read on in a result that was cut."""
        row = await self.readable(caller, call_id)
        text = await self._selecting.text(caller, row, self._query(caller, row, select))
        end = offset + PAGE_CHARS
        return ResultPage(text=text[offset:end], next_offset=end if end < len(text) else None, total=len(text))

    async def cancel(self, caller: Caller, call_id: str) -> Result:
        """Cancelling a call that has ended changes nothing, and answers with its result."""
        if not owns(caller, await self.readable(caller, call_id)) and not caller.is_admin:
            raise Forbidden("Only its caller or an admin may cancel a call.")
        row = await self.cancelling.cancel(call_id, caller.id)
        if row.wake_pending:
            self.background.spawn(self.launcher.wake(call_id))
        return result_for(self.live.current, caller, row)

    async def resolve(self, caller: Caller, call_id: str, resolution: Resolution) -> Result:
        """Settle an unknown outcome with what a person found at the target."""
        require_admin(caller)
        unknown = await self.states.row(call_id)
        plan = self.states.plan_of(unknown)
        masks = plan.shaping.masks if plan else ()
        said = f"{caller.id} settled this call as {resolution.outcome}."
        if resolution.outcome == "succeeded":
            outcome = Outcome(status=Status.SUCCEEDED, data=mask(resolution.data, masks), warnings=(said,))
        elif unknown.kind == "chain":
            # Running it again would repeat the writes that stand.
            outcome = Outcome.failure("resolved_as_failed", f"{said} See its steps for what stands.", Next.ASK_HUMAN)
            outcome = outcome.model_copy(update={"extra": unknown.answer().model_extra or {}})
        else:
            outcome = Outcome.failure("resolved_as_failed", said, Next.RETRY)

        def settle(connection: Connection, row: CallRow) -> CallRow:
            row = lifecycle.resolve(connection, row, outcome, by=caller.id)
            detail = {"outcome": resolution.outcome, "comment": resolution.comment}
            record_action(
                connection, actor=caller.id, action="call.resolve", subject=row.id, tenant=row.tenant, **detail
            )
            return row

        row = await self.states.change(call_id, settle)
        if plan:
            await self.states.outdate_cache(plan)
        return result_for(self.live.current, caller, row)


def _usual_wait_ms(plan: Plan | None) -> int:
    return min((plan.budget_ms if plan else 0) + _WAIT_PAST_BUDGET_MS, MAX_WAIT_MS)


def _carry(row: CallRow, result: Result, origin: Origin) -> None:
    if row.join_digest and result.ended and not result.needs_human_confirmation:
        origin.carried.append(row.id)
