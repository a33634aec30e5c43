"""An MCP server over the older HTTP+SSE transport: requests are posted, and all replies come on one stream."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing, suppress
from urllib.parse import urljoin

import httpcore

from activities.adapters.common.credentials import Credentials
from activities.adapters.http.adapter import MAX_ERROR_BYTES
from activities.adapters.http.pool import Address, Pools, parse_address
from activities.adapters.http.reply import head_of, read_answer
from activities.adapters.mcp.events import Resumption, named_events, parsed
from activities.adapters.mcp.http import HttpLink
from activities.adapters.mcp.link import Message, cancellation
from activities.adapters.mcp.replies import Replies
from agent_reach import AdapterFault, NeverSent, Next, OutcomeUnknown
from core.base.variables import Variables
from core.catalog.targets import Target
from core.connections.login import Login

_CLOSED = "The server closed its stream before it answered."


class SseLink(HttpLink):
    def __init__(self, target: Target, pools: Pools, credentials: Credentials) -> None:
        super().__init__(target, pools, credentials)
        self._endpoint: Address | None = None
        self._replies = Replies()

    async def exchange(
        self, request: Message, headers: Mapping[str, str], variables: Variables, login: Login | None
    ) -> Message:
        await self.shared_stream()
        outgoing = await self._request("POST", request, headers, variables, login)
        if self.broken:
            raise NeverSent("The server has closed its stream.")
        with self._replies.expecting(request) as reply:
            try:
                try:
                    async with self._send(outgoing) as response:
                        answer = await read_answer(response, MAX_ERROR_BYTES)
                    if answer.status >= 300:
                        raise await self._fault(answer, outgoing)
                except AdapterFault:
                    # The stream can be quicker than the status, and what it says is the better proof.
                    if not (reply.done() and isinstance(reply.result(), dict)):
                        raise
                heard = await reply
            except asyncio.CancelledError:
                if self.is_awaited(request):
                    self.tell_soon(cancellation(request))
                raise
        if isinstance(heard, AdapterFault):
            raise heard
        return heard

    async def knock(self) -> None:
        async with self._send(await self._request("GET", None, {}, Variables())) as response:
            if 300 <= response.status < 400 or response.status in (404, 405) or response.status >= 500:
                raise NeverSent(f"The target answered HTTP {response.status}.")

    async def shared_stream(self) -> asyncio.Task[None]:
        # The stream is the session, so it is never opened a second time.
        if self._stream and self._stream.done() and self._endpoint:
            raise NeverSent("The server has closed its stream.")
        try:
            return await super().shared_stream()
        except AdapterFault as fault:
            if isinstance(fault, NeverSent):
                raise
            raise fault.recast(NeverSent, fault.message) from None

    @property
    def _in_session(self) -> bool:
        return self._endpoint is not None

    def _address(self, method: str, variables: Variables) -> Address:
        address = super()._address(method, variables)
        return self._endpoint._replace(login=address.login) if self._endpoint and method == "POST" else address

    async def _read_stream(self, response: httpcore.Response, opened: asyncio.Future[Exception | None]) -> None:
        why = _CLOSED
        try:
            if head_of(response).media_type == "text/event-stream":
                async with aclosing(named_events(response, Resumption())) as stream:
                    async for name, data in stream:
                        if name == b"endpoint" and not self._endpoint:
                            self._endpoint = self._endpoint_at(data.decode(errors="replace").strip())
                            opened.set_result(None)
                        elif not (message := parsed(data)):
                            continue
                        elif "method" not in message:
                            self._replies.settle(message.get("id"), message)
                        elif owed := self.hear(message):
                            self.tell_soon(owed)
            if not self._endpoint:
                raise NeverSent("The server does not speak HTTP+SSE at this `url`.", transient=False)
        except OutcomeUnknown as fault:
            why = fault.message
            raise
        finally:
            self.broken = True
            self._replies.lose_all(why)

    def _endpoint_at(self, reference: str) -> Address:
        """The target's credentials are posted to it."""
        own = self._address("GET", Variables())
        with suppress(ValueError, NeverSent):
            endpoint = parse_address(urljoin(f"{own.origin.scheme}://{own.origin.authority}{own.target}", reference))
            if endpoint.origin == own.origin:
                return endpoint
        message = "The server wants its messages at another origin than that of its `url`."
        raise NeverSent(message, transient=False, next=Next.ASK_HUMAN)
