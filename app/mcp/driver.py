"""From a request that makes a call to its MCP answer: a result, a question or a task."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import mcp_types as types
from mcp import MCPError
from mcp.shared.jsonrpc_dispatcher import progress_token_from_params
from starlette.requests import Request

from agent_reach import Result, Status
from app.mcp import elicitation, task_shapes
from app.mcp.clients import Context, Sessions, asks_for_task, is_2025, takes_tasks
from app.mcp.visit import NotingCalls, Visit
from app.services.calls import Calls
from core.auth.authenticator import Authenticator
from core.base.errors import AlreadyDecided, Forbidden, NotFound, ReachError
from core.calls.admission import Origin

Shown = TypeVar("Shown")

# A 2026 call that ends sooner is answered at once, though its client takes tasks.
TASK_AFTER_MS = 1000


class Driver:
    def __init__(self, calls: Calls, authenticator: Authenticator, retention_days: float) -> None:
        self._authenticator = authenticator
        self.task_ttl_ms = round(retention_days * 86_400_000)
        # `make` must go through these, or the driver cannot tell which call it made.
        self.calls = NotingCalls(**vars(calls))
        self.sessions = Sessions(calls.admission.progress.redis, calls.admission.vault)
        self.states = elicitation.RequestStates(calls.admission.vault)

    async def drive(
        self,
        context: Context,
        make: Callable[[Origin], Awaitable[Shown]],
        show: Callable[[Result], Awaitable[Shown]],
        *,
        origin: Origin,
        timed: bool = False,
        may_be_task: bool = False,
    ) -> Shown | types.InputRequiredResult | dict[str, Any]:
        """`make` makes the call with the origin that it is given, and answers. `show` answers for a later result.

        A request that goes on with an earlier call makes none.
        """
        earlier = self.states.call_in(context)
        task_after_ms = _task_after_ms(context) if may_be_task else None
        async with await self.visit(context, origin, task_after_ms) as visit:
            seen, first = visit.origin.seen, None
            if earlier:
                result = await _or_error(visit.go_on(*earlier))
            else:
                made = await make(visit.origin)
                if (first := seen.result) is None or (first.ended and task_after_ms != 0):
                    return made
                if task_after_ms == 0 and seen.entry:
                    raise task_shapes.Created(task_shapes.of_2025(seen.entry.row, first, self.task_ttl_ms))
                result = await self._with_questions(visit, context, first)
            result = await visit.see_through(result, timed=timed)
            with contextlib.suppress(ReachError):
                if not is_2025(context) and (asked := await visit.askable(result)):
                    return self.states.asking(context, result.invocation_id, asked)
            if task_after_ms and seen.entry and not result.ended and result.status != Status.INPUT_REQUIRED:
                return {"resultType": "task", **task_shapes.of_2026(seen.entry.row, result, self.task_ttl_ms)}
            return made if result is first else await show(result)

    async def visit(self, context: Context, origin: Origin, task_after_ms: int | None = None) -> Visit:
        levels = await self.sessions.levels_of(context)
        return Visit(self.calls, self.sessions, self._authenticator, context, origin, levels, task_after_ms)

    async def _with_questions(self, visit: Visit, context: Context, result: Result) -> Result:
        """A client may send its answers with the first request. And a chain's first result may lack its questions."""
        if result.status == Status.INPUT_REQUIRED and (result.round is None or elicitation.responses_in(context)):
            with contextlib.suppress(ReachError):
                return await visit.go_on(result.invocation_id, None)
        return result

    async def take(self, request: Request, response: types.JSONRPCResponse | types.JSONRPCError) -> None:
        """A 2025 client's response to a question, which another replica may have asked."""
        if response.id is None or (asked := elicitation.asked_by(response.id)) is None:
            return
        call_id, round_id, key = asked
        if isinstance(response, types.JSONRPCResponse):
            caller = request.scope["state"]["caller"]
            try:
                await self.calls.answer(caller, call_id, {key: response.result}, round_id, 0, Origin())
            except (AlreadyDecided, Forbidden, NotFound):
                return
            except ReachError:
                pass
            else:
                return
        # No client responds twice, so the request that asked must stop waiting.
        await self.sessions.cancel(request, response.id)


def _task_after_ms(context: Context) -> int | None:
    if asks_for_task(context):
        return 0
    # A task would end the stream on which the client has asked for progress.
    return TASK_AFTER_MS if takes_tasks(context) and progress_token_from_params(context.params) is None else None


async def _or_error(going_on: Awaitable[Result]) -> Result:
    try:
        return await going_on
    except NotFound as gone:
        raise MCPError(code=types.INVALID_PARAMS, message=gone.message) from None
    except ReachError as outage:
        message = f"{outage.message} Send this request again, with its requestState."
        raise MCPError(code=types.INTERNAL_ERROR, message=message) from None
