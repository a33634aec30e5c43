"""A server on the official SDK, with sessions and event streams: `python sdk_server.py PORT`."""

import base64
import sys

import mcp_types as types
import uvicorn
from mcp.server.lowlevel import Server

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(range(256))).decode()
TEXT = types.TextContent(text="Some words.")
IMAGE = types.ImageContent(data=PNG, mime_type="image/png")
AUDIO = types.AudioContent(data=base64.b64encode(b"RIFF....WAVE").decode(), mime_type="audio/wav")
NOTE = types.EmbeddedResource(resource=types.TextResourceContents(uri="test://note", mime_type="text/plain", text="Hi"))
RESULTS = {
    "test_simple_text": types.CallToolResult(content=[TEXT]),
    "test_image_content": types.CallToolResult(content=[IMAGE]),
    "test_audio_content": types.CallToolResult(content=[AUDIO]),
    "test_embedded_resource": types.CallToolResult(content=[NOTE]),
    "test_multiple_content_types": types.CallToolResult(content=[TEXT, IMAGE, NOTE]),
    "test_error_handling": types.CallToolResult(content=[TEXT], is_error=True),
    "json_schema_2020_12_tool": types.CallToolResult(content=[TEXT]),
}
DIALECT = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"type": "object", "properties": {"city": {"type": "string"}}}},
    "properties": {"address": {"$ref": "#/$defs/address"}},
    "additionalProperties": False,
}


async def list_tools(context, params):
    schemas = {name: {"type": "object"} if name.startswith("test_") else DIALECT for name in RESULTS}
    tools = [types.Tool(name=name, description=f"The {name} tool.", input_schema=it) for name, it in schemas.items()]
    return types.ListToolsResult(tools=tools)


async def call_tool(context, params):
    print("called", params.name, flush=True)
    return RESULTS[params.name]


if __name__ == "__main__":
    app = Server("fixtures", on_list_tools=list_tools, on_call_tool=call_tool).streamable_http_app()
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
