"""`context.httpx_client`: httpx on pooled connections, which also knows whether anything has left."""

import functools
import ssl
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from dataclasses import dataclass
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, cast

import httpx

from activities.adapters.base import Dispatch
from activities.adapters.python.traffic import Sent, Traffic
from agent_reach.adapter import HttpClient
from core.base.proxies import proxy_for
from core.connections.login import Login

NEVER_LEFT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.UnsupportedProtocol)
# Below the idle timeout of common servers: a write on a connection that is being closed has an unknown outcome.
LIMITS = httpx.Limits(keepalive_expiry=4)
# The attempt bounds the whole call. This only ends a wait for a late reply.
READ_TIMEOUT_MARGIN_S = 300


@functools.cache
def _trust() -> ssl.SSLContext:
    return httpx.create_ssl_context()


class Connections:
    """The pools of one event loop."""

    def __init__(self) -> None:
        self._pools: dict[tuple[ssl.SSLContext, str | None], httpx.AsyncHTTPTransport] = {}

    def pool(self, url: httpx.URL, tls: ssl.SSLContext | None) -> httpx.AsyncHTTPTransport:
        key = tls, proxy = tls or _trust(), proxy_for(url.scheme, url.host, url.port)
        if key not in self._pools:
            self._pools[key] = httpx.AsyncHTTPTransport(verify=tls, proxy=proxy, limits=LIMITS)
        return self._pools[key]

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()


@dataclass(frozen=True)
class Access:
    """How to reach the target. The headers and the TLS settings are for its address and no other."""

    url: str
    headers: dict[str, str]
    tls: ssl.SSLContext | None
    on_refusal: Callable[[], object]
    login: Login | None = None


class _Body(httpx.AsyncByteStream):
    def __init__(self, stream: httpx.AsyncByteStream) -> None:
        self._stream = stream
        self.begun = False

    def __aiter__(self) -> AsyncIterator[bytes]:
        self.begun = True
        return aiter(self._stream)


class Wire(httpx.AsyncBaseTransport):
    """One attempt's view of the pools. It sees every request, each hop of a redirect too."""

    def __init__(
        self, access: Access, connections: Connections, abandoned: Callable[[], bool], traffic: Traffic | None = None
    ) -> None:
        self.access = access
        self.traffic = traffic or Traffic()
        self.base_url = httpx.URL(access.url if access.url.lower().startswith(("http://", "https://")) else "")
        self._connections = connections
        self.abandoned = abandoned

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        # Code that blocked past its timeout has not seen its cancellation yet, and a pooled connection sends at once.
        if self.abandoned():
            raise httpx.RequestError("The attempt is over.", request=request)
        headers = request.headers
        if to_target := self._is_target(request.url):
            headers = httpx.Headers(self.access.headers, encoding="utf-8")
            headers.update(
                {name: value for name, value in request.headers.items() if not _is_default(name, value, headers)}
            )
            if login := self.access.login:
                # Nothing that the adapter sets stands in for it. And some servers authenticate a whole TCP connection.
                headers.pop("authorization", None)
                headers.update({**login.headers, "Connection": "close"})
        body = _Body(cast(httpx.AsyncByteStream, request.stream))
        # A copy: httpx builds a redirect from the original, and credentials must not follow it elsewhere.
        request = httpx.Request(
            request.method, request.url, headers=headers, stream=body, extensions=request.extensions
        )
        pool = self._connections.pool(request.url, self.access.tls if to_target else None)
        self.traffic.sent.append(sent := Sent(request.method))
        try:
            response = await pool.handle_async_request(request)
        except NEVER_LEFT as failure:
            # A body that is streamed from elsewhere can raise the same errors, once the request is on its way.
            if not body.begun:
                self.traffic.sent.remove(sent)
                self.traffic.connect_failures.append(failure)
            raise
        sent.answered = True
        if to_target and response.status_code == 401:
            self.access.on_refusal()
        if to_target and self.access.login:
            self.traffic.status_for_user = response.status_code
        return response

    def _is_target(self, url: httpx.URL) -> bool:
        return (url.scheme, url.host, url.port) == (self.base_url.scheme, self.base_url.host, self.base_url.port)


def _is_default(name: str, value: str, target_headers: httpx.Headers) -> bool:
    """What httpx adds by itself gives way to the target's own headers."""
    return name in target_headers and (value == "*/*" or value.startswith("python-httpx/"))


class _Pending(Coroutine[Any, Any, httpx.Response]):
    """Still a coroutine, so that `asyncio.create_task` takes it."""

    def __init__(self, sending: Coroutine[Any, Any, httpx.Response]) -> None:
        self._sending = sending

    def send(self, value: Any) -> Any:
        return self._sending.send(value)

    def throw(self, *error: Any) -> Any:
        return self._sending.throw(*error)

    def close(self) -> None:
        self._sending.close()

    def __await__(self) -> Generator[Any, None, httpx.Response]:
        return self._sending.__await__()

    async def __aenter__(self) -> httpx.Response:
        return await self._sending

    async def __aexit__(self, *_: object) -> None:
        """The body has been read, so the connection is back in the pool already."""


def _enterable(method: Callable[..., Coroutine[Any, Any, httpx.Response]]) -> Callable[..., _Pending]:
    return lambda *args, **options: _Pending(method(*args, **options))


class _Client(httpx.AsyncClient):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name in ("request", "get", "head", "options", "post", "put", "patch", "delete"):
            setattr(self, name, _enterable(getattr(self, name)))


def client_for(dispatch: Dispatch, wire: Wire) -> HttpClient:
    client = _Client(
        transport=wire,
        base_url=wire.base_url,
        headers=dispatch.headers,
        cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        timeout=httpx.Timeout(dispatch.timeout_s + READ_TIMEOUT_MARGIN_S, connect=dispatch.connect_timeout_s),
    )
    return cast(HttpClient, client)
