"""Answers for a tool that is listed with an `outputSchema`. Clients throw away one whose structure does not fit it."""

import asyncio
from typing import Any

import mcp_types as types

from activities.adapters.mcp.results import BLOCKS
from agent_reach import Result
from app.mcp.files import bytes_by_digest
from core.base.errors import InvalidArguments
from core.catalog.schemas import validate_arguments
from core.catalog.tools import Tool

_NO_FIT = (
    "The call has succeeded, so do not make it again. It is marked as an error only because its data, as it is given "
    "here, does not fit the tool's output schema."
)


async def keep_promise(answer: types.CallToolResult, result: Result, schema: dict[str, Any]) -> None:
    """Only an error may come without the structure, so whatever has none that fits is marked as one."""
    if not result.ok:
        answer.is_error = True
        return
    data = result.data
    if isinstance(data, dict):
        data = {key: value for key, value in data.items() if key != BLOCKS}
    if result.truncated or result.stored_files or not isinstance(data, dict):
        data = await asyncio.to_thread(_fitting, data, answer.content, schema)
    if data is None:
        answer.is_error = True
        answer.content.insert(0, types.TextContent(text=_NO_FIT))
    else:
        answer.structured_content = data


def without_structure(answer: types.CallToolResult) -> types.CallToolResult:
    """The TypeScript client checks an error's structure too."""
    return types.CallToolResult(content=answer.content, is_error=True, _meta=answer.meta)


def _fitting(data: Any, blocks: list[types.ContentBlock], schema: dict[str, Any]) -> Any:
    data = _with_bytes(data, bytes_by_digest(blocks))
    try:
        validate_arguments(Tool(name="the result", input_schema=schema), data)
    except InvalidArguments:
        return None
    return data


def _with_bytes(value: Any, by_digest: dict[str, str]) -> Any:
    """Where the server had bytes, the stored result has a file."""
    if isinstance(value, list):
        return [_with_bytes(item, by_digest) for item in value]
    if not isinstance(value, dict):
        return value
    if "file" in value and (encoded := by_digest.get(str(value.get("sha256")))):
        return encoded
    return {key: _with_bytes(item, by_digest) for key, item in value.items()}
