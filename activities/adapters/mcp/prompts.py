"""The prompts that a server offers in one session. They are listed only where the catalog pins one."""

import asyncio
import math
import time
from collections.abc import AsyncIterator

from activities.adapters.mcp.link import Link, Message
from agent_reach import AdapterFault, NeverSent
from core.catalog.kinds.mcp import prompt_pin_of

LIST_S = 30
MAX_PAGES = 1000


async def every_item(link: Link, method: str, key: str) -> AsyncIterator[Message]:
    params: Message = {}
    for _ in range(MAX_PAGES):
        page = await link.request(method, params)
        if not isinstance(items := page.get(key), list):
            raise NeverSent(f"The server's answer to {method} is not one of MCP.", transient=False)
        for item in items:
            if isinstance(item, dict) and isinstance(item.get("name"), str):
                yield item
        if not page.get("nextCursor"):
            return
        params = {"cursor": page["nextCursor"]}
    raise NeverSent(f"The server's answer to {method} has over {MAX_PAGES} pages.", transient=False)


class Prompts:
    def __init__(self) -> None:
        # By name. None until a listing has reached its last page.
        self.pins: dict[str, str] | None = None
        # Rises whenever `pins` change.
        self.revision = 0
        # The server has said that they have changed.
        self.doubtful = False
        self._link: Link | None = None
        self._listed_at = -math.inf
        self._listing = asyncio.Lock()

    async def refresh(self, link: Link, age_s: float) -> None:
        async with self._listing:
            if link is self._link and not self.doubtful and time.monotonic() - self._listed_at <= age_s:
                return
            link.listeners.add(self._hear)
            self._link, self.doubtful = None, False
            try:
                async with asyncio.timeout(LIST_S):
                    pins = {it["name"]: prompt_pin_of(it) async for it in every_item(link, "prompts/list", "prompts")}
            except TimeoutError:
                raise NeverSent("The server did not list its prompts in time.") from None
            except AdapterFault as fault:
                raise fault.recast(NeverSent, fault.message) from None
            self.revision += pins != self.pins
            self.pins, self._link, self._listed_at = pins, link, time.monotonic()

    def _hear(self, notification: Message) -> None:
        self.doubtful |= notification.get("method") == "notifications/prompts/list_changed"

    def objection(self, prompt: str, pin: str) -> str | None:
        """Why a pinned prompt is held back, if it is."""
        if self.pins is None or self.pins.get(prompt) == pin:
            return None
        return "its server has changed its definition" if prompt in self.pins else "its server no longer offers it"
