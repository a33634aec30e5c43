"""One request to a target, for as long as its attempt may wait, and the reply that comes after that."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import structlog

from activities.adapters.base import Adapter, Dispatch, Reply
from activities.calls.dispatch import hear
from activities.calls.talk import Talk
from activities.results.outcomes import OutcomeBuilder, outcome_of
from agent_reach import AdapterFault, NeverSent, OutcomeUnknown
from core.base.background import Background
from core.calls import lifecycle
from core.calls.states import CallStates
from core.messages.outcome import AttemptNote
from core.store.database import StoreDown

log = structlog.get_logger()

# How long after its timeout the reply to a write still settles its outcome.
LATE_REPLY_S = 60
# How long a reply is kept for a store that is down.
_KEEP_REPLY_S = 3600


@dataclass(frozen=True)
class Sending:
    states: CallStates
    outcomes: OutcomeBuilder
    background: Background
    talk: Talk
    dispatch: Dispatch
    note: AttemptNote

    async def send(self, adapter: Adapter, deadline: float) -> Reply | AdapterFault:
        plan, timeout_s = self.talk.plan, self.dispatch.timeout_s
        over_budget = f"The call's budget of {plan.budget_ms} ms ran out."
        if timeout_s <= 0:
            return NeverSent(over_budget, code="budget_exceeded", transient=False)
        request = self.background.spawn(self._request(adapter))
        listening_on = False
        try:
            await self.talk.follow(request, timeout_s, deadline)
            if request.done():
                heard: Reply | AdapterFault = request.result()
                return heard
            if listening_on := adapter.hears_late_replies and plan.tool.idempotency == "none":
                self.background.spawn(self._settle_late(request))
        except AdapterFault as fault:
            return fault
        finally:
            if not listening_on:
                request.cancel()
        if self.talk.reported or timeout_s < plan.tool.attempt_timeout_ms / 1000:
            return OutcomeUnknown(over_budget, code="budget_exceeded")
        return OutcomeUnknown(
            f"The target did not answer in {plan.tool.attempt_timeout_ms} ms.", code="request_timeout"
        )

    async def _request(self, adapter: Adapter) -> Reply | AdapterFault:
        heard, talk = await hear(adapter.send(self.dispatch), self.dispatch), self.talk
        if isinstance(heard, AdapterFault) and (talk.asked or talk.reported) and not talk.plan.tool.is_read:
            # The tool has been heard at work, whatever a proxy or a lost session then says of the request.
            return heard.recast(OutcomeUnknown, heard.message, code=heard.code, detail=heard.detail)
        return heard

    async def _settle_late(self, request: asyncio.Task[Reply | AdapterFault]) -> None:
        plan = self.talk.plan
        try:
            heard = await asyncio.wait_for(request, LATE_REPLY_S)
        except TimeoutError:
            return
        if isinstance(heard, Reply) and heard.task is not None:
            noting = partial(lifecycle.note_late_task, note=working(self.note, heard.task))
            await keep_trying(plan.id, lambda: self.states.change(plan.id, noting))
        elif self._settles(heard):
            outcome = await self.outcomes.of(plan, self.dispatch, heard, self.note)
            late = outcome.model_copy(
                update={"warnings": (*outcome.warnings, "The target answered after the timeout.")}
            )
            await keep_trying(plan.id, lambda: self.states.finish(plan, late, heard_from_target=True))

    def _settles(self, heard: Reply | AdapterFault) -> bool:
        """A question is no result, and the refusal of an answer says nothing of what the tool did before it asked."""
        if isinstance(heard, Reply):
            return heard.asks is None
        return outcome_of(heard) != "unknown" and not self.note.resumes


async def keep_trying(call_id: str, store: Callable[[], Awaitable[object]]) -> None:
    for _ in range(_KEEP_REPLY_S):
        with contextlib.suppress(StoreDown):
            await store()
            return
        await asyncio.sleep(1)
    log.error("a reply could not be stored", invocation_id=call_id)


def working(note: AttemptNote, task: str) -> AttemptNote:
    return note.model_copy(update={"outcome": "working", "task": task[:1000]})
