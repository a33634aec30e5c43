"""The streams of changes that this process holds: their limits, and what wakes them. Without one, nothing runs."""

import asyncio
import contextlib
import resource
from collections import Counter
from collections.abc import AsyncIterator, Hashable, Iterator

from activities.adapters.mcp.feeds import Follower
from activities.adapters.mcp.server import Server
from app.services.listener import Listener
from app.services.subscribing import Subscribing
from core.auth.identity import Caller
from core.base.background import Background, repeat
from core.base.errors import Busy, QuotaExceeded
from core.catalog.catalog import Catalog
from core.catalog.targets import Leg

MAX_STREAMS = 1000
MAX_STREAMS_OF_CALLER = 50
MAX_SUBSCRIPTIONS_OF_STREAM = 100
MAX_SUBSCRIPTIONS_OF_CALLER = 200
MAX_FEEDS = 2000
_TICK_S = 0.1
# A server that is slower to listen does not hold up the stream.
_START_S = 0.5


def within_open_files(limit: int) -> int:
    """Each stream is a socket, and calls need theirs."""
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return limit if files == resource.RLIM_INFINITY else min(limit, files // 4)


def whose(caller: Caller) -> tuple[str, str, str | None]:
    return caller.tenant, caller.id, caller.bound_user


def _is_pinned(leg: Leg) -> bool:
    return leg.target.type == "mcp" and bool(leg.operation.get("pin"))


class Listeners:
    def __init__(self, subscribing: Subscribing, background: Background) -> None:
        self.subscribing = subscribing
        self._background = background
        self._tools = subscribing.offerings.tools
        self._limit = within_open_files(MAX_STREAMS)
        self._open: dict[Hashable, set[Listener]] = {}
        self._joining: Counter[Hashable] = Counter()
        self._ticking: asyncio.Task[None] | None = None
        self._seen: object = None
        self._offers: dict[Server, Follower] = {}
        self._offers_of: Catalog | None = None

    @contextlib.asynccontextmanager
    async def holding(self, listener: Listener) -> AsyncIterator[None]:
        """Raises `Busy` or `QuotaExceeded`."""
        key = whose(listener.client.caller)
        if self.subscribing.admission.progress.draining:
            raise Busy("This gateway is stopping. Connect again.", retry_after_ms=1000)
        if sum(map(len, self._open.values())) >= self._limit:
            raise Busy(f"This gateway holds {self._limit} streams, and takes no more.", retry_after_ms=10_000)
        if len(self._open.get(key, ())) >= MAX_STREAMS_OF_CALLER:
            raise QuotaExceeded(f"A caller may hold {MAX_STREAMS_OF_CALLER} streams. Close one first.")
        self._open.setdefault(key, set()).add(listener)
        self._ticking = self._ticking or self._background.spawn(repeat(_TICK_S, self._tick))
        try:
            followers = await listener.start()
            if listener.lists & {"tools", "prompts"}:
                await self._follow_offers()
                followers += self._offers.values()
            await asyncio.gather(*(follower.started(_START_S) for follower in followers))
            yield
        finally:
            listener.end()
            self._open[key].remove(listener)
            if not self._open[key]:
                del self._open[key]
            if not self._open:
                self._rest()

    def room(self, caller: Caller) -> int:
        """How many more subscriptions it may hold."""
        key = whose(caller)
        held = self._joining[key] + sum(len(it.subscriptions) for it in self._open.get(key, ()))
        return max(MAX_SUBSCRIPTIONS_OF_CALLER - held, 0)

    @contextlib.contextmanager
    def room_for(self, caller: Caller, more: int) -> Iterator[None]:
        """For subscriptions that are on their way to a stream. Raises `QuotaExceeded`."""
        key = whose(caller)
        if more > self.room(caller):
            raise QuotaExceeded(f"A caller may hold {MAX_SUBSCRIPTIONS_OF_CALLER} subscriptions. End some first.")
        self._joining[key] += more
        try:
            yield
        finally:
            self._joining -= Counter({key: more})

    async def _tick(self) -> None:
        tools, draining = self._tools, self.subscribing.admission.progress.draining
        now = (tools.live.current, tools.held(), tools.switches.tools)
        if not draining and now == self._seen:
            return
        self._seen = now
        for listener in [it for listeners in self._open.values() for it in listeners]:
            (listener.end if draining else listener.review)()
        if self._offers_of is not None:
            await self._follow_offers()

    async def _follow_offers(self) -> None:
        adapter, catalog = await self.subscribing.adapter(), self._tools.live.current
        if catalog is self._offers_of:
            return
        self._offers_of = catalog
        pinned = {leg.target.name: leg.target for it in catalog.routes.values() for leg in it.legs if _is_pinned(leg)}
        # With `user_auth` the gateway has no session of its own.
        servers = {adapter.server(it) for it in pinned.values() if not it.user_auth}
        for server in self._offers.keys() - servers:
            self._offers.pop(server).close()
        with contextlib.suppress(Busy):
            for server in servers - self._offers.keys():
                self._offers[server] = self.subscribing.feeds.follow_offers(server)

    def _rest(self) -> None:
        if self._ticking:
            self._ticking.cancel()
        for follower in self._offers.values():
            follower.close()
        self._ticking, self._seen, self._offers, self._offers_of = None, None, {}, None
