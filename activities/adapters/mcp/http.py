"""An MCP server over streamable HTTP."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, suppress

import httpcore
from mcp.shared.inbound import NAME_BEARING_METHODS, encode_header_value
from pydantic_core import to_json

from activities.adapters.base import MAX_REPLY_BYTES
from activities.adapters.common.credentials import Credentials
from activities.adapters.common.logins import pool_of, signed, still_standing
from activities.adapters.http.adapter import MAX_ERROR_BYTES
from activities.adapters.http.pool import POOL_SIZE, Address, Pools, Request, parse_address
from activities.adapters.http.refusals import TurnedAway, fault_of
from activities.adapters.http.reply import Answer, head_of, read_answer
from activities.adapters.mcp.events import Resumption, events, parsed
from activities.adapters.mcp.link import Link, Message, cancellation, too_large
from agent_reach import AdapterFault, NeverSent, Next, OutcomeUnknown, Refused
from core.base.background import Background
from core.base.variables import MissingVariable, Variables
from core.catalog.kinds.mcp import McpOptions
from core.catalog.targets import Target
from core.connections.login import Login

_ALWAYS = {
    "User-Agent": "agent-reach",
    "Accept": "application/json, text/event-stream",
    "Content-Type": "application/json",
}
# The specification says 404. Servers built from the TypeScript SDK's examples say 400, which proves nothing of a write.
_NO_SESSION = (400, 404)
_FAREWELL_S = 1
_TOKENS_REMEMBERED = 8
# How long a stream may stay open after its reply before the connection is given up instead of reused.
_LINGER_S = 0.05
_TELL_S = 30
# Some servers send a stream's head only with its first event.
_STREAM_HEAD_S = 0.5
_REOPEN_S = 5
# Streams that stay open are bounded by the sessions and their listeners, not by a pool.
_STANDING_STREAMS = 100_000
_NAMED_BY = {**NAME_BEARING_METHODS, **dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId")}


class HttpLink(Link):
    def __init__(self, target: Target, pools: Pools, credentials: Credentials) -> None:
        super().__init__(McpOptions.model_validate(target.options))
        self._target = target
        self._pools = pools
        self._credentials = credentials
        self._session = ""
        self._asides = Background()
        # A session outlives a token, and the server could echo an earlier one.
        self._tokens: deque[str] = deque(maxlen=_TOKENS_REMEMBERED)
        self._stream: asyncio.Task[None] | None = None
        # With the reason, if it did not.
        self._stream_opened: asyncio.Future[Exception | None] | None = None
        self._reopen_at = -math.inf

    async def exchange(
        self, request: Message, headers: Mapping[str, str], variables: Variables, login: Login | None
    ) -> Message:
        if self.modern:
            headers = {**headers, "Mcp-Method": request["method"]}
            if name := request["params"].get(_NAMED_BY.get(request["method"])):
                headers["Mcp-Name"] = encode_header_value(name)
        elif self._session and self.callers.can_hear(request["id"]):
            await self._keep_stream_open()
        resumption = Resumption()
        try:
            outgoing = await self._request("POST", request, headers, variables, login)
            reply = await self._round(request, outgoing, resumption)
            return reply or await self._resume(request, resumption, variables)
        except AdapterFault as fault:
            self.tools_doubtful |= fault.transient
            raise
        except asyncio.CancelledError:
            # Without a session, closing the connection is the cancellation.
            if self._session and self.is_awaited(request):
                self.tell_soon(cancellation(request))
            raise

    async def tell(self, message: Message) -> None:
        async with self._send(await self._request("POST", message, {}, Variables())) as response:
            await read_answer(response, MAX_ERROR_BYTES)

    def tell_soon(self, message: Message) -> None:
        if not self.closed.is_set():
            self._asides.spawn(self._aside("POST", message, _TELL_S))

    async def shared_stream(self) -> asyncio.Task[None]:
        """A session may have only one."""
        if self._stream is None or self._stream_opened is None or self._stream.done():
            self._stream_opened = asyncio.get_running_loop().create_future()
            self._stream = self._asides.spawn(self._hold_stream(self._stream_opened))
        stream = self._stream
        if fault := await asyncio.shield(self._stream_opened):
            raise fault
        return stream

    async def knock(self) -> None:
        """See that the server answers, without a user and without opening a session."""
        async with self._send(await self._request("POST", self.message("ping", {}), {}, Variables())) as response:
            answer = await read_answer(response, MAX_ERROR_BYTES)
        elsewhere = 300 <= answer.status < 400 or (answer.status == 404 and b"jsonrpc" not in answer.content)
        if elsewhere or answer.status >= 500:
            raise NeverSent(f"The target answered HTTP {answer.status}.")

    async def aclose(self) -> None:
        if self._session and not self.broken:
            await self._aside("DELETE", None, _FAREWELL_S)
        await super().aclose()
        await self._asides.aclose()

    @property
    def _in_session(self) -> bool:
        return bool(self._session)

    async def _keep_stream_open(self) -> None:
        """Many servers ask their questions on it, and wait in vain if nobody has opened it."""
        opening = self._stream_opened and not self._stream_opened.done()
        if (self._stream is None or self._stream.done()) and time.monotonic() >= self._reopen_at:
            self._reopen_at = time.monotonic() + _REOPEN_S
        elif not opening or time.monotonic() > self._reopen_at - _REOPEN_S + _STREAM_HEAD_S:
            return
        try:
            async with asyncio.timeout(_STREAM_HEAD_S):
                await self.shared_stream()
        except AdapterFault as fault:
            if not fault.transient and not fault.credential_refused:
                self._reopen_at = math.inf
        except TimeoutError:
            pass

    async def _hold_stream(self, opened: asyncio.Future[Exception | None]) -> None:
        failure: Exception = NeverSent("The server's stream was closed before it opened.")
        try:
            outgoing = await self._request("GET", None, {"Accept": "text/event-stream"}, Variables())
            async with self._send(outgoing, "stream") as response:
                if response.status >= 300:
                    raise self._refusal(await read_answer(response, MAX_ERROR_BYTES), outgoing)
                await self._read_stream(response, opened)
        except (AdapterFault, MissingVariable) as fault:
            failure = fault
        finally:
            if opened.done():
                self.tools_doubtful = True
            else:
                opened.set_result(failure)

    async def _read_stream(self, response: httpcore.Response, opened: asyncio.Future[Exception | None]) -> None:
        if head_of(response).media_type != "text/event-stream":
            raise Refused("The server offers no stream of notifications.", transient=False)
        opened.set_result(None)
        async with aclosing(events(response, Resumption())) as stream:
            async for message in stream:
                if "method" in message and (owed := self.hear(message)):
                    self.tell_soon(owed)

    async def _round(self, request: Message, outgoing: Request, resumption: Resumption) -> Message | None:
        """None if a stream ended without the reply."""
        reply = None
        try:
            async with AsyncExitStack() as connection:
                lane = "stream" if request["method"] == "subscriptions/listen" else ""
                response = await connection.enter_async_context(self._send(outgoing, lane))
                head = head_of(response)
                if head.status >= 300:
                    with suppress(httpcore.NetworkError, httpcore.ProtocolError):
                        head = await read_answer(response, MAX_ERROR_BYTES)
                    # Before asking after the session: with every connection held like this one, nobody could ask.
                    await connection.aclose()
                    raise await self._fault(head, outgoing)
                if request["method"] == "initialize":
                    self._session = head.headers.get("mcp-session-id", "")
                if "text/event-stream" not in head.headers.get("content-type", "").lower():
                    answer = await read_answer(response, MAX_REPLY_BYTES)
                    if answer.truncated:
                        raise too_large()
                    return parsed(answer.content) or {"id": request["id"]}
                with suppress(TimeoutError):
                    async with asyncio.timeout(None) as linger, aclosing(events(response, resumption)) as stream:
                        async for message in stream:
                            if "method" in message:
                                if owed := self.hear(message, request["id"]):
                                    self.tell_soon(owed)
                            elif reply is None and message.get("id") in (request["id"], None):
                                reply = message
                                linger.reschedule(asyncio.get_running_loop().time() + _LINGER_S)
        except OutcomeUnknown as fault:
            if reply is None and not (resumption.event_id and fault.transient and fault.__cause__):
                raise
        return reply

    async def _resume(self, request: Message, resumption: Resumption, variables: Variables) -> Message:
        """A server may close a stream and have the client come back for the rest. This sends no request again."""
        with suppress(NeverSent, Refused, MissingVariable):
            while resumption.event_id and not self.modern:
                await asyncio.sleep(resumption.after_s)
                outgoing = await self._request("GET", None, {"Last-Event-ID": resumption.event_id}, variables)
                if reply := await self._round(request, outgoing, resumption):
                    return reply
        raise OutcomeUnknown("The server closed its stream before it answered.")

    async def _fault(self, answer: Answer, outgoing: Request) -> AdapterFault:
        status, message = answer.status, f"The target answered HTTP {answer.status}."
        if self._in_session and status in _NO_SESSION and (lost := await self._session_answers(status)) is not False:
            self.broken |= bool(lost)
            if lost and status == 404:
                return NeverSent("The server has forgotten its session with the gateway.")
            return Refused(message, detail=answer.detail(), transient=True, http_status=status)
        return self._refusal(answer, outgoing)

    def _refusal(self, answer: Answer, outgoing: Request) -> AdapterFault:
        status, message = answer.status, f"The target answered HTTP {answer.status}."
        if status == 401 and self._target.oauth2 and not self.login:
            self._credentials.forget_token(dict(outgoing.headers))
            return TurnedAway(message, detail=answer.detail(), transient=True, credential_refused=True, http_status=401)
        if status in (307, 308):
            message += " Redirects are not followed: its `url` must be the final one."
            return TurnedAway(message, next=Next.ASK_HUMAN, http_status=status)
        return fault_of(answer, message)

    async def _session_answers(self, status: int) -> bool | None:
        """A session that has ended gives every request the same status. One that does not was speaking of the call.

        None if the question got no answer.
        """
        with suppress(AdapterFault, MissingVariable):
            asking = await self._request("POST", self.message("tools/list", {}), {}, Variables())
            async with self._send(asking) as response:
                return response.status == status
        return None

    async def _request(
        self,
        method: str,
        message: Message | None,
        extra: Mapping[str, str],
        variables: Variables,
        login: Login | None = None,
    ) -> Request:
        target = self._target
        address = self._address(method, variables)
        headers = {**_ALWAYS, **extra}
        if address.login:
            variables.secrets.add(address.login)
            headers["Authorization"] = f"Basic {address.login}"
        headers |= await self._credentials.headers(target, variables, target.connect_timeout_ms / 1000)
        if target.user_auth:
            login = login or await still_standing(self.login)
            headers = signed(headers, target, login)
            if login and login.secret not in self._tokens:
                self._tokens.append(login.secret)
            variables.secrets.update(self._tokens)
        if self.version:
            headers["MCP-Protocol-Version"] = self.version
        if self._session:
            headers["Mcp-Session-Id"] = self._session
        tls = await self._credentials.ssl_context(target, variables) if address.origin.scheme == "https" else None
        return Request(method, address, headers, to_json(message) if message else None, tls)

    def _address(self, method: str, variables: Variables) -> Address:
        return parse_address(variables.text(self._target.url))

    def _send(self, request: Request, lane: str = "") -> AbstractAsyncContextManager[httpcore.Response]:
        """Each lane has connections of its own: calls that wait for answers must not hold up those answers."""
        target = self._target
        size = _STANDING_STREAMS if lane == "stream" else max(POOL_SIZE, target.max_concurrency)
        owner = pool_of(target, self.login) + (lane and f"\0{lane}")
        return self._pools.exchange(owner, request, target.connect_timeout_ms / 1000, size)

    async def _aside(self, method: str, message: Message | None, timeout_s: float) -> None:
        with suppress(AdapterFault, MissingVariable, TimeoutError):
            async with asyncio.timeout(timeout_s):
                async with self._send(await self._request(method, message, {}, Variables()), "aside") as response:
                    await read_answer(response, MAX_ERROR_BYTES)
