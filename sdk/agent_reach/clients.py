"""The two clients. They differ only in how they send and sleep."""

import asyncio
import copy
import threading
import time
from collections.abc import Mapping
from typing import Any, Self, TypeVar, Unpack
from urllib.parse import quote

import httpx

from agent_reach.api import Api, CallOptions
from agent_reach.flows import Flow
from agent_reach.offerings import OfferingsApi
from agent_reach.results import Result
from agent_reach.tools import Tool

T = TypeVar("T")

# Waiting calls hold a connection each, so the gateway's own limit decides. Idle ones go before a server drops them.
LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=100, keepalive_expiry=4)
_opening = threading.Lock()


class _Client(OfferingsApi):
    """Frameworks call a tool with or without a loop, whichever client it came from, so both can do both."""

    _http: httpx.Client | None = None
    # The client whose connections this one uses, and which alone closes them.
    _lender: Self | None = None

    def as_user(self, user_id: str) -> Self:
        """A client that acts for this user, and reaches only what is theirs. So do the tools that it finds.

        It shares this client's connections, so make one for each request if you like. It needs no closing.
        """
        bound = copy.copy(self)
        bound._lender = self._lender or self
        bound._headers = httpx.Headers(self._headers, encoding="utf-8")
        bound._headers["X-User-Id"] = quote(user_id)
        return bound

    async def action(
        self,
        capability: str,
        action: str = "invoke_tool",
        target: Mapping[str, Any] | None = None,
        **options: Unpack[CallOptions],
    ) -> Result:
        """`call` in other words, and a coroutine on both clients: `capability` is the tool, `target` its arguments."""
        return await self._await(Api.call.flow(self, capability, target, action=action, **options))

    def _answer_model(self, tool: Tool, arguments: dict[str, Any]) -> str:
        return self._block(self._for_model(tool, arguments))[0]

    async def _answer_model_async(self, tool: Tool, arguments: dict[str, Any]) -> str:
        return (await self._await(self._for_model(tool, arguments)))[0]

    def _block(self, flow: Flow[T]) -> T:
        answer = None
        while True:
            try:
                step = flow.send(answer)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            if isinstance(step, httpx.Request):
                answer = self._transmit(step)
            else:
                time.sleep(step)

    async def _await(self, flow: Flow[T]) -> T:
        answer = None
        while True:
            try:
                step = flow.send(answer)
            except StopIteration as end:
                return end.value  # type: ignore[no-any-return]
            answer = await (self._transmit_async(step) if isinstance(step, httpx.Request) else asyncio.sleep(step))

    def _transmit(self, request: httpx.Request) -> httpx.Response | httpx.RequestError:
        if self._lender:
            return self._lender._transmit(request)
        with _opening:
            http = self._http = self._http or httpx.Client(**{"limits": LIMITS, **self._httpx_options})
        try:
            return http.send(request)
        except httpx.RequestError as failure:
            return failure

    async def _transmit_async(self, request: httpx.Request) -> httpx.Response | httpx.RequestError:
        raise NotImplementedError

    def _close(self) -> None:
        if not self._lender and (http := self._http):
            self._http = None
            http.close()


class ReachClient(_Client):
    """The blocking client. Threads may share one."""

    def _run(self, flow: Flow[T]) -> T:
        return self._block(flow)

    async def _transmit_async(self, request: httpx.Request) -> httpx.Response | httpx.RequestError:
        return await asyncio.to_thread(self._transmit, request)

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncReachClient(_Client):
    """The same methods as `ReachClient`, as coroutines."""

    _pool: tuple[asyncio.AbstractEventLoop, httpx.AsyncClient] | None = None

    async def _run_async(self, flow: Flow[T]) -> T:
        return await self._await(flow)

    async def _transmit_async(self, request: httpx.Request) -> httpx.Response | httpx.RequestError:
        if self._lender:
            return await self._lender._transmit_async(request)
        loop, pool = asyncio.get_running_loop(), self._pool
        # Connections belong to the loop that opened them, and each `asyncio.run` makes a new loop.
        if pool is None or pool[0] is not loop:
            pool = self._pool = loop, httpx.AsyncClient(**{"limits": LIMITS, **self._httpx_options})
        try:
            return await pool[1].send(request)
        except httpx.RequestError as failure:
            return failure

    async def aclose(self) -> None:
        self._close()
        pool, self._pool = self._pool, None
        if pool and not self._lender and pool[0] is asyncio.get_running_loop():
            await pool[1].aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
