"""Calls a tool of an MCP server."""

import asyncio
from collections.abc import Collection

from activities.adapters.base import Adapter, Dispatch, Reply
from activities.adapters.common.credentials import Credentials
from activities.adapters.common.logins import login_of
from activities.adapters.http.adapter import SHARE_BEFORE_SENDING
from activities.adapters.http.pool import Pools
from activities.adapters.http.refusals import doubting_refusals
from activities.adapters.mcp.conversation import cancel, converse, follow
from activities.adapters.mcp.offerings import ask, content_reply
from activities.adapters.mcp.results import reply_with_files
from activities.adapters.mcp.server import Server
from activities.adapters.mcp.sessions import Sessions
from activities.adapters.mcp.transports import http_link_to, link_to
from agent_reach import NeverSent
from core.base.variables import Variables
from core.catalog.kinds.mcp import McpOperation
from core.catalog.targets import Target
from core.policy.sieve import SIEVE

_CONNECTION = {
    "name",
    "url",
    "headers",
    "oauth2",
    "user_auth",
    "tls",
    "connect_timeout_ms",
    "max_concurrency",
    "options",
}


def server_key(target: Target) -> str:
    """Targets with the same key share their sessions, so a reload restarts only the servers that it changes."""
    return target.model_dump_json(include=_CONNECTION)


def _operation(dispatch: Dispatch) -> McpOperation:
    return McpOperation.model_validate({key: it for key, it in dispatch.operation.items() if key != SIEVE})


class McpAdapter(Adapter):
    hears_late_replies = True

    def __init__(self) -> None:
        self._pools = Pools()
        self._credentials = Credentials()
        self._sessions: dict[str, Sessions] = {}

    async def send(self, dispatch: Dispatch) -> Reply:
        operation, arguments = _operation(dispatch), dispatch.call.arguments
        login = login_of(dispatch)
        with self.sessions(dispatch.target).use(dispatch.call.subject, login) as server, doubting_refusals(dispatch):
            link = await server.ready(dispatch.timeout_s * SHARE_BEFORE_SENDING, login)
            if operation.prompt and operation.pin:
                await server.prompts.refresh(link, server.recheck_s)
                reason = server.prompts.objection(operation.prompt, operation.pin)
            else:
                reason = server.objection(operation.tool, operation.pin)
            if reason:
                message = f"{dispatch.call.tool} is held back: {reason}. An engineer must run `import mcp` again."
                raise NeverSent(message, code="tool_changed", transient=False)
            if not operation.tool:
                return await ask(link, operation, dispatch)
            offered = server.tools.get(operation.tool)
            if operation.pin and offered is None:
                raise server.refusal()
            params = {"name": operation.tool, "arguments": arguments}
            heard = await converse(link, "tools/call", params, dispatch, offered)
            return heard if isinstance(heard, Reply) else await reply_with_files(heard, dispatch)

    async def poll(self, dispatch: Dispatch, task: str) -> Reply:
        login = login_of(dispatch)
        with self.sessions(dispatch.target).use(dispatch.call.subject, login) as server:
            heard = await follow(await server.ready(dispatch.timeout_s * SHARE_BEFORE_SENDING, login), task, dispatch)
            read = reply_with_files if _operation(dispatch).tool else content_reply
            return heard if isinstance(heard, Reply) else await read(heard, dispatch)

    async def cancel(self, dispatch: Dispatch, task: str) -> None:
        login = login_of(dispatch)
        with self.sessions(dispatch.target).use(dispatch.call.subject, login) as server:
            await cancel(await server.ready(dispatch.timeout_s * SHARE_BEFORE_SENDING, login), task, dispatch)

    async def probe(self, target: Target, variables: Variables) -> None:
        if target.user_auth:
            await http_link_to(target, self._pools, self._credentials).knock()
            return
        server = self.server(target)
        await asyncio.wait([server.check()])
        if server.fault:
            raise server.refusal()

    def server(self, target: Target) -> Server:
        """The session in which the gateway itself lists the target's tools."""
        return self.sessions(target).watched

    def sessions(self, target: Target) -> Sessions:
        key = server_key(target)
        if key not in self._sessions:
            self._sessions[key] = Sessions(target, lambda: link_to(target, self._pools, self._credentials))
        return self._sessions[key]

    def let_go(self, keep: Collection[str]) -> list[Sessions]:
        """Hand over, for closing, the sessions with every idle server whose key is not in `keep`."""
        gone = [key for key, sessions in self._sessions.items() if key not in keep and not sessions.in_use]
        return [self._sessions.pop(key) for key in gone]

    async def aclose(self) -> None:
        await asyncio.gather(*(sessions.aclose() for sessions in self._sessions.values()))
        await self._pools.aclose()
        await self._credentials.aclose()
