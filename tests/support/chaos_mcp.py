"""The chaos test's MCP server: the official SDK's, with one write that it always carries out, whatever it answers."""

import asyncio
import threading

import mcp_types as types
import uvicorn
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError
from starlette.responses import JSONResponse

from app.embedded.ports import free_port
from tests.support.waiting import eventually

TOOL = "mcp_write"
# Each tempts a gateway to believe that the write did not run, or to send the next one into a session that is gone.
MISLEADING = ("is_error", "invalid_params", "session_400", "lost_session", "lost_session_400")
MOODS = {"answer": 38, "dawdle": 8, "late": 4, **dict.fromkeys(MISLEADING, 10)}
_SESSION = b"mcp-session-id"


class McpTarget:
    """`arrive(job, call_id)` logs a write, and returns its mood and how long its answer takes."""

    def __init__(self, arrive, *, streams):
        self._arrive, self._lost = arrive, set()
        server = Server("chaos", on_list_tools=self._list_tools, on_call_tool=self._call_tool)
        self._app = server.streamable_http_app(json_response=not streams)
        port = free_port()
        self.url = f"http://127.0.0.1:{port}/mcp"
        options = {"interface": "asgi3", "log_level": "critical", "timeout_graceful_shutdown": 1}
        self._server = uvicorn.Server(uvicorn.Config(self._serve, port=port, timeout_keep_alive=600, **options))
        self._thread = threading.Thread(target=self._server.run, daemon=True)

    def __enter__(self):
        self._thread.start()
        eventually(lambda: self._server.started)
        return self

    def __exit__(self, *_):
        self._server.should_exit = True
        self._thread.join(30)

    async def _list_tools(self, context, params):
        return types.ListToolsResult(tools=[types.Tool(name=TOOL, input_schema={"type": "object"})])

    async def _call_tool(self, context, params):
        headers, job = context.request.headers, params.arguments["job"]
        mood, delay = self._arrive(job, headers["X-Invocation-Id"])
        context.request.scope["moods"].append(mood)
        if mood.startswith("lost_session"):
            self._lost.add(headers[_SESSION.decode()].encode())
        await asyncio.sleep(delay)
        if mood == "invalid_params":
            raise MCPError(types.INVALID_PARAMS, "Invalid structured content for the tool's output.")
        if mood == "is_error":
            return types.CallToolResult(content=[types.TextContent(text="Output validation error.")], is_error=True)
        return types.CallToolResult(content=[], structured_content={"job": job})

    async def _serve(self, scope, receive, send):
        """Holds the SDK's answer back, because its status is sent before the tool has run."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # The SDK itself then answers as it does for any session that it does not know.
        headers = [(name, b"lost" if name == _SESSION and it in self._lost else it) for name, it in scope["headers"]]
        moods, held = [], []

        async def hold(message):
            held.append(message)

        await self._app({**scope, "headers": headers, "moods": moods}, receive, hold)
        if moods and moods[0].endswith("_400"):
            error = {"code": -32000, "message": "The checkout session could not be closed."}
            return await JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, 400)(scope, receive, send)
        for message in held:
            await send(message)
        return None
