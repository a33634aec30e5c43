"""Hands a task to another agent, and follows it."""

import asyncio
import pkgutil
from dataclasses import replace
from typing import Any

from activities.adapters.base import Adapter, Dispatch, Reply
from activities.adapters.http.adapter import HttpAdapter
from agent_reach import NeverSent, OutcomeUnknown, Refused
from core.base.variables import Variables
from core.catalog.kinds.agent import AgentOperation
from core.catalog.targets import Target

_DONE = ("succeeded", "success", "completed", "complete", "finished", "done")
_FAILED = ("failed", "failure", "error", "rejected", "cancelled", "canceled")


def task_failed(state: str, detail: Any) -> Refused:
    """A task that was turned down can be asked for differently. One that failed may be half done."""
    code = "task_rejected" if state in ("rejected", "input_required") else "task_failed"
    return Refused(f"The agent ended the task as {state}.", code=code, detail=detail)


def read_state(body: Any, task: str) -> Reply:
    """What an agent says of a task, when asked or in a callback."""
    state = str(body.get("status", body.get("state", ""))).lower() if isinstance(body, dict) else ""
    if state in _FAILED:
        raise task_failed(state, body.get("error", body))
    return Reply(body.get("result", body)) if state in _DONE else Reply(None, task=task)


class AgentAdapter(Adapter):
    hears_late_replies = True

    def __init__(self) -> None:
        self._http = HttpAdapter()
        self._a2a: Adapter | None = None

    async def send(self, dispatch: Dispatch) -> Reply:
        if a2a := await self._a2a_for(dispatch.target):
            return await a2a.send(dispatch)
        operation = AgentOperation.model_validate(dispatch.operation)
        headers = dispatch.headers
        if operation.callback:
            if dispatch.callback is None:
                raise NeverSent("A callback needs the gateway's address in AGENT_REACH_PUBLIC_URL.", transient=False)
            headers = {**headers, "X-Callback-Url": dispatch.callback.url, "X-Callback-Token": dispatch.callback.token}
        reply = await self._http.send(_as_http(dispatch, operation.submission.model_dump(), headers=headers))
        body = reply.data if isinstance(reply.data, dict) else {}
        state = read_state(body, str(body.get("task_id", body.get("id", ""))))
        if not (operation.callback or operation.poll_path):
            return reply
        if state.task == "" and not operation.callback:
            raise OutcomeUnknown("The agent took the task and gave no `task_id` to ask about.", transient=False)
        return state

    async def poll(self, dispatch: Dispatch, task: str) -> Reply:
        if a2a := await self._a2a_for(dispatch.target):
            return await a2a.poll(dispatch, task)
        path = AgentOperation.model_validate(dispatch.operation).poll_path
        if not (path and task):
            return Reply(None, task=task)
        call = dispatch.call.model_copy(update={"arguments": {"task_id": task}})
        asking = _as_http(dispatch, {"method": "GET", "path": path}, call=call, idempotency="query_safe")
        return read_state((await self._http.send(asking)).data, task)

    async def probe(self, target: Target, variables: Variables) -> None:
        await (await self._a2a_for(target) or self._http).probe(target, variables)

    async def aclose(self) -> None:
        await self._http.aclose()
        if self._a2a:
            await self._a2a.aclose()

    async def _a2a_for(self, target: Target) -> Adapter | None:
        if target.options.get("protocol") != "a2a":
            return None
        if self._a2a is None:
            try:
                adapter_class = await asyncio.to_thread(
                    pkgutil.resolve_name, "activities.adapters.agent.a2a:A2aAdapter"
                )
            except ImportError as error:
                message = "A2A agents need the gateway's `a2a` extra, which is not installed."
                raise NeverSent(message, transient=False) from error
            self._a2a = self._a2a or adapter_class()
        return self._a2a


def _as_http(dispatch: Dispatch, operation: dict[str, Any], **changes: Any) -> Dispatch:
    options = {name: value for name, value in dispatch.target.options.items() if name != "protocol"}
    return replace(
        dispatch, operation=operation, target=dispatch.target.model_copy(update={"options": options}), **changes
    )
