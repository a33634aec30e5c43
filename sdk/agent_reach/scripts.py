"""The tool by which a model runs a script, the same over MCP and in every framework."""

from typing import Any

from agent_reach.tools import Tool

DESCRIPTION = (
    "Run Python that calls tools, to page, filter, add up or repeat. Only its last expression and what it prints "
    'come back. `await call("tool", {"name": value})` gives the data or raises ToolError. `await result(...)` gives '
    "{status, data, error, next_page} and never raises. `asyncio.gather` runs calls at once. "
    'A call may add `undo={"tool": ..., "arguments": {"id": {"$from": "data.id"}}}`, made if the script fails. '
    "It can import json, re, math, datetime and collections, and has no files, network or `yield`."
)
FIELDS: dict[str, Any] = {
    "code": {"type": "string", "description": "The script."},
    "dry_run": {"type": "boolean", "description": "Perform the reads, and only list the writes."},
}


class ScriptTool(Tool):
    name: str = "(script)"
    description: str = DESCRIPTION
    input_schema: dict[str, Any] = {"type": "object", "properties": FIELDS, "required": ["code"]}

    @property
    def exported_name(self) -> str:
        return "run_script"
