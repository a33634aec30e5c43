"""Keeps MCP servers in step with the catalog, and reports the tools that no longer match their pins."""

import hashlib
import math
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from activities.adapters.mcp.adapter import McpAdapter, server_key
from activities.adapters.mcp.server import Server
from activities.adapters.pool import Adapters
from agent_reach import AdapterFault
from core.base.background import Background
from core.catalog.catalog import Catalog
from core.catalog.live import LiveCatalog
from core.messages.event import Event, Notify

log = structlog.get_logger()

# A server that nobody calls is asked for its tools this many times less often than `recheck_s`.
IDLE_FACTOR = 12


@dataclass
class _Watched:
    server: Server
    # The tool's own name, its name on the server, and its pin.
    pins: list[tuple[str, str, str]] = field(default_factory=list)
    # The same for prompts.
    prompt_pins: list[tuple[str, str, str]] = field(default_factory=list)
    prompts_due_at: float = -math.inf
    revision: int = -1
    held: Counter[str] = field(default_factory=Counter)


async def _list_prompts(server: Server) -> None:
    # The last listing stands. A call lists again, and is told the cause.
    with suppress(AdapterFault):
        if link := server.link:
            await server.prompts.refresh(link, server.recheck_s)


class McpWatch:
    def __init__(self, live: LiveCatalog, adapters: Adapters, background: Background, notify: Notify) -> None:
        self._live = live
        self._adapters = adapters
        self._background = background
        self._notify = notify
        self._catalog = Catalog()
        self._watched: dict[str, _Watched] = {}
        self._reported: set[str] = set()
        # The tools that no target can serve as they were imported.
        self.held: frozenset[str] = frozenset()

    async def check(self) -> None:
        adapter = await self._adapters.of("mcp")
        assert isinstance(adapter, McpAdapter)
        changed = self._catalog is not self._live.current
        if changed:
            self._follow(self._live.current, adapter)
        # Every time, not only after a reload: a call that waited for approval may start a server of an older catalog.
        for sessions in adapter.let_go(keep=self._watched):
            self._background.spawn(sessions.aclose())
        now = time.monotonic()
        for watched in self._watched.values():
            server = watched.server
            if server.target.user_auth:
                # What it offers depends on who asks, so its pins are checked in each user's session alone.
                continue
            if server.tools_doubtful or now - server.checked_at > server.recheck_s * IDLE_FACTOR:
                server.check()
            if watched.prompt_pins and server.link and (server.prompts.doubtful or now > watched.prompts_due_at):
                watched.prompts_due_at = now + server.recheck_s * IDLE_FACTOR
                self._background.spawn(_list_prompts(server))
            if watched.revision != server.revision + server.prompts.revision:
                changed = True
                self._compare(watched)
        if changed:
            legs_held = sum((watched.held for watched in self._watched.values()), Counter[str]())
            held = frozenset(name for name, count in legs_held.items() if count == len(self._catalog.routes[name].legs))
            if released := self.held - held:
                log.info("tools are no longer held back", tools=sorted(released))
            self.held = held

    def _follow(self, catalog: Catalog, adapter: McpAdapter) -> None:
        by_name = {name: target for name, target in catalog.targets.items() if target.type == "mcp"}
        watched = {name: _Watched(adapter.server(target)) for name, target in by_name.items()}
        for name, route in catalog.routes.items() if watched else ():
            for leg in () if route.python else route.legs:
                if leg.target.name in watched and leg.operation.get("pin"):
                    own, prompt = watched[leg.target.name], leg.operation.get("prompt")
                    pins = own.prompt_pins if prompt else own.pins
                    pins.append((name, prompt or leg.operation["tool"], leg.operation["pin"]))
        self._catalog, self._watched = catalog, {server_key(by_name[name]): it for name, it in watched.items()}

    def _compare(self, watched: _Watched) -> None:
        server, target = watched.server, watched.server.target.name
        watched.revision, watched.held = server.revision + server.prompts.revision, Counter()
        compared = [
            (name, pin, server.objection(tool, pin), server.tools[tool].pin if tool in server.tools else None)
            for name, tool, pin in watched.pins
        ]
        compared += [
            (name, pin, server.prompts.objection(prompt, pin), (server.prompts.pins or {}).get(prompt))
            for name, prompt, pin in watched.prompt_pins
        ]
        for name, pin, reason, found in compared:
            if not reason:
                continue
            watched.held[name] += 1
            # The same on every replica and after a restart, so that people hear of one change once.
            event_id = f"tool.changed:{hashlib.sha256(repr((target, name, pin, found)).encode()).hexdigest()[:32]}"
            if event_id not in self._reported:
                self._reported.add(event_id)
                log.warning("tool is held back", tool=name, target=target, cause=reason)
                text = f"{name} is held back on {target}: {reason}. Review the server, then run `import mcp` again."
                data = {"tool": name, "target": target, "pinned": pin, "found": found}
                self._notify(Event(id=event_id, name="tool.changed", text=text, data=data))
