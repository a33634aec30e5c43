"""Finds where and how a server answers, for an import whose address did not work as it was given.

Calls follow no redirect, and try no second transport. So the import does both once, and writes down what it found.
"""

import asyncio
import re
from contextlib import suppress
from urllib.parse import urljoin, urlsplit, urlunsplit

from activities.adapters.common.credentials import Credentials
from activities.adapters.http.pool import Pools, Request, parse_address
from activities.adapters.http.reply import head_of
from agent_reach import AdapterFault
from core.base.errors import SetupError
from core.base.variables import REFERENCE, MissingVariable, Variables
from core.catalog.targets import Target
from core.catalog.writer import Document

MAX_REDIRECTS = 5
LOOK_S = 5
_REDIRECTS = (301, 302, 303, 307, 308)
_PING = b'{"jsonrpc": "2.0", "id": 0, "method": "ping"}'
_HEADERS = {
    "User-Agent": "agent-reach",
    "Accept": "application/json, text/event-stream",
    "Content-Type": "application/json",
}
# With this event the HTTP+SSE transport begins.
_ENDPOINT = re.compile(rb"(?:^|[\r\n])event: ?endpoint[\r\n]")
_FIRST_BYTES = 16 * 1024


async def find_address(entry: Document) -> Document:
    """The target's `url`, and its `transport` unless that is the usual one."""
    target = Target(name=entry["name"], headers=entry.get("headers", {}), tls=entry.get("tls"))
    url = posted = entry["url"]
    pools, credentials = Pools(), Credentials()
    try:
        for _ in range(MAX_REDIRECTS + 1):
            if location := (await _look(url, "POST", target, pools, credentials))[0]:
                url = posted = redirected(url, location)
                continue
            location, is_sse = await _look(url, "GET", target, pools, credentials)
            if is_sse:
                return {"url": url, "transport": "sse"}
            # A server may well send browsers to its manual, so a GET's redirect counts only if it leads to a stream.
            if not location or not _stays(url, location):
                return {"url": posted}
            url = redirected(url, location)
    finally:
        await pools.aclose()
        await credentials.aclose()
    raise SetupError(f"Nothing was imported: the address redirects more than {MAX_REDIRECTS} times.")


def redirected(template: str, location: str) -> str:
    """Where a redirect leads, with the template's variables still in their places."""
    if not _stays(template, location):
        origin = re.sub(r"^([^/?#]*//)?(?:[^/?#]*@)?([^/?#]*).*", r"\1\2", location)
        raise SetupError(
            f"Nothing was imported: the address redirects to another origin, {origin}. "
            "Credentials are not sent on. If you trust it, import its address."
        )
    old = urlsplit(Variables().text(template))
    new = urlsplit(urljoin(old.geturl(), location))
    # Or the server could have any variable sent to it.
    path, query = (part.replace("${", "%24%7B") for part in (new.path, new.query))
    rest, written = urlunsplit((old.scheme, old.netloc, path, query, "")), ""
    for reference in REFERENCE.finditer(template):
        lead = template[: reference.start()][-1:].replace("}", "")
        sought = lead + Variables().text(reference[0])
        if (start := rest.find(sought)) < 0:
            raise SetupError(
                f"Nothing was imported: the address redirects to one that {reference[0]} is no part of. "
                "Give the final address."
            )
        written, rest = written + rest[:start] + lead + reference[0], rest[start + len(sought) :]
    return written + rest


def _stays(template: str, location: str) -> bool:
    url = Variables().text(template)
    with suppress(AdapterFault, ValueError):
        return parse_address(urljoin(url, location)).origin == parse_address(url).origin
    return False


async def _look(url: str, method: str, target: Target, pools: Pools, credentials: Credentials) -> tuple[str, bool]:
    """Where the answer redirects to, if it does, and whether it opens an HTTP+SSE session."""
    variables = Variables()
    # The listing has failed already, and its words say more than these would.
    with suppress(AdapterFault, MissingVariable, TimeoutError):
        address = parse_address(variables.text(url))
        headers = _HEADERS | ({"Authorization": f"Basic {address.login}"} if address.login else {})
        headers |= await credentials.headers(target, variables)
        tls = await credentials.ssl_context(target, variables) if address.origin.scheme == "https" else None
        request = Request(method, address, headers, _PING if method == "POST" else None, tls)
        async with asyncio.timeout(LOOK_S), pools.exchange("import", request, LOOK_S) as response:
            head, begun = head_of(response), b""
            if head.status in _REDIRECTS:
                return head.headers.get("location", ""), False
            if method == "GET" and "text/event-stream" in head.headers.get("content-type", "").lower():
                async for chunk in response.aiter_stream():
                    if _ENDPOINT.search(begun := begun + chunk) or len(begun) > _FIRST_BYTES:
                        break
            return "", bool(_ENDPOINT.search(begun))
    return "", False
