"""An MCP server over streamable HTTP."""

import asyncio
import re
from collections import deque
from collections.abc import AsyncGenerator, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, suppress
from dataclasses import dataclass

import httpcore
from mcp.shared.inbound import encode_header_value
from pydantic_core import from_json, to_json

from activities.adapters.base import MAX_REPLY_BYTES
from activities.adapters.common.credentials import Credentials
from activities.adapters.common.logins import pool_of, signed, still_standing
from activities.adapters.http.adapter import MAX_ERROR_BYTES
from activities.adapters.http.pool import POOL_SIZE, Pools, Request, parse_address
from activities.adapters.http.refusals import TurnedAway, fault_of
from activities.adapters.http.reply import Answer, head_of, read_answer
from activities.adapters.mcp.link import Link, Message, cancellation, too_large
from agent_reach import AdapterFault, NeverSent, Next, OutcomeUnknown, Refused
from core.base.background import Background
from core.base.variables import MissingVariable, Variables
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
_LINE_END = re.compile(rb"\r\n|\n|\r")


@dataclass
class Resumption:
    """Where a stream of events can be taken up again."""

    event_id: str = ""
    after_s: float = 1


class HttpLink(Link):
    def __init__(self, target: Target, pools: Pools, credentials: Credentials) -> None:
        super().__init__()
        self._target = target
        self._pools = pools
        self._credentials = credentials
        self._session = ""
        self._asides = Background()
        # A session outlives a token, and the server could echo an earlier one.
        self._tokens: deque[str] = deque(maxlen=_TOKENS_REMEMBERED)

    async def exchange(
        self, request: Message, headers: Mapping[str, str], variables: Variables, login: Login | None
    ) -> Message:
        if self.modern:
            headers = {**headers, "Mcp-Method": request["method"]}
            if name := request["params"].get("name"):
                headers["Mcp-Name"] = encode_header_value(name)
        resumption = Resumption()
        try:
            outgoing = await self._request("POST", request, headers, variables, login)
            reply = await self._round(request, outgoing, resumption)
            return reply or await self._resume(request, resumption, variables)
        except AdapterFault as fault:
            self.tools_doubtful |= fault.transient
            raise
        except asyncio.CancelledError:
            if self._session and request["method"] == "tools/call":
                self._asides.spawn(self._aside("POST", cancellation(request)))
            raise

    async def tell(self, message: Message) -> None:
        async with self._send(await self._request("POST", message, {}, Variables())) as response:
            await read_answer(response, MAX_ERROR_BYTES)

    async def knock(self) -> None:
        """See that the server answers, without a user and without opening a session."""
        async with self._send(await self._request("POST", self.message("ping", {}), {}, Variables())) as response:
            answer = await read_answer(response, MAX_ERROR_BYTES)
        elsewhere = 300 <= answer.status < 400 or (answer.status == 404 and b"jsonrpc" not in answer.content)
        if elsewhere or answer.status >= 500:
            raise NeverSent(f"The target answered HTTP {answer.status}.")

    async def aclose(self) -> None:
        if self._session and not self.broken:
            await self._aside("DELETE", None)
        self.broken = True
        await self._asides.aclose()

    async def _round(self, request: Message, outgoing: Request, resumption: Resumption) -> Message | None:
        """None if a stream ended without the reply."""
        reply = None
        try:
            async with AsyncExitStack() as connection:
                response = await connection.enter_async_context(self._send(outgoing))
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
                    return _parsed(answer.content) or {"id": request["id"]}
                with suppress(TimeoutError):
                    async with asyncio.timeout(None) as linger, aclosing(events(response, resumption)) as stream:
                        async for message in stream:
                            if "method" in message:
                                if owed := self.hear(message):
                                    self._asides.spawn(self._aside("POST", owed))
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
        if self._session and status in _NO_SESSION and (lost := await self._session_answers(status)) is not False:
            self.broken |= bool(lost)
            if lost and status == 404:
                return NeverSent("The server has forgotten its session with the gateway.")
            return Refused(message, detail=answer.detail(), transient=True)
        if status == 401 and self._target.oauth2 and not self.login:
            self._credentials.forget_token(dict(outgoing.headers))
            return TurnedAway(message, detail=answer.detail(), transient=True, credential_refused=True)
        if status in (307, 308):
            message += " Redirects are not followed: its `url` must be the final one."
            return TurnedAway(message, next=Next.ASK_HUMAN)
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
        address = parse_address(variables.text(target.url))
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

    def _send(self, request: Request) -> AbstractAsyncContextManager[httpcore.Response]:
        target = self._target
        size = max(POOL_SIZE, target.max_concurrency)
        return self._pools.exchange(pool_of(target, self.login), request, target.connect_timeout_ms / 1000, size)

    async def _aside(self, method: str, message: Message | None) -> None:
        with suppress(AdapterFault, MissingVariable, TimeoutError):
            async with asyncio.timeout(_FAREWELL_S):
                async with self._send(await self._request(method, message, {}, Variables())) as response:
                    await read_answer(response, MAX_ERROR_BYTES)


async def events(response: httpcore.Response, resumption: Resumption) -> AsyncGenerator[Message]:
    """The JSON objects in a stream of server-sent events."""
    line, data, after_return = bytearray(), bytearray(), False
    async for chunk in response.aiter_stream():
        # A chunk may end between the two halves of a CRLF.
        pieces = _LINE_END.split(chunk.removeprefix(b"\n") if after_return else chunk)
        after_return = chunk.endswith(b"\r") if chunk else after_return
        for place, piece in enumerate(pieces):
            if place:
                field, _, value = bytes(line).partition(b":")
                if not line:
                    if message := _parsed(bytes(data)):
                        yield message
                    data.clear()
                elif field == b"data":
                    data += value + b"\n"
                elif field == b"id":
                    resumption.event_id = value.decode(errors="replace").strip()
                elif field == b"retry" and value.strip().isdigit():
                    resumption.after_s = max(int(value.strip()[:9]) / 1000, _LINGER_S)
                line.clear()
            line += piece
            if len(line) + len(data) > MAX_REPLY_BYTES:
                raise too_large()


def _parsed(content: bytes) -> Message | None:
    with suppress(ValueError):
        if isinstance(message := from_json(content), dict):
            return message
    return None
