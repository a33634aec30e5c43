"""The catalog's tools as `/mcp?tools=all` lists them."""

import asyncio
from base64 import urlsafe_b64decode, urlsafe_b64encode
from bisect import bisect_right
from contextlib import suppress
from functools import lru_cache
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.shared.inbound import X_MCP_HEADER_KEY, find_invalid_x_mcp_header
from pydantic import ValidationError

from agent_reach.names import REWRITTEN, Renaming, exported_name, listed_argument
from agent_reach.schemas import REFUSED_AT_TOP, portable_schema, renaming
from app.mcp.builtin_tools import AS_TASK, FIXED_NAMES, FOLLOWING
from app.services.tools import in_order
from core.calls.checks import deprecation
from core.catalog.catalog import Catalog
from core.catalog.kinds.mcp import is_destructive, is_read_only
from core.catalog.offerings import only_tools
from core.catalog.tools import Tool
from core.policy.access import policies_naming

# Large, because some clients read only the first page.
PAGE_TOOLS = 1000
AS_THEY_ARE = Renaming()


def listed_name(name: str) -> str:
    # No tool's name holds a line break, so one that is named like a fixed tool gets a name that is no other's.
    return exported_name(f"{name}\n" if name in FIXED_NAMES else name)


def own_name(catalog: Catalog, name: str) -> str:
    """The catalog's name for a listed one. Any other name is taken to be the catalog's already."""
    return _rewritten(catalog).get(name, name) if REWRITTEN.fullmatch(name) else name


@lru_cache(maxsize=1)
def _rewritten(catalog: Catalog) -> dict[str, str]:
    return {listed: name for name in catalog.tools if (listed := listed_name(name)) != name}


def renaming_of(catalog: Catalog, name: str) -> Renaming:
    known = _renamings(catalog)
    if name not in known and name in catalog.tools:
        known[name] = renaming(catalog.tools[name].input_schema, listed_argument)
    return known.get(name, AS_THEY_ARE)


@lru_cache(maxsize=1)
def _renamings(catalog: Catalog) -> dict[str, Renaming]:
    return {}


async def page_of(catalog: Catalog, allowed: frozenset[str], cursor: str | None) -> types.ListToolsResult:
    names = in_order(only_tools(catalog, allowed))
    try:
        start = bisect_right(names, urlsafe_b64decode(cursor).decode()) if cursor else 0
    except ValueError:
        raise MCPError(code=types.INVALID_PARAMS, message="The cursor is not one that this server gave.") from None
    page, known = names[start : start + PAGE_TOOLS], _definitions(catalog)
    if new := [catalog.tools[name] for name in page if name not in known]:
        known |= await asyncio.to_thread(lambda: {tool.name: _definition(catalog, tool) for tool in new})
    more = start + PAGE_TOOLS < len(names)
    return types.ListToolsResult(
        tools=[*(known[name] for name in page), *(() if cursor else FOLLOWING)],
        next_cursor=urlsafe_b64encode(page[-1].encode()).decode() if more else None,
    )


@lru_cache(maxsize=1)
def _definitions(catalog: Catalog) -> dict[str, types.Tool]:
    return {}


def as_its_server_lists(catalog: Catalog, name: str) -> dict[str, Any] | None:
    """What `import mcp` has kept of a tool's listing, beside its description and schemas."""
    route = catalog.routes.get(name)
    return route.legs[0].operation.get("listed") if route and route.legs else None


def promised_output(catalog: Catalog, name: str) -> dict[str, Any] | None:
    """Clients enforce an `outputSchema`, so only a server's own is listed, where its results pass unchanged."""
    tool = catalog.tools.get(name)
    if tool is None or not tool.output_schema or as_its_server_lists(catalog, name) is None:
        return None
    changed = tool.fields_preserved or tool.compress or tool.fallback or tool.reply_as == "file"
    ruled = any(policy.mask_fields or policy.requires_approval for policy in policies_naming(catalog, tool))
    return None if changed or ruled or tool.output_schema.get("type") != "object" else tool.output_schema


def schema_with_headers(catalog: Catalog, name: str) -> dict[str, Any] | None:
    """The listed input schema of a tool that wants arguments repeated in headers."""
    if not (as_its_server_lists(catalog, name) or {}).get("headers"):
        return None
    if name not in (known := _definitions(catalog)):
        known[name] = _definition(catalog, catalog.tools[name])
    return known[name].input_schema


def _definition(catalog: Catalog, tool: Tool) -> types.Tool:
    schema, name = tool.input_schema, listed_name(tool.name)
    # Clients hand a schema to their model's provider as it is. One that names its dialect was written for that.
    as_written = "$schema" in schema and schema.get("type") == "object" and not schema.keys() & REFUSED_AT_TOP
    as_written = as_written and not renaming(schema, listed_argument)
    definition = types.Tool(
        name=name,
        title=tool.name if name != tool.name else None,
        description=" ".join((tool.description or tool.name, *deprecation(tool))),
        input_schema=schema if as_written else portable_schema(schema, listed_argument),
        output_schema=promised_output(catalog, tool.name),
        annotations=types.ToolAnnotations(
            read_only_hint=tool.is_read, destructive_hint=not tool.is_read, idempotent_hint=tool.is_read
        ),
        execution=AS_TASK,
    )
    if (listed := as_its_server_lists(catalog, tool.name)) is not None:
        # One malformed tool would have a client refuse the whole list.
        with suppress(ValidationError, AttributeError, TypeError):
            definition = _with_listed(definition, tool, listed)
    return definition


def _with_listed(definition: types.Tool, tool: Tool, listed: dict[str, Any]) -> types.Tool:
    fields = definition.model_dump(by_alias=True, exclude_none=True)
    fields |= {key: listed[key] for key in ("title", "icons") if key in listed and key not in fields}
    # The configuration has the last word on what a tool does.
    if is_read_only(listed) == tool.is_read and (tool.is_read or is_destructive(listed) == tool.destructive):
        fields["annotations"] = listed.get("annotations")
    for header, path in listed.get("headers", {}).items():
        argument = fields["inputSchema"]
        for key in path:
            argument = argument.get("properties", {}).get(key, {})
        argument[X_MCP_HEADER_KEY] = header
    if find_invalid_x_mcp_header(fields["inputSchema"]):
        fields["inputSchema"] = definition.input_schema
    return types.Tool.model_validate(fields)
