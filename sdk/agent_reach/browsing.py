"""Browsing the tools when a search misses: what the gateway answers, and how a model asks and is told."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import Field

from agent_reach.records import Answer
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


def describe_browsed(answer: Mapping[str, Any]) -> str:
    """For a model. Where there are signatures, they stand for the tools."""
    said = {key: value for key, value in answer.items() if value or key == "count"}
    if not (signatures := said.pop("signatures", None)):
        return _compact(said)
    rest = {key: said[key] for key in ("groups", "next_cursor") if key in said}
    return f"# {_compact(rest)}\n{signatures}" if rest else str(signatures)


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
