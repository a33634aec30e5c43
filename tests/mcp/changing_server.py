"""A server whose resources change on request, built with the official SDK: `python changing_server.py PORT`.

`/mcp` speaks 2025, where a change is told to the session that made it. `/2026` has no handshake, and no sessions.
It prints each subscription as it starts and ends.
"""

import itertools
import sys

import mcp_types as types
import uvicorn
from mcp.server.lowlevel import Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourcesListChanged, ResourceUpdated
from mcp.shared.exceptions import MCPError
from starlette.responses import JSONResponse

bus = InMemorySubscriptionBus()
listen = ListenHandler(bus)
editions = itertools.count()
ANY = {"type": "object"}
described = {"steady": "As imported."}


def note(*words):
    print(*words, flush=True)


async def list_tools(context, params):
    tools = {"touch": "Changes a resource.", "add": "Adds a resource.", "redefine": "Changes a tool.", **described}
    return types.ListToolsResult(tools=[types.Tool(name=it, description=tools[it], input_schema=ANY) for it in tools])


async def call_tool(context, params):
    session, modern = context.session, context.protocol_version >= "2026"
    if params.name == "touch":
        for uri in params.arguments["uris"]:
            await (bus.publish(ResourceUpdated(uri)) if modern else session.send_resource_updated(uri))
    elif params.name == "add":
        await (bus.publish(ResourcesListChanged()) if modern else session.send_resource_list_changed())
    else:
        described["steady"] = params.arguments["text"]
        await session.send_tool_list_changed()
    return types.CallToolResult(content=[])


async def read(context, params):
    return types.ReadResourceResult(contents=[types.TextResourceContents(uri=params.uri, text=str(next(editions)))])


async def subscribe(context, params):
    if params.uri.startswith("fixed:"):
        raise MCPError(types.INVALID_PARAMS, "It never changes.")
    note("subscribed", params.uri)
    return types.EmptyResult()


async def unsubscribe(context, params):
    note("unsubscribed", params.uri)
    return types.EmptyResult()


async def on_listen(context, params):
    for uri in (uris := params.notifications.resource_subscriptions or ()):
        note("subscribed", uri)
    try:
        return await listen(context, params)
    finally:
        for uri in uris:
            note("unsubscribed", uri)


served = Server(
    "changing",
    on_list_tools=list_tools,
    on_call_tool=call_tool,
    on_read_resource=read,
    on_subscribe_resource=subscribe,
    on_unsubscribe_resource=unsubscribe,
    on_subscriptions_listen=on_listen,
).streamable_http_app()


async def app(scope, receive, send):
    if scope.get("path") == "/2026":
        if (b"mcp-protocol-version", b"2026-07-28") not in scope["headers"]:
            error = {"code": types.METHOD_NOT_FOUND, "message": "No handshake."}
            return await JSONResponse({"jsonrpc": "2.0", "id": 1, "error": error})(scope, receive, send)
        scope = {**scope, "path": "/mcp"}
    return await served(scope, receive, send)


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="critical")
