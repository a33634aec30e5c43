"""Carries MCP between standard input and output and a gateway's `/mcp`. It sends nothing twice."""

import asyncio
import contextlib
import sys
import threading
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import quote

import httpx
import mcp_types as types
from mcp.shared.inbound import NAME_BEARING_METHODS, encode_header_value, mcp_param_headers, x_mcp_header_map
from pydantic_core import from_json, to_json

from core.auth.binding import USER_HEADER
from core.base.errors import SetupError

Message = dict[str, Any]

_CONNECT_S = 10
_REOPEN_S = 2
_SESSION = "Mcp-Session-Id"
_BROKE_OFF = (
    "The connection to the gateway broke, so the call may be running. To find out, call again with exactly the same "
    "arguments: the gateway joins that to a write whose answer it could not deliver."
)


async def bridge(
    url: str, api_key: str, *, list_all: bool, wait_ms: int | None = None, as_user: str | None = None
) -> None:
    if not (api_key.isascii() and api_key.isprintable()):
        raise SetupError("The API key holds characters that no key has.")
    headers = {"Authorization": f"Bearer {api_key}", "Accept": "application/json, text/event-stream"}
    if as_user is not None:
        headers[USER_HEADER] = quote(as_user)
    async with httpx.AsyncClient(headers=headers, timeout=httpx.Timeout(None, connect=_CONNECT_S)) as http:
        await Bridge(http, _endpoint(url, list_all, wait_ms)).run()


def _endpoint(url: str, list_all: bool, wait_ms: int | None) -> httpx.URL:
    try:
        base = httpx.URL(url.strip())
    except httpx.InvalidURL:
        base = httpx.URL()
    if base.scheme not in ("http", "https") or not base.host:
        raise SetupError("--url should be like http://HOST:PORT.")
    endpoint = base.copy_with(path=f"{base.path.rstrip('/').removesuffix('/mcp')}/mcp")
    if wait_ms is not None:
        endpoint = endpoint.copy_set_param("wait_ms", wait_ms)
    return endpoint.copy_set_param("tools", "all") if list_all else endpoint


class Bridge:
    def __init__(self, http: httpx.AsyncClient, endpoint: httpx.URL) -> None:
        self._http = http
        self._endpoint = endpoint
        self._version = ""
        self._session = ""
        # By tool, the arguments that its listing wants repeated in headers.
        self._in_headers: dict[str, dict[tuple[str, ...], str]] = {}
        self._open: dict[bytes, asyncio.Task[None]] = {}
        # Those that would never end by themselves.
        self._listening: list[asyncio.Task[None]] = []

    async def run(self) -> None:
        loop, lines = asyncio.get_running_loop(), asyncio.Queue[bytes]()

        def read() -> None:
            for line in sys.stdin.buffer:
                loop.call_soon_threadsafe(lines.put_nowait, line)
            loop.call_soon_threadsafe(lines.put_nowait, b"")

        # A daemon, because a read of standard input cannot be interrupted.
        threading.Thread(target=read, daemon=True).start()
        async with asyncio.TaskGroup() as tasks:
            while line := await lines.get():
                if line.strip():
                    self._take(line, tasks)
            for task in self._listening:
                task.cancel()

    def _take(self, line: bytes, tasks: asyncio.TaskGroup) -> None:
        try:
            message = from_json(line.removeprefix(b"\xef\xbb\xbf"))
        except ValueError:
            return _print(_error(None, types.PARSE_ERROR, "The line is not JSON."))
        if isinstance(message, list) and message:
            tasks.create_task(self._forward(message, {}))
            return None
        if not isinstance(message, dict) or not isinstance(params := message.get("params") or {}, dict):
            return _print(_error(None, types.INVALID_REQUEST, "A line must hold one JSON-RPC message."))
        if "method" in message and "id" in message:
            key = to_json(message["id"])
            self._open[key] = task = tasks.create_task(self._forward(message, params))
            task.add_done_callback(lambda _: self._open.pop(key, None))
            if message["method"] == "subscriptions/listen":
                self._listening.append(task)
            return None
        if message.get("method") == "notifications/initialized" and self._session and not self._listening:
            self._listening.append(tasks.create_task(self._hear_changes()))
        cancels = message.get("method") == "notifications/cancelled"
        # Hanging up is how 2026 cancels. It also says that the answer was not delivered, so a repeated write joins.
        if cancels and (given_up := self._open.get(to_json(params.get("requestId")))):
            given_up.cancel()
        # No other notification concerns the gateway.
        if self._session and (cancels or "method" not in message):
            tasks.create_task(self._tell(message))
        return None

    async def _hear_changes(self) -> None:
        """The stream on which a 2025 client is told of changes."""
        missed = False
        while True:
            with contextlib.suppress(httpx.HTTPError):
                async with self._http.stream("GET", self._endpoint, headers=self._headers({}, {})) as response:
                    if response.is_client_error and response.status_code != httpx.codes.TOO_MANY_REQUESTS:
                        return
                    # The client cannot see that the stream was lost, and nothing is replayed.
                    for kind in ("tools", "prompts", "resources") if missed and response.is_success else ():
                        _print({"jsonrpc": "2.0", "method": f"notifications/{kind}/list_changed"})
                    async for message in _events(response):
                        _print(message)
            missed = True
            await asyncio.sleep(_REOPEN_S)

    async def _tell(self, message: Message) -> None:
        """A cancellation, or the answer to a question. Neither has a reply in which to report a failure."""
        with contextlib.suppress(httpx.HTTPError):
            await self._http.post(self._endpoint, content=to_json(message), headers=self._headers(message, {}))

    async def _forward(self, posted: Message | list[Any], params: Message) -> None:
        owed = _requests_in(posted if isinstance(posted, list) else [posted])
        if (fault := await self._post(posted, params, owed)) and owed:
            failures = [_failure(request, fault) for request in owed]
            _print(failures if isinstance(posted, list) else failures[0])

    async def _post(self, posted: Message | list[Any], params: Message, owed: list[Message]) -> str | None:
        """Prints the replies, and returns what to tell the requests that are still `owed` one."""
        headers = self._headers(posted if isinstance(posted, dict) else {}, params)
        try:
            async with self._http.stream("POST", self._endpoint, content=to_json(posted), headers=headers) as response:
                if response.headers.get("content-type", "").startswith("text/event-stream"):
                    async for message in _events(response):
                        _print(message)
                        owed[:] = [it for it in owed if "method" in message or it["id"] != message.get("id")]
                    return _BROKE_OFF
                await response.aread()
        except (httpx.ConnectError, httpx.ConnectTimeout):
            where = f"{self._endpoint.scheme}://{self._endpoint.netloc.decode()}"
            return f"The gateway at {where} cannot be reached. Nothing was sent."
        except httpx.HTTPError:
            return _BROKE_OFF
        try:
            reply = response.json()
        except ValueError:
            reply = None
        if isinstance(posted, list) and isinstance(reply, list):
            _print(reply)
        elif isinstance(posted, dict) and isinstance(reply, dict) and "jsonrpc" in reply:
            self._learn(posted["method"], reply, response)
            _print({**reply, "id": posted["id"]})
        else:
            error = reply.get("error") if isinstance(reply, dict) else None
            said = error.get("message") if isinstance(error, dict) else _BROKE_OFF * response.is_server_error
            return f"The gateway answered HTTP {response.status_code}. {said}".strip()
        return None

    def _learn(self, method: str, reply: Message, response: httpx.Response) -> None:
        if method == "initialize" and "result" in reply:
            self._version, self._session = reply["result"]["protocolVersion"], response.headers.get(_SESSION, "")
        if method == "tools/list" and "result" in reply:
            self._in_headers |= {it["name"]: x_mcp_header_map(it["inputSchema"]) for it in reply["result"]["tools"]}

    def _headers(self, request: Message, params: Message) -> dict[str, str]:
        meta, method = params.get("_meta"), str(request.get("method", ""))
        stated = meta.get(types.PROTOCOL_VERSION_META_KEY) if isinstance(meta, dict) else None
        headers = {
            "Content-Type": "application/json",
            "MCP-Protocol-Version": stated or self._version,
            _SESSION: self._session,
            "Mcp-Method": method,
            "Mcp-Name": params.get(NAME_BEARING_METHODS.get(method, "taskId")),
        }
        said = {name: encode_header_value(str(value)) for name, value in headers.items() if value}
        if method == "tools/call" and isinstance(arguments := params.get("arguments"), dict):
            said |= mcp_param_headers(self._in_headers.get(str(params.get("name")), {}), arguments)
        return said


async def _events(response: httpx.Response) -> AsyncIterator[Message]:
    """The gateway puts each message on one line. Read as text, lines would also end at U+2028 inside a string."""
    line = bytearray()
    async for chunk in response.aiter_bytes():
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            line += end
            if line.startswith(b"data:"):
                yield from_json(line[5:])
            line.clear()
        line += rest


def _requests_in(batch: list[Any]) -> list[Message]:
    return [it for it in batch if isinstance(it, dict) and "method" in it and "id" in it]


def _failure(request: Message, text: str) -> Message:
    """A model sees a tool's error, but seldom the protocol's."""
    if request["method"] != "tools/call":
        return _error(request["id"], types.INTERNAL_ERROR, text)
    result = {"content": [{"type": "text", "text": text}], "isError": True, "resultType": "complete"}
    return {"jsonrpc": "2.0", "id": request["id"], "result": result}


def _error(request_id: Any, code: int, text: str) -> Message:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": text}}


def _print(message: Message | list[Message]) -> None:
    sys.stdout.buffer.write(to_json(message) + b"\n")
    sys.stdout.buffer.flush()
