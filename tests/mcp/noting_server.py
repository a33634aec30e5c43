"""A server on the official SDK that keeps a note for each session: `python noting_server.py [PORT]`."""

import json
import sys

import anyio
import mcp_types as types
import uvicorn
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

NOTES = {}


async def list_tools(context, params):
    tools = [types.Tool(name=name, input_schema={"type": "object"}) for name in ("write_note", "read_note")]
    return types.ListToolsResult(tools=tools)


async def call_tool(context, params):
    session = context.request.headers["mcp-session-id"] if context.request else "stdio"
    if params.name == "write_note":
        NOTES[session] = params.arguments["note"]
    return types.CallToolResult(content=[types.TextContent(text=json.dumps({"note": NOTES.get(session)}))])


async def over_stdio(server):
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    server = Server("notes", on_list_tools=list_tools, on_call_tool=call_tool)
    if sys.argv[1:]:
        uvicorn.run(server.streamable_http_app(), host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
    else:
        anyio.run(over_stdio, server)
