"""A 2025 client's calls, run by the SDK's server without the streams and tasks that its transport makes for each.

Those take two thirds of the endpoint's time, and without a session in one process they can neither ask nor cancel.
Anything else is left to that transport, but for `initialize`, whose answer needs a header, and for batches.
"""

import asyncio
from collections.abc import Mapping
from typing import Any

import anyio
import mcp_types as types
from mcp.server.connection import Connection
from mcp.server.lowlevel import Server
from mcp.server.runner import modern_error_data, serve_one
from mcp.server.streamable_http import check_accept_headers
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import NoBackChannelError
from mcp.shared.jsonrpc_dispatcher import cancelled_request_id_from_params, progress_token_from_params
from mcp.shared.message import ServerMessageMetadata
from mcp.shared.transport_context import TransportContext
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic_core import from_json, to_json
from starlette.requests import Request, empty_send
from starlette.responses import JSONResponse, Response
from starlette.types import Send

from app.mcp import tasks
from app.mcp.clients import FIRST_WITH_TASKS, SESSION_HEADER, session_for
from app.mcp.driver import Driver
from app.mcp.stream import Stream
from app.mcp.task_shapes import Created
from app.mcp.visit import STREAM

# The methods that wait on a call.
CALLING = frozenset({"tools/call", "resources/read", "prompts/get", "tasks/result"})
MAX_BATCH = 50
_WITH_BATCHES = "2025-03-26"
_CANCELLED = "notifications/cancelled"
_TRANSPORT = TransportContext(kind="streamable-http", can_send_request=False)

Reply = dict[str, Any]


class _OneExchange:
    """The SDK's `DispatchContext`, for one request. Questions do not pass here: their answers may go elsewhere."""

    transport = _TRANSPORT
    can_send_request = False

    def __init__(self, request: Request, asked: types.JSONRPCRequest, stream: Stream) -> None:
        self.request_id = asked.id
        self.message_metadata = ServerMessageMetadata(request_context=request)
        self.cancel_requested = anyio.Event()
        self._params, self._stream = asked.params, stream

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None
    ) -> dict[str, Any]:
        raise NoBackChannelError(method)

    async def notify(self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None) -> None:
        await self._stream.say({"jsonrpc": "2.0", "method": method, "params": params or {}})

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        token = progress_token_from_params(self._params)
        said = {"progressToken": token, "progress": progress, "total": total, "message": message}
        await self.notify("notifications/progress", {name: it for name, it in said.items() if it is not None})


class FastPath:
    def __init__(self, server: Server[Any], driver: Driver) -> None:
        self._server, self._driver = server, driver

    async def answer(self, request: Request, body: bytes, send: Send) -> bool:
        """Whether it has answered."""
        version = request.headers.get("mcp-protocol-version", types.DEFAULT_NEGOTIATED_VERSION)
        if version not in HANDSHAKE_PROTOCOL_VERSIONS or request.method != "POST" or not body:
            return False
        takes_json, takes_events = check_accept_headers(request)
        if not takes_json:
            return False
        posted = from_json(body)
        request.scope["state"][STREAM] = stream = Stream(request.scope, request.receive, send, allowed=takes_events)
        try:
            if isinstance(posted, list) and version == _WITH_BATCHES:
                await self._batch(request, posted, stream, send)
                return True
            message = _message(posted)
            if message is None or getattr(message, "method", _CANCELLED) not in (*CALLING, "initialize", _CANCELLED):
                return False
            reply = await self._take(request, version, message, stream)
            hello = isinstance(message, types.JSONRPCRequest) and message.method == "initialize"
            session = session_for(posted.get("params")) if hello else None
            await stream.end(reply or [], {SESSION_HEADER: session} if session else None)
            return True
        finally:
            stream.close()

    async def _batch(self, request: Request, posted: list[Any], stream: Stream, send: Send) -> None:
        fault = None
        if not 0 < len(posted) <= MAX_BATCH:
            fault = f"A batch holds 1 to {MAX_BATCH} messages."
        elif len(posted) > 1 and "idempotency-key" in request.headers:
            fault = "The header Idempotency-Key names one call. In a batch, give each call its own key."
        if fault:
            return await JSONResponse(_invalid(None, fault), 400)(request.scope, request.receive, send)

        async def take(message: types.JSONRPCMessage | None) -> Reply | None:
            if message is None:
                return _invalid(None, "This is no JSON-RPC message.")
            if isinstance(message, types.JSONRPCRequest) and message.method == "initialize":
                return _invalid(message.id, "initialize cannot be part of a batch.")
            return await self._take(request, _WITH_BATCHES, message, stream)

        replies = await asyncio.gather(*(take(_message(it)) for it in posted))
        return await stream.end([reply for reply in replies if reply])

    async def _take(
        self, request: Request, version: str, message: types.JSONRPCMessage, stream: Stream
    ) -> Reply | None:
        if isinstance(message, types.JSONRPCRequest):
            return await _serve(self._server, request, version, message, stream)
        if not isinstance(message, types.JSONRPCNotification):
            await self._driver.take(request, message)
        elif (
            message.method == _CANCELLED and (given_up := cancelled_request_id_from_params(message.params)) is not None
        ):
            await self._driver.sessions.cancel(request, given_up)
        return None


async def answer_call(server: Server[Any], request: Request, body: bytes) -> Response | None:
    """One `tools/call` as plain JSON, or None for anything else. For a program that serves its own endpoint."""
    version = request.headers.get("mcp-protocol-version", types.DEFAULT_NEGOTIATED_VERSION)
    if version not in HANDSHAKE_PROTOCOL_VERSIONS or request.method != "POST" or not check_accept_headers(request)[0]:
        return None
    try:
        asked = types.JSONRPCRequest.model_validate_json(body)
    except ValueError:
        return None
    if asked.method != "tools/call":
        return None
    request.scope.setdefault("state", {})[STREAM] = mute = Stream(
        request.scope, request.receive, empty_send, allowed=False
    )
    return Response(to_json(await _serve(server, request, version, asked, mute)), media_type="application/json")


async def _serve(
    server: Server[Any], request: Request, version: str, asked: types.JSONRPCRequest, stream: Stream
) -> Reply:
    exchange, connection = _OneExchange(request, asked, stream), Connection.from_envelope(version, None, None)
    reply: Reply = {"jsonrpc": "2.0", "id": asked.id}
    try:
        result = await serve_one(server, exchange, asked.method, asked.params, connection=connection, lifespan_state={})
    except Created as task:
        result = task.result
    except Exception as error:
        return {**reply, "error": modern_error_data(error).model_dump(mode="json", exclude_none=True)}
    if asked.method == "initialize" and result["protocolVersion"] == FIRST_WITH_TASKS:
        result["capabilities"]["tasks"] = tasks.CAPABILITY
    return {**reply, "result": result}


def _message(posted: Any) -> types.JSONRPCMessage | None:
    try:
        if isinstance(posted, dict) and "method" in posted and "id" in posted:
            # Or one with a bad id would pass for a notification.
            return types.JSONRPCRequest.model_validate(posted)
        return types.jsonrpc_message_adapter.validate_python(posted)
    except ValueError:
        return None


def _invalid(request_id: types.RequestId | None, text: str) -> Reply:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": types.INVALID_REQUEST, "message": text}}
