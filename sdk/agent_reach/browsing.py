"""Browsing the tools when a search misses: what the gateway answers, and how a model asks and is told."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import Field

from agent_reach.records import Answer
from agent_reach.tool_calls import read_arguments
from agent_reach.tools import Tool

NAME = "browse_tools"
DESCRIPTION = (
    "Use when a search finds no fitting tool. With no arguments, lists the groups of tools; with `group`, "
    "that group's tools; with `tool`, that tool's full schema."
)
ARGUMENTS: dict[str, Any] = {
    "group": {"type": "string"},
    "tool": {"type": "string"},
    "cursor": {"type": "string", "description": "The next_cursor of the page before."},
}
DEFINITIONS = (
    {"name": NAME, "description": DESCRIPTION, "input_schema": {"type": "object", "properties": ARGUMENTS}},
    {
        "name": "call_tool",
        "description": f"Call a tool that {NAME} showed, with arguments that fit its input schema.",
        "input_schema": {
            "type": "object",
            "properties": {"tool": {"type": "string"}, "arguments": {"type": "object", "additionalProperties": True}},
            "required": ["tool"],
        },
    },
)
NO_CALL = "Error invalid_arguments: `tool` should be a name, and `arguments` an object. Correct them and call again."


class Group(Answer):
    name: str
    count: int
    about: str = ""


class Summary(Answer):
    name: str
    description: str = ""


class Browsed(Answer):
    """One page. Pass `next_cursor` as `cursor` to get the next."""

    groups: list[Group] = Field(default_factory=list)
    tools: list[Summary] = Field(default_factory=list)
    tool: Tool | None = None
    count: int = 0
    signatures: str | None = None
    next_cursor: str | None = None


def meant(tool: Tool, arguments: dict[str, Any]) -> tuple[Tool, dict[str, Any]] | None:
    """The call that a model means: this one, or for `call_tool` the one that it names. None if it names none."""
    if tool._stands_for != "call":
        return tool, arguments
    name, inner = arguments.get("tool"), read_arguments(arguments.get("arguments"))
    if not isinstance(name, str) or inner is None:
        return None
    named = Tool(name=name)
    named._context = tool._context
    return named, inner


def describe_browsed(answer: Mapping[str, Any]) -> str:
    """For a model. Where there are signatures, they stand for the tools."""
    said = {key: value for key, value in answer.items() if value or key == "count"}
    if not (signatures := said.pop("signatures", None)):
        return _compact(said)
    rest = {key: said[key] for key in ("groups", "next_cursor") if key in said}
    return f"# {_compact(rest)}\n{signatures}" if rest else str(signatures)


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
