"""Who shares a session with an MCP server, and how long it is kept."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from activities.adapters.mcp.link import Link
from activities.adapters.mcp.server import Learnt, Server
from agent_reach import NeverSent
from core.auth.identity import Subject
from core.base.background import Background
from core.catalog.kinds.mcp import McpOptions
from core.catalog.targets import Target
from core.connections.login import Login

Owner = tuple[str | None, ...]

_OWNER_PARTS = {"shared": 0, "tenant": 1, "caller": 2, "user": 4}


class Sessions:
    """All the sessions with one target."""

    def __init__(self, target: Target, new_link: Callable[[], Link]) -> None:
        options = McpOptions.model_validate(target.options)
        self.target = target
        self._scope = "user" if target.user_auth else options.session or "tenant"
        self._idle_s = options.session_idle_s
        self._limit = options.session_limit
        self._new_link = new_link
        self._learnt = Learnt()
        # For health checks and the watch on pins. Where sessions are for tenants, one of them calls through it too:
        # many servers hold a port or a lock, and a gateway with one tenant must not start them twice.
        self.watched = Server(target, new_link, self._learnt)
        self._may_lend = self._scope in ("shared", "tenant")
        # The least recently used comes first.
        self._owned: OrderedDict[Owner, Server] = OrderedDict()
        self._expiry: asyncio.TimerHandle | None = None
        self._closing = Background()

    @property
    def in_use(self) -> bool:
        return any(server.users for server in self._owned.values())

    @contextmanager
    def use(self, subject: Subject, login: Login | None) -> Iterator[Server]:
        """A write that has timed out stays in here for as long as its late reply is awaited."""
        owner = self._owner(subject, login)
        server = self._owned.get(owner) or self._open(owner)
        server.users += 1
        try:
            yield server
        finally:
            server.users -= 1
            server.used_at = time.monotonic()
            if owner in self._owned:
                self._owned.move_to_end(owner)
                self._expiry = self._expiry or asyncio.get_running_loop().call_later(self._idle_s, self._expire)

    async def aclose(self) -> None:
        if self._expiry:
            self._expiry.cancel()
        servers = {self.watched, *self._owned.values()}
        self._owned.clear()
        await asyncio.gather(*(server.aclose() for server in servers))
        await self._closing.aclose()

    def _owner(self, subject: Subject, login: Login | None) -> Owner:
        caller = subject.caller
        user = caller.bound_user or subject.user.get("id")
        whole = (caller.tenant, caller.id, None if user is None else str(user), login.connection if login else None)
        return whole[: _OWNER_PARTS[self._scope]]

    def _open(self, owner: Owner) -> Server:
        if len(self._owned) >= self._limit:
            idle = [other for other, server in self._owned.items() if not server.users]
            if not idle:
                raise NeverSent(f"All {self._limit} sessions with the server are in use.", code="busy")
            # One that failed to open, or has broken, holds nothing that anyone would miss.
            self._close(next((other for other in idle if not self._owned[other].link), idle[0]))
        server = self.watched if self._may_lend else Server(self.target, self._new_link, self._learnt)
        self._owned[owner], self._may_lend = server, False
        return server

    def _close(self, owner: Owner) -> None:
        server = self._owned.pop(owner)
        if server is self.watched:
            server.hang_up()
            self._may_lend = True
        else:
            self._closing.spawn(server.aclose())

    def _expire(self) -> None:
        self._expiry, now = None, time.monotonic()
        for owner, server in list(self._owned.items()):
            if server.users:
                continue
            if (left_s := server.used_at + self._idle_s - now) > 0:
                self._expiry = asyncio.get_running_loop().call_later(left_s, self._expire)
                return
            self._close(owner)
