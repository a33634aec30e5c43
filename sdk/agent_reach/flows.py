"""Requests, resends and waits, written once with no I/O: a flow yields what to send or how long to pause."""

import functools
import inspect
import os
import random
from collections.abc import Callable, Coroutine, Generator, Mapping
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, Self, TypeVar, overload
from urllib.parse import quote

import httpx
from pydantic_core import to_json

from agent_reach.errors import GatewayError, Unreachable, from_failure, from_response

T = TypeVar("T")
P = ParamSpec("P")
# A pause is in seconds. A request is answered with its response, or with the error that sending it raised.
Flow = Generator[httpx.Request | float, Any, T]

DEFAULT_URL = "http://127.0.0.1:8900"
CONNECT_TIMEOUT_S = 5
FIRST_PAUSE_S = 0.2
MAX_PAUSE_S = 5
PASSING_STATUSES = (429, 502, 503, 504)


class Connection:
    """Where the gateway is, and how patiently to talk to it."""

    def __init__(
        self,
        base_url: str | None = None,
        api_key: str | None = None,
        *,
        endpoint: str | None = None,
        tenant_id: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout_s: float = 30,
        max_retries: int = 5,
        max_wait_s: float = 300,
        **httpx_options: Any,
    ) -> None:
        """`base_url` (or `endpoint`) defaults to `AGENT_REACH_URL`, and `api_key` to `AGENT_REACH_API_KEY`.

        `timeout_s` bounds a request, beyond the time that the gateway was asked to wait. `max_wait_s` bounds how long
        a running call is followed. Other keywords, such as `verify` and `proxy`, go to httpx's client.
        """
        url = (base_url or endpoint or os.environ.get("AGENT_REACH_URL") or DEFAULT_URL).strip().rstrip("/")
        self.base_url = url if "://" in url else f"http://{url}"
        self.tenant_id = tenant_id
        self.timeout_s = timeout_s
        self.max_retries = max_retries
        self.max_wait_s = max_wait_s
        self._httpx_options = httpx_options
        self._headers = httpx.Headers(headers, encoding="utf-8")
        if key := (api_key or os.environ.get("AGENT_REACH_API_KEY", "")).strip():
            self._headers["Authorization"] = f"Bearer {key}"
        if tenant_id is not None:
            self._headers["X-Reach-Tenant"] = quote(tenant_id)
        # The idempotency keys of a model's calls whose end it has not learnt yet, by what it asked for.
        self._unsettled: dict[str, str] = {}

    def _send(
        self,
        method: str,
        path: str,
        *,
        json: Any = None,
        content: bytes | None = None,
        params: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        idempotency_key: str | None = None,
        safe: bool = False,
        wait_ms: int = 0,
        raw: bool = False,
    ) -> Flow[Any]:
        """Send until there is an answer. What may have been accepted is resent only if that cannot do it twice."""
        all_headers = httpx.Headers(self._headers, encoding="utf-8")
        all_headers.update(httpx.Headers(headers, encoding="utf-8"))
        if idempotency_key:
            all_headers["Idempotency-Key"] = idempotency_key
        if json is not None:
            all_headers["Content-Type"] = "application/json"
        timeout = httpx.Timeout(self.timeout_s + wait_ms / 1000, connect=min(self.timeout_s, CONNECT_TIMEOUT_S))
        request = httpx.Request(
            method,
            f"{self.base_url}/{path.lstrip('/')}",
            params=given(params or {}) or None,
            headers=all_headers,
            content=content if json is None else to_json(json),
            extensions={"timeout": timeout.as_dict()},
        )
        repeatable = safe or request.method in ("GET", "HEAD") or bool(idempotency_key)
        maybe_accepted, resends = False, 0
        while True:
            answer = yield request
            try:
                return _read(request, answer, raw)
            except GatewayError as error:
                error.maybe_accepted = maybe_accepted = maybe_accepted or error.maybe_accepted
                error.idempotency_key = idempotency_key
                pause_s = _pause_s(error, resends)
                if pause_s is None or resends >= self.max_retries or (maybe_accepted and not repeatable):
                    raise
            resends += 1
            yield pause_s


def _read(request: httpx.Request, answer: httpx.Response | httpx.RequestError, raw: bool) -> Any:
    if isinstance(answer, httpx.RequestError):
        raise from_failure(request, answer)
    if not answer.is_success:
        raise from_response(answer)
    if raw:
        return answer.content
    if not answer.content:
        return None
    if not answer.headers.get("Content-Type", "").startswith("application/json"):
        return answer.text
    try:
        return answer.json()
    except ValueError:
        raise from_response(answer) from None


def _pause_s(error: GatewayError, resends: int) -> float | None:
    """None when sending again soon would not help."""
    if not isinstance(error, Unreachable) and error.status not in PASSING_STATUSES:
        return None
    if error.retry_after_ms is not None:
        asked_s = error.retry_after_ms / 1000
        return asked_s + random.uniform(0, FIRST_PAUSE_S) if asked_s <= MAX_PAUSE_S else None
    return min(FIRST_PAUSE_S * 2.0**resends, MAX_PAUSE_S) * random.uniform(0.75, 1.25)


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def segment(value: str) -> str:
    # httpx would resolve a bare `..`.
    return quote(value, safe="") if value.strip(".") else value.replace(".", "%2E")


class Blocking(Protocol):
    def _run(self, flow: Flow[T]) -> T: ...


class Awaiting(Protocol):
    async def _run_async(self, flow: Flow[T]) -> T: ...


class operation(Generic[P, T]):
    """Makes a flow a plain method of the blocking client, and a coroutine method of the other."""

    def __init__(self, flow: Callable[Concatenate[Any, P], Flow[T]]) -> None:
        self.flow = flow
        self.__doc__ = flow.__doc__
        self.__signature__ = inspect.signature(flow)

    @overload
    def __get__(self, client: None, owner: type) -> Self: ...
    @overload
    def __get__(self, client: Awaiting, owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __get__(self, client: Blocking, owner: type) -> Callable[P, T]: ...
    def __get__(self, client: Any, owner: type) -> Any:
        if client is None:
            return self
        start = self.flow.__get__(client)

        def blocking(*args: Any, **kwargs: Any) -> Any:
            return client._run(start(*args, **kwargs))

        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            return await client._run_async(start(*args, **kwargs))

        return functools.wraps(start)(awaiting if hasattr(client, "_run_async") else blocking)
