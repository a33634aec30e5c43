"""`tasks/*`: the tasks of 2025-11-25, and those of the 2026 extension."""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server.lowlevel import Server

from agent_reach import Result, Status
from app.mcp import elicitation, task_shapes
from app.mcp.clients import TASKS, Context, is_2025, takes_tasks
from app.mcp.driver import Driver
from app.services.read_access import owns
from core.auth.identity import Caller
from core.base.errors import AlreadyDecided, NotFound, ReachError, TooLate, Unavailable
from core.calls.admission import Origin
from core.calls.requests import Label
from core.messages.questions import Round
from core.store.calls import CallRow

CAPABILITY: dict[str, Any] = {"cancel": {}, "requests": {"tools": {"call": {}}}}
_RELATED = "io.modelcontextprotocol/related-task"
_ONLY_2025, _ONLY_2026 = "tasks/result", "tasks/update"

Shape = dict[str, Any]


class _Named(types.RequestParams):
    task_id: Label
    input_responses: dict[str, dict[str, Any]] = {}


class Tasks:
    def __init__(self, driver: Driver, show: Callable[[Context, Result], Awaitable[types.CallToolResult]]) -> None:
        self._driver, self._calls, self._show = driver, driver.calls, show

    def add_to(self, server: Server[Any]) -> None:
        server.extensions[TASKS] = {}
        methods = {"get": self._get, "result": self._result, "update": self._update, "cancel": self._cancel}
        for name, handle in methods.items():
            server.add_request_handler(f"tasks/{name}", _Named, partial(self._serve, handle))

    async def _serve(
        self, handle: Callable[[Context, Caller, CallRow], Awaitable[Shape]], context: Context, params: _Named
    ) -> Shape:
        assert context.request
        if context.method == (_ONLY_2026 if is_2025(context) else _ONLY_2025):
            raise MCPError(code=types.METHOD_NOT_FOUND, message="Method not found", data=context.method)
        if not is_2025(context) and not takes_tasks(context):
            needed: Shape = {"requiredCapabilities": {"extensions": {TASKS: {}}}}
            raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, f"Declare the extension {TASKS}.", needed)
        caller = context.request.scope["state"]["caller"]
        try:
            if not owns(caller, row := await self._calls.readable(caller, params.task_id)):
                raise NotFound("No such call.")
            return await handle(context, caller, row)
        except ReachError as error:
            code = types.INTERNAL_ERROR if isinstance(error, Unavailable) else types.INVALID_PARAMS
            raise MCPError(code=code, message=error.message) from None

    async def _get(self, context: Context, caller: Caller, row: CallRow) -> Shape:
        if is_2025(context):
            return task_shapes.of_2025(row, row.answer(), self._driver.task_ttl_ms)
        result = await self._calls.get(caller, row.id, 0, _origin(context))
        task = task_shapes.of_2026(row, result, self._driver.task_ttl_ms)
        if task["status"] == "completed":
            task["result"] = _dumped(await self._show(context, result))
        elif result.status == Status.INPUT_REQUIRED:
            asked = elicitation.round_for(context, result)
            task["inputRequests"] = (
                {_key(asked, key): question.model_dump() for key, question in asked.questions.items()} if asked else {}
            )
        return task

    async def _result(self, context: Context, caller: Caller, row: CallRow) -> Shape:
        related = {_RELATED: {"taskId": row.id}}
        async with await self._driver.visit(context, _origin(context)) as visit:
            result = await self._calls.get(caller, row.id, 0, visit.origin)
            result = await visit.see_through(result, task_meta=related)
        if not result.ended:
            raise Unavailable("The task has not ended. Ask for its result again.")
        answer = _dumped(await self._show(context, result))
        del answer["resultType"]
        return {**answer, "_meta": {**answer.get("_meta", {}), **related}}

    async def _update(self, context: Context, caller: Caller, row: CallRow) -> Shape:
        if (open_round := row.answer().round) is not None:
            asked, given = Round.model_validate(open_round), elicitation.responses_in(context)
            if responses := {key: given[_key(asked, key)] for key in asked.questions if _key(asked, key) in given}:
                with contextlib.suppress(AlreadyDecided):
                    await self._calls.answer(caller, row.id, responses, asked.id, 0, Origin())
        return {}

    async def _cancel(self, context: Context, caller: Caller, row: CallRow) -> Shape:
        if not is_2025(context):
            # The extension only acknowledges. The task's status says what came of it.
            with contextlib.suppress(TooLate):
                await self._calls.cancel(caller, row.id)
            return {}
        if not row.is_open:
            raise TooLate("The task has already ended.")
        return task_shapes.of_2025(row, await self._calls.cancel(caller, row.id), self._driver.task_ttl_ms)


def _origin(context: Context) -> Origin:
    assert context.request
    origin: Origin = context.request.scope["state"]["origin"]
    return origin


def _key(asked: Round, key: str) -> str:
    """A target may use a key in each round, and a task must not. A round's id changes with each of its answers."""
    return f"{key}@{round(asked.expires_at * 1000):x}"


def _dumped(answer: types.CallToolResult) -> Shape:
    return answer.model_dump(mode="json", by_alias=True, exclude_none=True)
