"""The stored files that a call's arguments name."""

from typing import Any

from pydantic_core import to_json

from core.base.errors import InvalidArguments
from core.catalog.catalog import Catalog
from core.catalog.tools import Tool
from core.files.handles import KEY, handles_at, handles_in, with_handles
from core.messages.call import Call
from core.messages.plan import Plan

MAX_FILES = 100
_MARK = f'"{KEY}"'.encode()


def spelt_as_handles(tool: Tool, call: Call) -> Call:
    if not tool.file_arguments:
        return call
    shown = call.shown_arguments and with_handles(call.shown_arguments, tool.file_arguments)
    arguments = with_handles(call.arguments, tool.file_arguments)
    return call.model_copy(update={"arguments": arguments, "shown_arguments": shown})


def named_files(catalog: Catalog, plan: Plan) -> frozenset[str]:
    """Raises `InvalidArguments` for a handle that would reach the target as JSON, and not as the file."""
    arguments: dict[str, Any] = plan.call.arguments
    if _MARK not in to_json(arguments):
        return frozenset()
    # A chain's input is on its way to steps, which are checked in their turn.
    if plan.chain:
        ids = list(handles_in(arguments))
    else:
        places = catalog.tools[plan.tool.name].file_arguments
        ids = handles_at(arguments, places)
        for name, value in arguments.items():
            if len(list(handles_in(value))) > len(handles_at(arguments, places & {name})):
                others = f" Those that do: {', '.join(sorted(places))}." if places else ""
                raise InvalidArguments(f"'{name[:100]}' takes no file in that place.{others}")
    if len(ids) > MAX_FILES:
        raise InvalidArguments(f"A call may name at most {MAX_FILES} files.")
    return frozenset(ids)
