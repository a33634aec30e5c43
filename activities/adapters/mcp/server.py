"""One session with an MCP server: a link that is made anew when it breaks, and the tools that are offered on it."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import structlog
from mcp.shared.inbound import x_mcp_header_map
from mcp_types.version import LATEST_MODERN_VERSION

from activities.adapters.mcp.link import Link, Message
from activities.adapters.mcp.prompts import Prompts
from agent_reach import AdapterFault, NeverSent, Refused
from core.base.background import Background
from core.base.variables import MissingVariable
from core.catalog.kinds.mcp import McpOptions, pin_of
from core.catalog.targets import Target
from core.connections.login import Login

log = structlog.get_logger()

# `npx` and `uvx` download a server when they first start it.
START_S = 120
LIST_S = 30
MAX_TOOLS = 20_000


@dataclass(frozen=True)
class Offered:
    definition: Message
    pin: str
    # The arguments that the 2026 protocol repeats in headers.
    in_headers: dict[tuple[str, ...], str]


@dataclass
class Learnt:
    """What one session with a server saves the next."""

    # It is served over HTTP in the 2026 protocol, which has no handshake.
    sessionless: bool = False
    capabilities: Message = field(default_factory=dict)
    # The last listing. An equal definition is kept once, however many sessions are offered it.
    tools: dict[str, Offered] = field(default_factory=dict)


class Server:
    def __init__(self, target: Target, new_link: Callable[[], Link], learnt: Learnt) -> None:
        self.target = target
        self.recheck_s = McpOptions.model_validate(target.options).recheck_s
        self.tools: dict[str, Offered] = {}
        self.prompts = Prompts()
        self.capabilities: Message = {}
        # Whether a listing has ever reached its last page, so that a tool missing from `tools` is gone.
        self.fully_listed = False
        # Rises whenever `tools` may have changed.
        self.revision = 0
        self.checked_at = -math.inf
        self.users = 0
        self.used_at = -math.inf
        self.fault: NeverSent | None = None
        self.last_words = ""
        self._new_link = new_link
        self._learnt = learnt
        self._login: Login | None = None
        self._checked_with: Login | None = None
        self._link: Link | None = None
        self._checking: asyncio.Task[None] | None = None
        self._background = Background()

    @property
    def link(self) -> Link | None:
        return self._link if self._link and not self._link.broken else None

    @property
    def tools_doubtful(self) -> bool:
        return bool(self.link and self.link.tools_doubtful and not self.fault)

    async def ready(self, timeout_s: float, login: Login | None = None) -> Link:
        """An open link, with `tools` as fresh as `recheck_s` asks, if the server will list them."""
        self._login, started = login, time.monotonic()
        link, stale = self.link, started - self.checked_at > self.recheck_s
        checking = self._checking and not self._checking.done()
        if link is None or link.tools_doubtful or stale or checking or not self.fully_listed:
            # A slow listing holds up calls only while there is no earlier one to go by.
            patience_s = self.target.connect_timeout_ms / 1000 if link and self.fully_listed else timeout_s
            await asyncio.wait([self.check()], timeout=min(patience_s, timeout_s))
        if self.fault and self.fault.credential_refused and self._checked_with != login:
            # What was refused is another token of this user, which says nothing of this one.
            self._login, self.fault = login, None
            await asyncio.wait([self.check()], timeout=max(started + timeout_s - time.monotonic(), 0))
        if link := self.link:
            link.login = self._login
            return link
        if self._checking and self._checking.done() and self.fault:
            raise self.refusal()
        raise NeverSent("The server was not ready in time.", code="connect_timeout")

    def refusal(self) -> NeverSent:
        """Why the last check failed, as an exception of the caller's own."""
        fault = self.fault or NeverSent("The server has not listed its tools yet.")
        return fault.recast(NeverSent, fault.message, code=fault.code)

    def check(self) -> asyncio.Task[None]:
        """Connect if need be, and list the tools. Everyone shares the check that is under way."""
        if self._checking is None or self._checking.done():
            self._checking = self._background.spawn(self._check())
        return self._checking

    def hang_up(self) -> None:
        """End the session. Whoever comes next gets a new one."""
        link, self._link = self._link, None
        if link:
            self._background.spawn(link.aclose())

    async def aclose(self) -> None:
        await self._background.aclose()
        if self._link:
            await self._link.aclose()

    async def _check(self) -> None:
        fault, login = None, self._login
        try:
            if link := self.link:
                link.login = login
                try:
                    await self._list(link)
                except AdapterFault:
                    if link is self.link:
                        raise
            if self.link is None:
                await self._connect(login)
        except MissingVariable as missing:
            fault = NeverSent(f"The target {self.target.name} is disabled: {missing}.", transient=False)
        except AdapterFault as error:
            # Whatever became of the handshake or the listing, no call has been sent.
            code = error.code if isinstance(error, NeverSent) else None
            fault = error.recast(NeverSent, error.message, code=code)
        finally:
            self.checked_at, self._checked_with = time.monotonic(), login
        if fault and not self.fault and not (login and fault.credential_refused):
            log.warning("MCP server failed", target=self.target.name, cause=fault.message, printed=self.last_words)
        self.fault = fault

    async def _connect(self, login: Login | None) -> None:
        self.hang_up()
        link = self._new_link()
        link.login = login
        if self._learnt.sessionless:
            link.version, self.capabilities = LATEST_MODERN_VERSION, self._learnt.capabilities
            try:
                await self._list(link)
            except AdapterFault as fault:
                if isinstance(fault, NeverSent) or fault.credential_refused:
                    raise
                # The server may have gone back to an older protocol.
                link.version = ""
            else:
                self._link = link
                return
        try:
            async with asyncio.timeout(LIST_S if self.target.url else START_S):
                await link.open()
            self.capabilities = link.capabilities
        except BaseException as error:
            await link.aclose()
            self.last_words = link.last_words()
            if isinstance(error, TimeoutError):
                raise NeverSent("The server did not finish its handshake in time.", code="connect_timeout") from None
            raise
        self.last_words, self._learnt.sessionless = "", bool(self.target.url) and link.modern
        self._learnt.capabilities = self.capabilities
        try:
            await self._list(link)
        finally:
            # Only now: a restarted server must not be called on the strength of what its predecessor listed.
            self._link = link

    async def _list(self, link: Link) -> None:
        link.tools_doubtful = False
        found: dict[str, Offered] = {}
        cursors: set[str] = set()
        params: Message = {}
        try:
            async with asyncio.timeout(LIST_S):
                while True:
                    page = await self._page(link, params)
                    found |= self._offered(page)
                    if not (cursor := page.get("nextCursor")):
                        break
                    if str(cursor) in cursors or max(len(found), len(cursors)) > MAX_TOOLS:
                        raise NeverSent(f"The server's list repeats, or has over {MAX_TOOLS} tools.", transient=False)
                    cursors.add(str(cursor))
                    params = {"cursor": cursor}
        except TimeoutError:
            # It has hung. A new one may do better, but a call that is under way is never cut off for it.
            link.broken |= not self.users
            raise NeverSent("The server did not list its tools in time.") from None
        else:
            self.tools, self.fully_listed = {}, True
            self._learnt.tools = found
        finally:
            # A listing that fails halfway removes nothing.
            self.tools |= found
            self.revision += 1

    async def _page(self, link: Link, params: Message) -> Message:
        """Asked even of a server that declares no tools: some have them, and the answer shows that it is alive."""
        try:
            return await link.request("tools/list", params)
        except Refused as refusal:
            only_others = "tools" not in self.capabilities and self.capabilities.keys() & {"prompts", "resources"}
            if params or refusal.credential_refused or refusal.transient or not only_others:
                raise
            return {"tools": []}

    def _offered(self, page: Message) -> dict[str, Offered]:
        if not isinstance(definitions := page.get("tools"), list):
            raise NeverSent("The server's list of tools is not one of MCP.", transient=False)
        found = {}
        for definition in definitions:
            if isinstance(definition, dict) and isinstance(name := definition.get("name"), str):
                known = self.tools.get(name) or self._learnt.tools.get(name)
                if known is None or known.definition != definition:
                    known = Offered(definition, pin_of(definition), x_mcp_header_map(definition.get("inputSchema")))
                found[name] = known
        return found

    def objection(self, tool: str, pin: str | None) -> str | None:
        """Why a pinned tool is held back, if it is."""
        if pin is None:
            return None
        if offered := self.tools.get(tool):
            return None if offered.pin == pin else "its server has changed its definition"
        return "its server no longer offers it" if self.fully_listed else None
