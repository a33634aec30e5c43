"""A tool read as an operation: what it does, to what, and what it answers with."""

import functools
import re
from typing import Any, NamedTuple

from core.catalog.tools import Tool
from core.discovery.intents import Intent, intent_of_tool
from core.discovery.text import split_identifier, stem

MAX_RESULTS = 40
_NAMESPACE = re.compile(r".*?(?:__|[./])")


class Operation(NamedTuple):
    intent: Intent
    # Both empty but for HTTP.
    method: str
    path: str
    # The stems of its name, without its family's.
    words: tuple[str, ...]
    # The names of its result's fields.
    results: tuple[str, ...]

    @property
    def literal_path(self) -> str:
        return re.sub(r"/?\$?\{[^}]*\}", "", self.path)


@functools.lru_cache(20_000)
def nouns(identifier: str) -> tuple[str, ...]:
    return tuple(map(stem, split_identifier(identifier).lower().split()))


def family_of(tool: Tool) -> str:
    """The start of its name that it shares with the other tools of its API or server, if there is one."""
    if namespace := _NAMESPACE.match(tool.name):
        return namespace[0]
    # An import gives its name to each tool twice: as a prefix and as a tag.
    return next((f"{tag}_" for tag in tool.tags[:1] if tool.name.startswith(f"{tag}_")), "")


def operation_of(tool: Tool) -> Operation:
    method, path = next(((act.method, act.path) for act in tool.acts if act.method), ("", ""))
    name = tool.name.removeprefix(family_of(tool))
    intent = "read" if tool.is_read else intent_of_tool(name, tool.description, method)
    return Operation(intent, method, path.partition("?")[0].rstrip("/"), nouns(name), _results(tool.output_schema))


def arguments_of(tool: Tool) -> dict[str, Any]:
    arguments = tool.input_schema.get("properties")
    return arguments if isinstance(arguments, dict) else {}


def _results(schema: Any) -> tuple[str, ...]:
    if isinstance(schema, dict) and isinstance(schema.get("items"), dict):
        schema = schema["items"]
    fields = schema.get("properties") if isinstance(schema, dict) else None
    return tuple(fields)[:MAX_RESULTS] if isinstance(fields, dict) else ()
