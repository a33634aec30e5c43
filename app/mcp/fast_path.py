"""A 2025 `tools/call`, run by the SDK's server without the streams and tasks that its transport makes for each request.

Those take two thirds of the endpoint's time. Anything unusual is left to that transport, but for the `initialize` of a
client that takes URL elicitations, whose answer needs a header that the transport would not set.
"""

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
from mcp.shared.message import ServerMessageMetadata
from mcp.shared.transport_context import TransportContext
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic import ValidationError
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response

from app.mcp.elicitation import SESSION_HEADER, has_session, session_for

_TRANSPORT = TransportContext(kind="streamable-http", can_send_request=False)


class _OneExchange:
    """The SDK's `DispatchContext`, for a request whose only answer is its result."""

    transport = _TRANSPORT
    can_send_request = False

    def __init__(self, request: Request, request_id: types.RequestId) -> None:
        self.request_id = request_id
        self.message_metadata = ServerMessageMetadata(request_context=request)
        self.cancel_requested = anyio.Event()

    async def send_raw_request(
        self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None
    ) -> dict[str, Any]:
        raise NoBackChannelError(method)

    async def notify(self, method: str, params: Mapping[str, Any] | None, opts: CallOptions | None = None) -> None:
        pass

    async def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        pass


async def answer_call(server: Server[Any], request: Request, body: bytes) -> Response | None:
    version = request.headers.get("mcp-protocol-version", types.DEFAULT_NEGOTIATED_VERSION)
    if request.method == "GET" and has_session(request):
        # With a session id, a client opens a stream on which nothing would ever be sent.
        return Response(status_code=405, headers={"Allow": "POST"})
    if version not in HANDSHAKE_PROTOCOL_VERSIONS or request.method != "POST" or not check_accept_headers(request)[0]:
        return None
    try:
        asked = types.JSONRPCRequest.model_validate_json(body)
    except ValidationError:
        return None
    session = session_for(asked.params) if asked.method == "initialize" else None
    if asked.method != "tools/call" and not session:
        return None
    exchange, connection = _OneExchange(request, asked.id), Connection.from_envelope(version, None, None)
    reply: dict[str, Any] = {"jsonrpc": "2.0", "id": asked.id}
    try:
        reply["result"] = await serve_one(
            server, exchange, asked.method, asked.params, connection=connection, lifespan_state={}
        )
    except Exception as error:
        reply["error"] = modern_error_data(error).model_dump(mode="json", exclude_none=True)
    return Response(
        to_json(reply), headers={SESSION_HEADER: session} if session else None, media_type="application/json"
    )
