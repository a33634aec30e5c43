"""Keep-alive HTTP connections, pooled for each target.

This sits on httpcore, the transport under httpx, which sends a request once and keeps no cookies. Its own pool looks at
every connection for every request, so each connection here has a pool of one, and idle ones wait on a stack.
"""

import asyncio
import ssl
import time
from base64 import b64encode
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, Protocol
from urllib.parse import unquote, urlsplit

import httpcore

from agent_reach import NeverSent, Next, OutcomeUnknown
from core.base.proxies import proxy_for
from core.catalog.kinds.http_wire import CONTROL, url_safe

POOL_SIZE = 200
# Below the 5 s of uvicorn, Node and Apache: a write on a connection that the server is closing has an unknown outcome.
IDLE_S = 4.0

_PORTS = {"http": 80, "https": 443}
_REFUSED_HANDSHAKE = ("CERTIFICATE_REQUIRED", "UNKNOWN_CA", "BAD_CERTIFICATE", "CERTIFICATE_EXPIRED")


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == _PORTS[self.scheme] else f"{host}:{self.port}"


class Address(NamedTuple):
    origin: Origin
    path: str
    query: str
    # From `user:password@`, as the value of a Basic credential.
    login: str | None = None

    @property
    def target(self) -> str:
        return (self.path or "/") + (f"?{self.query}" if self.query else "")

    def extended(self, path: str, query: str) -> "Address":
        joined = f"{self.path.rstrip('/')}/{path.removeprefix('/')}" if path else self.path
        return self._replace(path=joined, query="&".join(filter(None, (self.query, query))))


@lru_cache(maxsize=4096)
def parse_address(url: str) -> Address:
    try:
        parts = urlsplit(url.strip())
        host = (parts.hostname or "").encode("idna").decode()
        origin = Origin(parts.scheme, host, parts.port or _PORTS[parts.scheme])
    except (ValueError, KeyError):
        host = ""
    if not host or origin.scheme not in _PORTS:
        raise NeverSent("The target's address is not an http or https URL.", transient=False)
    login = basic(unquote(parts.username), unquote(parts.password or "")) if parts.username else None
    return Address(origin, url_safe(parts.path), url_safe(parts.query), login)


def basic(user: str, password: str) -> str:
    return b64encode(f"{user}:{password}".encode()).decode()


class Stream(Protocol):
    def __len__(self) -> int: ...
    def __aiter__(self) -> AsyncIterator[bytes]: ...


class Request(NamedTuple):
    method: str
    address: Address
    # Names are matched in any case, and the last one wins.
    headers: Mapping[str, str]
    content: bytes | Stream | None = None
    tls: ssl.SSLContext | None = None


@dataclass
class _Pool:
    proxy: httpcore.Proxy | None
    free: asyncio.Semaphore
    users: int = 0
    # With the time at which each became idle, oldest first.
    idle: list[tuple[float, httpcore.AsyncConnectionPool]] = field(default_factory=list)


class _Handshake:
    """In TLS 1.3 the verdict on a client certificate comes after the request has been written, but before it is read.

    At any other time the same alert proves nothing: a TLS 1.2 server can ask for a certificate once it has the request.
    """

    verdict_due = False

    async def trace(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith(".start_tls.complete"):
            self.verdict_due = info["return_value"].get_extra_info("ssl_object").version() == "TLSv1.3"
        elif event.endswith(".receive_response_headers.complete"):
            self.verdict_due = False


class Pools:
    def __init__(self) -> None:
        self._pools: dict[tuple[str, Origin, ssl.SSLContext | None, int], _Pool] = {}
        self._reaper: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def exchange(
        self, owner: str, request: Request, connect_timeout_s: float, size: int = POOL_SIZE
    ) -> AsyncIterator[httpcore.Response]:
        """Send once. Raises `NeverSent` or `OutcomeUnknown`, also for a fault while the body is being read."""
        origin = request.address.origin
        outgoing, handshake = _outgoing(request), _Handshake()
        if origin.scheme == "https":
            outgoing.extensions["trace"] = handshake.trace
        key = (owner, origin, request.tls, size)
        pool = self._pools.get(key) or self._pools.setdefault(key, _Pool(_proxy(origin), asyncio.Semaphore(size)))
        if self._reaper is None or self._reaper.done():
            self._reaper = asyncio.create_task(self._reap())
        pool.users += 1
        try:
            outgoing.extensions["timeout"] = {"connect": await _wait_for_room(pool, connect_timeout_s)}
            connection = pool.idle.pop()[1] if pool.idle else _connection(pool, request.tls)
            try:
                response = await connection.handle_async_request(outgoing)
                try:
                    yield response
                finally:
                    await response.aclose()
            except _FAULTS as error:
                raise _translated(error, verdict_due=handshake.verdict_due) from error
            except asyncio.CancelledError:
                # Cancelled while it tidies up, httpcore keeps the connection busy, and its next user waits for ever.
                abandoned, connection = connection, _connection(pool, request.tls)
                await abandoned.aclose()
                raise
            finally:
                pool.idle.append((time.monotonic(), connection))
                pool.free.release()
        finally:
            pool.users -= 1

    async def connect(self, origin: Origin, tls: ssl.SSLContext | None, timeout_s: float) -> None:
        """Open a connection and close it, sending nothing. Behind a proxy, it is the proxy that answers."""
        host, port = origin.host, origin.port
        if proxy := _proxy(origin):
            host, port, tls = proxy.url.host.decode(), proxy.url.origin.port, None
        try:
            async with asyncio.timeout(timeout_s):
                _, writer = await asyncio.open_connection(host, port, ssl=tls)
        except TimeoutError as error:
            raise _translated(httpcore.ConnectTimeout()) from error
        except OSError as error:
            raise _translated(httpcore.ConnectError(error)) from error
        writer.transport.abort()

    async def aclose(self) -> None:
        if self._reaper:
            self._reaper.cancel()
        await self._close_idle(before=float("inf"))

    async def _reap(self) -> None:
        while self._pools:
            await asyncio.sleep(IDLE_S)
            await self._close_idle(before=time.monotonic() - IDLE_S)

    async def _close_idle(self, before: float) -> None:
        for key, pool in list(self._pools.items()):
            while pool.idle and pool.idle[0][0] < before:
                await pool.idle.pop(0)[1].aclose()
            if not pool.idle and not pool.users:
                self._pools.pop(key, None)


def _connection(pool: _Pool, tls: ssl.SSLContext | None) -> httpcore.AsyncConnectionPool:
    return httpcore.AsyncConnectionPool(ssl_context=tls, proxy=pool.proxy, max_connections=1, keepalive_expiry=IDLE_S)


async def _wait_for_room(pool: _Pool, timeout_s: float) -> float:
    """Returns the time that is left."""
    if not pool.free.locked():
        await pool.free.acquire()
        return timeout_s
    started = time.monotonic()
    try:
        await asyncio.wait_for(pool.free.acquire(), timeout_s)
    except TimeoutError:
        raise NeverSent("Every connection to the target is in use.", code="busy") from None
    return timeout_s - (time.monotonic() - started)


def _outgoing(request: Request) -> httpcore.Request:
    origin = request.address.origin
    headers = {"host": ("Host", origin.authority)}
    for name, value in request.headers.items():
        if CONTROL.search(value):
            raise NeverSent(f"The value of the header {name} has a line break or control character.", transient=False)
        headers[name.lower()] = (name, value.strip(" \t"))
    headers.pop("transfer-encoding", None)
    headers.pop("content-length", None)
    if request.content is not None or request.method in ("POST", "PUT", "PATCH"):
        headers["content-length"] = ("Content-Length", str(len(request.content or b"")))
    return httpcore.Request(
        request.method,
        httpcore.URL(scheme=origin.scheme, host=origin.host, port=origin.port, target=request.address.target),
        headers=[(name.encode(), value.encode(errors="replace")) for name, value in headers.values()],
        content=request.content,
    )


def _proxy(origin: Origin) -> httpcore.Proxy | None:
    if not (url := proxy_for(*origin)):
        return None
    try:
        proxy = parse_address(url)
    except NeverSent:
        raise NeverSent("The proxy that the environment names is not an http or https URL.", transient=False) from None
    headers = {"Proxy-Authorization": f"Basic {proxy.login}"} if proxy.login else {}
    return httpcore.Proxy(f"{proxy.origin.scheme}://{proxy.origin.authority}", headers=list(headers.items()))


_FAULTS = (httpcore.TimeoutException, httpcore.NetworkError, httpcore.ProtocolError, httpcore.ProxyError, OSError)


def _translated(error: Exception, *, verdict_due: bool = False) -> NeverSent | OutcomeUnknown:
    # The library's own words may name the address, so they are only looked at.
    words = str(error)
    if isinstance(error, httpcore.ConnectTimeout):
        return NeverSent("The target did not accept a connection in time.", code="connect_timeout")
    if "CERTIFICATE_VERIFY_FAILED" in words and isinstance(error, httpcore.ConnectError):
        return NeverSent("The target's TLS certificate is not trusted, or is for another name.", next=Next.ASK_HUMAN)
    shaking_hands = verdict_due or isinstance(error, httpcore.ConnectError)
    if shaking_hands and "[SSL" in words and any(f"ALERT_{alert}]" in words for alert in _REFUSED_HANDSHAKE):
        return NeverSent("The target wants a client certificate that it trusts.", credential_refused=True)
    if isinstance(error, httpcore.ProxyError) and words.startswith(("403", "407")):
        return NeverSent("The proxy does not let the gateway reach the target.", next=Next.ASK_HUMAN)
    if isinstance(error, httpcore.ConnectError | httpcore.ProxyError):
        return NeverSent("The target could not be reached.")
    return OutcomeUnknown("The connection to the target broke before its reply was complete.")
