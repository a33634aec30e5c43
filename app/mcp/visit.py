"""One MCP request while it waits on a call: what its client is told and asked, and whether it still wants the call."""

import asyncio
import contextlib
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.shared.jsonrpc_dispatcher import progress_token_from_params

from agent_reach import Result, Status
from app.mcp import elicitation
from app.mcp.address import longest_wait_ms
from app.mcp.builtin_tools import WAIT_MS
from app.mcp.clients import Context, Sessions, abilities_of, is_2025, prove_again
from app.mcp.stream import Stream
from app.services.calls import Calls
from app.services.read_access import owns
from core.auth.authenticator import Authenticator
from core.auth.identity import Caller
from core.base.errors import AlreadyDecided, InvalidRequest, ReachError, TooLarge
from core.calls.admission import Entry, Origin
from core.calls.progress import POLL_S
from core.messages.questions import ELICIT, PERSON, Remark, Round

# In the request's state: how to learn whether its client has hung up, and the stream of a 2025 request.
HUNG_UP, STREAM = "mcp_hung_up", "mcp_stream"
# How often a request that waits looks for its cancellation. One that ends sooner never does.
_WATCH_S = 0.25


@dataclass
class Seen:
    """What a request has come to know of its call, whichever handler it went through."""

    # Only if this request made the call.
    entry: Entry | None = None
    keyed: bool = False
    result: Result | None = None


@dataclass(frozen=True)
class Attended(Origin):
    seen: Seen = field(default_factory=Seen)
    # The call becomes a task after this long.
    task_after_ms: int | None = None


class NotingCalls(Calls):
    """Tells a visit which call it waits on, as soon as that is accepted."""

    async def follow(self, entry: Entry, wait_ms: int | None, origin: Origin, *, select: str | None = None) -> Result:
        if not isinstance(origin, Attended):
            return await super().follow(entry, wait_ms, origin, select=select)
        origin.seen.entry, origin.seen.keyed = entry, origin.idempotency_key is not None
        if origin.task_after_ms is not None:
            wait_ms = origin.task_after_ms if wait_ms is None else min(wait_ms, origin.task_after_ms)
        origin.seen.result = result = await super().follow(entry, wait_ms, origin, select=select)
        return result

    async def get(
        self, caller: Caller, call_id: str, wait_ms: int, origin: Origin, *, select: str | None = None
    ) -> Result:
        result = await super().get(caller, call_id, wait_ms, origin, select=select)
        if isinstance(origin, Attended):
            origin.seen.result = result
        return result


class Visit:
    def __init__(
        self,
        calls: Calls,
        sessions: Sessions,
        authenticator: Authenticator,
        context: Context,
        origin: Origin,
        levels: tuple[str, ...],
        task_after_ms: int | None = None,
    ) -> None:
        assert context.request
        self._calls, self._sessions, self._context, self._request = calls, sessions, context, context.request
        self._authenticator = authenticator
        self._state = context.request.scope["state"]
        self._caller: Caller = self._state["caller"]
        self._token, self._levels = progress_token_from_params(context.params), levels
        self.origin = Attended(
            origin.idempotency_key,
            origin.headers,
            origin.carried,
            # A question for a person reaches any client, at worst as text for its model.
            abilities=PERSON | abilities_of(context),
            listener=self._hear if levels or self._token is not None else None,
            task_after_ms=task_after_ms,
        )
        longest_ms = longest_wait_ms(context.request)
        self._until = math.inf if longest_ms is None else time.monotonic() + longest_ms / 1000
        self._progress, self._progressed = -math.inf, False
        self._given_up = False
        self._watching: asyncio.Task[None] | None = None

    async def __aenter__(self) -> "Visit":
        self._timer = asyncio.get_running_loop().call_later(_WATCH_S, self._begin_watching)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._timer.cancel()
        if self._watching is None:
            return
        self._watching.cancel()
        result, carried = self.origin.seen.result, self.origin.carried
        # A client throws away the answer to a request that it has cancelled, so a repeat must join the write.
        if result and result.invocation_id in carried and (self._given_up or await self._is_cancelled()):
            carried[:] = [call_id for call_id in carried if call_id != result.invocation_id]

    def _begin_watching(self) -> None:
        self._watching = self._calls.background.spawn(self._watch())

    async def _watch(self) -> None:
        cancelled = False
        while True:
            cancelled = cancelled or await self._is_cancelled()
            self._given_up = cancelled or await self._state[HUNG_UP]()
            # In 2025 hanging up means nothing.
            if (entry := self.origin.seen.entry) and (cancelled if is_2025(self._context) else self._given_up):
                break
            await asyncio.sleep(_WATCH_S)
        # In 2026 it means cancelling, and looks like a broken connection, after which a client sends the call again.
        # A call that the resend would find is left for it, and so is a chain, whose writes would be made twice.
        resumable = self.origin.seen.keyed or (entry.row.kind == "chain" and entry.row.is_write)
        if not entry.replayed and (cancelled or not resumable):
            await asyncio.shield(self._calls.background.spawn(self._cancel(entry.row.id)))

    async def _is_cancelled(self) -> bool:
        return is_2025(self._context) and await self._sessions.is_cancelled(self._request, self._context.request_id)

    async def _cancel(self, call_id: str) -> None:
        # A write that has been sent goes on.
        with contextlib.suppress(ReachError):
            await self._calls.cancel(self._caller, call_id)

    async def _hear(self, remark: Remark) -> None:
        session, said = self._context.session, remark.params
        if remark.kind == "log":
            if said.get("level") in self._levels:
                line = types.LoggingMessageNotification(params=types.LoggingMessageNotificationParams(**said))
                await session.send_notification(line, self._context.request_id)
        elif self._token is not None:
            self._progressed = True
            # It must rise, and another attempt begins again.
            if said["progress"] > self._progress:
                self._progress = said["progress"]
                await session.report_progress(said["progress"], said.get("total"), said.get("message"))

    async def go_on(self, call_id: str, round_id: str | None) -> Result:
        """With the answers that a 2026 request brings. Those to a round that is over change nothing."""
        row = await self._calls.readable(self._caller, call_id)
        self.origin.seen.entry = self.origin.seen.entry or Entry(row)
        # Whoever has the state sends it again after a broken connection, as others send a key.
        self.origin.seen.keyed = row.is_write
        asked = (await self._calls.get(self._caller, call_id, 0, Origin())).round
        responses = elicitation.responses_in(self._context)
        if asked and round_id in (None, asked["id"]) and responses.keys() & asked["questions"].keys():
            try:
                return await self._calls.answer(
                    self._caller, call_id, responses, asked["id"], self._wait_ms(), self.origin
                )
            except (InvalidRequest, TooLarge) as misfit:
                raise MCPError(code=types.INVALID_PARAMS, message=misfit.message) from None
            except AlreadyDecided:
                pass
        return await self._get(call_id, self._wait_ms())

    async def see_through(
        self, result: Result, *, timed: bool = False, task_meta: Mapping[str, Any] | None = None
    ) -> Result:
        """Ask a 2025 client the call's questions, and wait on while progress comes. A task is waited on to its end."""
        call_id, draining = result.invocation_id, self._calls.admission.progress
        # The call is accepted, so an outage must not look like a refusal.
        with contextlib.suppress(ReachError):
            while not (result.ended or self._given_up or draining.draining) and time.monotonic() < self._until:
                if result.status == Status.INPUT_REQUIRED:
                    asked = await self.askable(result) if is_2025(self._context) else None
                    if asked and self._state[STREAM].allowed:
                        if not await self._ask(self._state[STREAM], call_id, asked, task_meta):
                            break
                    elif task_meta:
                        await asyncio.sleep(POLL_S)
                    else:
                        break
                elif not task_meta and (timed or not self._progressed or self.origin.task_after_ms is not None):
                    break
                self._progressed = False
                result = await self._get(call_id, self._wait_ms())
        return result

    async def askable(self, result: Result) -> Round | None:
        asked = elicitation.round_for(self._context, result)
        # An admin may read the calls of others, and answers none.
        own = asked and owns(self._caller, await self._calls.readable(self._caller, result.invocation_id))
        return asked if own else None

    async def _ask(self, stream: Stream, call_id: str, asked: Round, meta: Mapping[str, Any] | None) -> bool:
        """Whether the question is over. Its answer may arrive at any replica, so it is looked for on the call."""
        request, progress = elicitation.as_request(call_id, asked, meta), self._calls.admission.progress
        await stream.say(request)
        while not (self._given_up or progress.draining) and time.monotonic() < self._until:
            with progress.watching(call_id) as stirred:
                now = await self._get(call_id, 0)
                if (now.round or {}).get("id") != asked.id:
                    if now.ended and not now.ok:
                        withdrawn = {"requestId": request["id"], "reason": "The call has ended."}
                        await stream.say({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": withdrawn})
                    return True
                if await self._sessions.is_cancelled(self._request, request["id"]):
                    if request["method"] == ELICIT:
                        return False
                    # Nobody else can answer it.
                    await self._cancel(call_id)
                    return True
                await asyncio.wait([stirred], timeout=min(POLL_S, self._until - time.monotonic()))
        if self._given_up and self.origin.seen.entry and await self._is_cancelled():
            await self._cancel(call_id)
        return False

    async def _get(self, call_id: str, wait_ms: int) -> Result:
        # A visit may last as long as its call, and so outlive its credential.
        caller = await prove_again(self._authenticator, self._request)
        return await self._calls.get(caller, call_id, wait_ms, self.origin)

    def _wait_ms(self) -> int:
        return max(0, round(min(self.origin.task_after_ms or WAIT_MS, (self._until - time.monotonic()) * 1000)))
