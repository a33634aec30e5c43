"""The tools that a caller may see: listed, or found by task."""

import asyncio
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import Any

from core.auth.identity import Caller, Subject
from core.auth.switches import Switches
from core.base.errors import UnknownTool
from core.base.model import Frozen
from core.base.paging import Page
from core.catalog.catalog import Catalog
from core.catalog.live import LiveCatalog
from core.catalog.offerings import only_tools
from core.catalog.tools import Action, Idempotency, Tool
from core.discovery.browsing import Browsed, BrowseRequest, one_page, one_tool
from core.discovery.messages import Discovered, DiscoverRequest
from core.discovery.service import Discovery
from core.policy.access import subject_for, visible_tools
from core.registry.pins import Pins


class ToolView(Frozen):
    name: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None
    action: Action
    idempotency: Idempotency
    permissions: tuple[str, ...]
    category: str
    tags: tuple[str, ...]
    owner: str
    version: str
    state: str
    sunset: date | None
    successor: str | None

    @classmethod
    def of(cls, tool: Tool) -> "ToolView":
        return cls(**{name: getattr(tool, name) for name in cls.model_fields})


@lru_cache(maxsize=16)
def in_order(names: frozenset[str]) -> list[str]:
    return sorted(names)


@dataclass(frozen=True)
class Tools:
    live: LiveCatalog
    switches: Switches
    discovery: Discovery
    # Tools that their MCP server has changed since they were imported.
    held: Callable[[], frozenset[str]]
    pins: Pins

    def visible(self, caller: Caller, user: dict[str, Any] | None = None) -> tuple[Catalog, Subject, frozenset[str]]:
        """With the entries for prompts and resources, which `only_tools` leaves out."""
        self.switches.check(caller)
        catalog = self.live.current
        subject = subject_for(catalog, caller, user)
        off = self.switches.tools_off(catalog) | self.held() | self.pins.passed_over(catalog, caller)
        return catalog, subject, visible_tools(catalog, subject, off)

    def list(self, caller: Caller, *, cursor: str | None = None, limit: int = 100) -> Page[ToolView]:
        catalog, _, allowed = self.visible(caller)
        names = in_order(only_tools(catalog, allowed))
        start = bisect_right(names, cursor or "")
        found = [ToolView.of(catalog.tools[name]) for name in names[start : start + limit + 1]]
        return Page[ToolView].of(found, limit, lambda tool: tool.name)

    def get(self, caller: Caller, name: str) -> ToolView:
        catalog, _, allowed = self.visible(caller)
        return ToolView.of(self._named(catalog, caller, allowed, name))

    async def browse(self, caller: Caller, request: BrowseRequest) -> Browsed:
        catalog, subject, allowed = self.visible(caller, request.user)
        if request.tool:
            tool = self._named(catalog, caller, allowed, request.tool)
            return await asyncio.to_thread(one_tool, catalog, subject, tool, request)
        return await asyncio.to_thread(one_page, catalog, subject, only_tools(catalog, allowed), request)

    def _named(self, catalog: Catalog, caller: Caller, allowed: frozenset[str], name: str) -> Tool:
        name = self.pins.resolve(catalog, caller, name)
        if name not in only_tools(catalog, allowed):
            raise UnknownTool("No tool of that name is open to you.")
        return catalog.tools[name]

    async def discover(self, caller: Caller, request: DiscoverRequest, *, over_mcp: bool = False) -> Discovered:
        catalog, subject, allowed = self.visible(caller, request.user)
        return await self.discovery.discover(catalog, subject, only_tools(catalog, allowed), request, over_mcp=over_mcp)
