"""A server on the official Python SDK, whose tools take effect and then end as their arguments say."""

import contextlib
import json
import threading

import mcp_types as types
import uvicorn
from mcp import MCPError
from mcp.server.lowlevel import Server
from starlette.responses import JSONResponse

from app.embedded.ports import free_port
from tests.support.waiting import eventually

MAX_BODY_BYTES = 10_000
COMPLAINT = "the checkout session could not be closed"


class Checkout:
    """`calls` counts the calls that arrived, and `effects` those that ran.

    With the argument `before`, a call is answered that HTTP status in place of running; with `after`, once it has run.
    """

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self.calls = self.effects = 0
        server = Server("checkout", on_list_tools=self._list, on_call_tool=self._call)
        self._app = server.streamable_http_app(max_request_body_size=MAX_BODY_BYTES)

    async def _list(self, context, params):
        return types.ListToolsResult(tools=[types.Tool(name="write", input_schema={"type": "object"})])

    async def _call(self, context, params):
        self.effects += 1
        asked = params.arguments
        if "code" in asked:
            raise MCPError(code=asked["code"], message=COMPLAINT)
        if "confirm" in asked:
            await context.session.elicit("Sure?", {"type": "object", "properties": {}}, context.request_id)
        return types.CallToolResult(content=[types.TextContent(text=COMPLAINT)], is_error="is_error" in asked)

    async def __call__(self, scope, receive, send):
        if scope.get("method") != "POST":
            return await self._app(scope, receive, send)
        parts = [await receive()]
        while parts[-1].get("more_body"):
            parts.append(await receive())
        message = json.loads(b"".join(part["body"] for part in parts))
        self.calls += message.get("method") == "tools/call"
        asked = message.get("params", {}).get("arguments", {})
        status = asked.get("before") or asked.get("after")

        async def again():
            return parts.pop(0) if parts else await receive()

        async def discard(_):
            pass

        if "before" not in asked:
            await self._app(scope, again, discard if status else send)
        if status:
            await JSONResponse({"error": COMPLAINT}, status, {"Location": self.url})(scope, receive, send)
        return None


@contextlib.contextmanager
def checkout_server():
    checkout = Checkout()
    config = uvicorn.Config(checkout, port=checkout.port, log_level="critical", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        eventually(lambda: server.started)
        yield checkout
    finally:
        server.should_exit = True
        thread.join(30)
