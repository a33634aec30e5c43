"""Hears of changes at an MCP server, outside any call."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from activities.adapters.mcp.link import Link, Message
from agent_reach import AdapterFault
from core.base.variables import MissingVariable

ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
UPDATED = "notifications/resources/updated"
_LISTS = {f"notifications/{kind}/list_changed": f"{kind}ListChanged" for kind in ("tools", "prompts", "resources")}
_UNSUBSCRIBE_S = 5


async def listen(link: Link, wanted: Message, hear: Callable[[Message], None]) -> None:
    """Give `hear` each notification that is wanted, until the server ends the stream or the link is closed.

    `wanted` is MCP's filter, such as `{"promptsListChanged": True, "resourceSubscriptions": [uri]}`. In every revision
    the first notification is `ACKNOWLEDGED`, with the part of the filter that holds. Raises `AdapterFault`; one that is
    not transient says that the server offers no such stream. Whoever listens also reconnects.
    """
    listening = asyncio.create_task((_by_request if link.modern else _in_session)(link, wanted, hear))
    closed = asyncio.create_task(link.closed.wait())
    try:
        await asyncio.wait([listening, closed], return_when=asyncio.FIRST_COMPLETED)
        if listening.done():
            listening.result()
    finally:
        listening.cancel()
        closed.cancel()


async def _by_request(link: Link, wanted: Message, hear: Callable[[Message], None]) -> None:
    await link.request("subscriptions/listen", {"notifications": wanted}, listener=hear)


async def _in_session(link: Link, wanted: Message, hear: Callable[[Message], None]) -> None:
    uris: list[str] = list(dict.fromkeys(wanted.get("resourceSubscriptions") or ()))
    folders = tuple(f"{uri.removesuffix('/')}/" for uri in uris)
    agreed: list[str] = []
    # What comes before the acknowledgement, each once.
    early: dict[tuple[str, str], Message] | None = {}

    def sift(message: Message) -> None:
        method, uri = message["method"], str(message["params"].get("uri"))
        # An update may name a part of the resource that was subscribed to.
        if wanted.get(_LISTS.get(method, "")) or (method == UPDATED and (uri in uris or uri.startswith(folders))):
            if early is None:
                hear(message)
            else:
                early[method, uri] = message

    stream = await link.shared_stream()
    link.listeners.add(sift)
    link.subscribed.update(uris)
    try:
        for uri in uris:
            try:
                await link.request("resources/subscribe", {"uri": uri})
                agreed.append(uri)
            except AdapterFault as fault:
                if fault.transient or fault.credential_refused:
                    raise
        holds = {**wanted, "resourceSubscriptions": agreed} if uris else wanted
        hear({"jsonrpc": "2.0", "method": ACKNOWLEDGED, "params": {"notifications": holds}})
        held, early = early or {}, None
        for message in held.values():
            hear(message)
        await asyncio.wait([stream])
    finally:
        link.listeners.discard(sift)
        link.subscribed -= Counter(uris)
        if agreed and not link.broken:
            link.callers.background.spawn(_unsubscribe(link, agreed))


async def _unsubscribe(link: Link, uris: list[str]) -> None:
    """A subscription is the session's, so it stays while another listener wants it."""
    with suppress(AdapterFault, MissingVariable, TimeoutError):
        for uri in uris:
            if uri not in link.subscribed:
                async with asyncio.timeout(_UNSUBSCRIBE_S):
                    await link.request("resources/unsubscribe", {"uri": uri})
                # One that came meanwhile may have been overtaken.
                if uri in link.subscribed:
                    await link.request("resources/subscribe", {"uri": uri})
