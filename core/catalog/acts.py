"""What a tool does, as conditions see it: each leg's method, path and type of target, and whether it destroys."""

import re
from collections.abc import Iterable

from core.base.variables import REFERENCE
from core.catalog.kinds.base import Operation
from core.catalog.kinds.http import HttpOperation
from core.catalog.tools import Tool
from core.messages.tool import Act

PYTHON = Act(target_type="python")
# It does nothing itself: each of its steps and compensations is a call, which rules and policies meet in turn.
CHAIN = Act(target_type="chain")

_BEFORE_QUERY = re.compile(rf"(?:{REFERENCE.pattern}|[^?#])*")


def act_of(target_type: str, operation: Operation, *, python: bool) -> Act:
    if not isinstance(operation, HttpOperation):
        return Act(target_type=target_type)
    # A Python adapter sends what it likes, so the default of GET says nothing about it.
    method = "" if python and "method" not in operation.model_fields_set else operation.method
    path = _BEFORE_QUERY.match(operation.path)
    return Act(target_type=target_type, method=method, path=path[0] if path else "")


def with_acts(tool: Tool, acts: Iterable[Act]) -> Tool:
    return settled(tool.model_copy(update={"acts": tuple(dict.fromkeys(acts))}))


def settled(tool: Tool) -> Tool:
    """With `destructive` worked out. What is worked out does not count as set, so an overlay can have it redone."""
    if deletes(tool):
        destructive = True
    elif "destructive" in tool.model_fields_set:
        return tool
    else:
        # As in MCP itself, where a tool that is not read-only is destructive unless it says otherwise.
        destructive = not tool.is_read and any(act.target_type == "mcp" for act in tool.acts)
    if destructive == tool.destructive:
        return tool
    return Tool.model_construct(tool.model_fields_set, **{**vars(tool), "destructive": destructive})


def deletes(tool: Tool) -> bool:
    return any(act.method == "DELETE" for act in tool.acts)
