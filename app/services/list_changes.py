"""Which of a caller's lists differ between two moments. A change that it cannot see tells it nothing."""

import asyncio
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from core.catalog.catalog import Catalog
from core.catalog.offerings import prefix_of

ListKind = Literal["tools", "prompts", "resources"]

_LIST_OF: dict[str, ListKind] = {
    "tool": "tools",
    "prompt": "prompts",
    "resources/read": "resources",
    "resources/list": "resources",
}


@dataclass(frozen=True)
class View:
    catalog: Catalog
    allowed: frozenset[str]


async def changed_lists(before: View, after: View) -> frozenset[ListKind]:
    if before.catalog is after.catalog and before.allowed is after.allowed:
        return frozenset()
    return await asyncio.to_thread(_changed, before, after)


def _changed(before: View, after: View) -> frozenset[ListKind]:
    names = before.allowed ^ after.allowed
    if before.catalog is not after.catalog:
        names |= _redefined(before.catalog, after.catalog) & after.allowed
    kinds = {view.catalog.tools[name].kind for view in (before, after) for name in names & view.allowed}
    return frozenset(_LIST_OF[kind] for kind in kinds if kind in _LIST_OF)


@lru_cache(maxsize=1)
def _redefined(before: Catalog, after: Catalog) -> frozenset[str]:
    return frozenset(it for it in before.tools.keys() & after.tools.keys() if _shown(before, it) != _shown(after, it))


def _shown(catalog: Catalog, name: str) -> object:
    tool = catalog.tools[name]
    shown = (tool.kind, tool.description, tool.input_schema, tool.is_read, tool.state, tool.sunset, tool.successor)
    if tool.kind == "tool":
        return shown
    leg = catalog.routes[name].legs[0]
    if tool.kind == "prompt":
        return shown, leg.operation.get("listed")
    # Rules on reading decide which resources are listed.
    return shown, leg.target.url, leg.target.options.get("command"), prefix_of(leg), catalog.routing.rules
