"""A model's tool call, in each provider's form, and the message that answers it."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from agent_reach.flows import given


@dataclass(frozen=True)
class ToolCall:
    name: str
    # None when the model wrote something that is not a JSON object.
    arguments: dict[str, Any] | None
    # From the text for the model, and whether it tells of an error.
    reply: Callable[[str, bool], dict[str, Any]]
    # Whether this provider's export gives arguments other names.
    renamed: bool = True


def read_tool_call(tool_call: Any) -> ToolCall:
    """Takes a provider's own object, or the same as a dictionary."""
    call = tool_call if isinstance(tool_call, Mapping) else tool_call.model_dump()
    call = call.get("function_call") or call.get("functionCall") or call
    if function := call.get("function"):
        return ToolCall(
            function["name"],
            read_arguments(function.get("arguments")),
            lambda text, _: {"role": "tool", "tool_call_id": call.get("id"), "content": text},
            renamed=False,
        )
    if "call_id" in call:
        return ToolCall(
            call["name"],
            read_arguments(call.get("arguments")),
            lambda text, _: {"type": "function_call_output", "call_id": call["call_id"], "output": text},
            renamed=False,
        )
    if "input" in call:
        return ToolCall(
            call["name"],
            read_arguments(call["input"]),
            lambda text, failed: {
                "type": "tool_result",
                "tool_use_id": call["id"],
                "content": text,
                "is_error": failed,
            },
        )
    if "name" in call and "arguments" not in call:
        heading = given({"id": call.get("id"), "name": call["name"]})
        return ToolCall(
            call["name"],
            read_arguments(call.get("args")),
            lambda text, failed: {
                "function_response": {**heading, "response": {"error" if failed else "output": text}}
            },
        )
    raise ValueError(
        "Expected one tool call of OpenAI, one `tool_use` block of Anthropic or one function call of Gemini."
    )


def read_arguments(written: Any) -> dict[str, Any] | None:
    if isinstance(written, str) and written:
        try:
            written = json.loads(written)
        except ValueError:
            return None
    return dict(written) if isinstance(written, Mapping) else {} if written in (None, "") else None
