"""Keeps listening to MCP servers: once for each session and topic, through lost links, until the last follower goes."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Literal

from activities.adapters.mcp.link import Link, Message
from activities.adapters.mcp.listening import ACKNOWLEDGED, listen
from activities.adapters.mcp.server import START_S, Server
from activities.adapters.mcp.sessions import Sessions
from agent_reach import AdapterFault, NeverSent, Refused
from core.auth.identity import Subject
from core.base.background import Background
from core.base.errors import Busy, ReachError
from core.base.variables import MissingVariable
from core.catalog.kinds.mcp import McpOptions
from core.connections.login import Login

_FIRST_PAUSE_S = 0.25
_LONGEST_PAUSE_S = 30

LogIn = Callable[[], Awaitable[Login | None]]


@dataclass(frozen=True)
class Topic:
    # One resource, the list of resources, or the lists of tools and prompts.
    kind: Literal["resource", "resources", "offers"]
    uri: str = ""

    @property
    def wanted(self) -> Message:
        if self.kind == "offers":
            return {"toolsListChanged": True, "promptsListChanged": True}
        return {"resourceSubscriptions": [self.uri]} if self.kind == "resource" else {"resourcesListChanged": True}

    def covers(self, uri: str) -> bool:
        """A server may name a part of the resource."""
        return uri == self.uri or uri.startswith(self.uri.removesuffix("/") + "/")


class Follower:
    def __init__(self, feed: "_Feed", hear: Callable[[str], None], log_in: LogIn | None, held: ExitStack) -> None:
        self._feed, self._held = feed, held
        self.hear, self.log_in = hear, log_in
        # It may have missed a change, so it hears of one as soon as the server listens.
        self.behind = False

    def catch_up(self) -> None:
        self.behind = not self._feed.live
        if self._feed.live:
            self.hear(self._feed.topic.uri)

    async def started(self, timeout_s: float) -> AdapterFault | ReachError | None:
        """Why the server is not listening, if it is not."""
        try:
            async with asyncio.timeout(timeout_s):
                await self._feed.tried.wait()
        except TimeoutError:
            return NeverSent("The server did not answer in time.")
        return self._feed.fault

    def close(self) -> None:
        self._held.close()


class _Feed:
    def __init__(self, server: Server, topic: Topic, background: Background) -> None:
        self.topic = topic
        self.followers: list[Follower] = []
        self.live = False
        self.tried = asyncio.Event()
        self.fault: AdapterFault | ReachError | None = None
        self._server, self._background = server, background
        self._prompts_doubtful = False
        self._listing: asyncio.Task[None] | None = None

    async def run(self) -> None:
        pause_s = _FIRST_PAUSE_S
        while True:
            began = time.monotonic()
            try:
                await listen(await self._link(), self.topic.wanted, self._hear)
                if not self.live:
                    self.fault = self.fault or NeverSent("The server ended its stream.")
            except MissingVariable:
                self.fault = NeverSent("The target is disabled.")
            except (AdapterFault, ReachError) as fault:
                self.fault = fault
                if isinstance(fault, AdapterFault) and not (fault.transient or fault.credential_refused):
                    pause_s = _LONGEST_PAUSE_S
            if self.live and time.monotonic() - began > _LONGEST_PAUSE_S:
                pause_s = _FIRST_PAUSE_S
            self.live = False
            self.tried.set()
            for follower in self.followers:
                follower.behind = True
            await asyncio.sleep(pause_s)
            pause_s = min(pause_s * 2, _LONGEST_PAUSE_S)

    async def _link(self) -> Link:
        if log_in := self.followers[-1].log_in:
            return await self._server.ready(START_S, await log_in())
        # Nobody holds this session open, and to connect one that has been let go would leave a process behind.
        while not (link := self._server.link):  # noqa: ASYNC110
            await asyncio.sleep(_FIRST_PAUSE_S)
        return link

    def _hear(self, message: Message) -> None:
        params, topic = message["params"], self.topic
        if message["method"] == ACKNOWLEDGED:
            self._acknowledged(params.get("notifications"))
        elif topic.kind == "offers":
            self._doubt(prompts="prompts" in message["method"])
        elif topic.kind == "resources" or topic.covers(str(params.get("uri"))):
            for follower in self.followers:
                follower.hear(str(params.get("uri", "")))

    def _acknowledged(self, holds: object) -> None:
        agreed = holds.get("resourceSubscriptions") if isinstance(holds, dict) else None
        self.live = self.topic.kind != "resource" or (isinstance(agreed, list) and self.topic.uri in agreed)
        self.fault = None if self.live else Refused("The server refused the subscription.", transient=False)
        self.tried.set()
        if self.topic.kind == "offers" and time.monotonic() - self._server.checked_at > self._server.recheck_s:
            self._doubt(prompts=False)
            self._doubt(prompts=True)
        for follower in self.followers:
            if follower.behind:
                follower.catch_up()

    def _doubt(self, *, prompts: bool) -> None:
        """The server is listed again. Callers hear of it only if a pin then changes what they see."""
        if not prompts and (link := self._server.link):
            link.tools_doubtful = True
        elif prompts and self._server.prompts.pins is not None:
            self._prompts_doubtful = True
            if self._listing is None or self._listing.done():
                self._listing = self._background.spawn(self._list_prompts())

    async def _list_prompts(self) -> None:
        while self._prompts_doubtful and (link := self._server.link):
            self._prompts_doubtful = False
            with suppress(AdapterFault, MissingVariable):
                await self._server.prompts.refresh(link, 0)
            await asyncio.sleep(_FIRST_PAUSE_S)


class Feeds:
    def __init__(self, background: Background, limit: int) -> None:
        self._background = background
        self._limit = limit
        self._feeds: dict[tuple[Server, Topic], tuple[_Feed, asyncio.Task[None]]] = {}
        # For each target, the sessions that followers keep open.
        self._kept: dict[Sessions, Counter[Server]] = {}

    def follow(
        self,
        sessions: Sessions,
        subject: Subject,
        login: Login | None,
        log_in: LogIn,
        topic: Topic,
        hear: Callable[[str], None],
    ) -> Follower:
        """In the subject's own session. `hear` gets the server's URI. Raises `Busy`."""
        with ExitStack() as held:
            try:
                server = held.enter_context(sessions.use(subject, login))
            except NeverSent as fault:
                raise Busy(fault.message, retry_after_ms=1000) from None
            kept = self._kept.setdefault(sessions, Counter())
            # A session that is kept open cannot make room for another, and calls must always find one.
            most = max(McpOptions.model_validate(sessions.target.options).session_limit // 2, 1)
            if server not in kept and len(kept) >= most:
                raise Busy(f"Listeners may keep {most} sessions with this server open.", retry_after_ms=10_000)
            kept[server] += 1
            held.callback(self._release, sessions, server)
            return self._join(server, topic, hear, log_in, held)

    def follow_offers(self, server: Server) -> Follower:
        """In the gateway's own session, so that a change to a pinned tool or prompt is noticed at once."""
        return self._join(server, Topic("offers"), lambda _: None, None, ExitStack())

    def _join(
        self, server: Server, topic: Topic, hear: Callable[[str], None], log_in: LogIn | None, held: ExitStack
    ) -> Follower:
        key = server, topic
        if key not in self._feeds:
            if len(self._feeds) >= self._limit:
                raise Busy(f"This gateway holds {self._limit} subscriptions at servers.", retry_after_ms=10_000)
            feed = _Feed(server, topic, self._background)
            self._feeds[key] = feed, self._background.spawn(feed.run())
        feed, task = self._feeds[key]
        kept = held.pop_all()
        follower = Follower(feed, hear, log_in, kept)
        feed.followers.append(follower)

        @kept.callback
        def leave() -> None:
            feed.followers.remove(follower)
            if not feed.followers:
                del self._feeds[key]
                task.cancel()

        return follower

    def _release(self, sessions: Sessions, server: Server) -> None:
        self._kept[sessions] -= Counter([server])
        if not self._kept[sessions]:
            del self._kept[sessions]
