"""The catalog's tools as `/mcp?tools=all` lists them."""

import asyncio
from base64 import urlsafe_b64decode, urlsafe_b64encode
from bisect import bisect_right
from functools import lru_cache

import mcp_types as types
from mcp import MCPError

from agent_reach.names import REWRITTEN, Renaming, exported_name, listed_argument
from agent_reach.schemas import REFUSED_AT_TOP, portable_schema, renaming
from app.mcp.builtin_tools import AS_TASK, FIXED_NAMES, FOLLOWING
from app.services.tools import in_order
from core.calls.checks import deprecation
from core.catalog.catalog import Catalog
from core.catalog.offerings import only_tools
from core.catalog.tools import Tool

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
        known |= await asyncio.to_thread(lambda: {tool.name: _definition(tool) for tool in new})
    more = start + PAGE_TOOLS < len(names)
    return types.ListToolsResult(
        tools=[*(known[name] for name in page), *(() if cursor else FOLLOWING)],
        next_cursor=urlsafe_b64encode(page[-1].encode()).decode() if more else None,
    )


@lru_cache(maxsize=1)
def _definitions(catalog: Catalog) -> dict[str, types.Tool]:
    return {}


def _definition(tool: Tool) -> types.Tool:
    """With no `outputSchema`: clients enforce it, and a trimmed, masked, cut or pending result would break it."""
    schema, name = tool.input_schema, listed_name(tool.name)
    # Clients hand a schema to their model's provider as it is. One that names its dialect was written for that.
    as_written = "$schema" in schema and schema.get("type") == "object" and not schema.keys() & REFUSED_AT_TOP
    as_written = as_written and not renaming(schema, listed_argument)
    return types.Tool(
        name=name,
        title=tool.name if name != tool.name else None,
        description=" ".join((tool.description or tool.name, *deprecation(tool))),
        input_schema=schema if as_written else portable_schema(schema, listed_argument),
        annotations=types.ToolAnnotations(
            read_only_hint=tool.is_read, destructive_hint=not tool.is_read, idempotent_hint=tool.is_read
        ),
        execution=AS_TASK,
    )
