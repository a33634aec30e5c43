"""The answer to one POST of a 2025 client: plain JSON, unless something has to be said before the result."""

import asyncio
from typing import Any

from pydantic_core import to_json
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

# Below the time after which proxies close a quiet connection.
_KEEP_ALIVE_S = 15
PING = b": ping\r\n\r\n"
HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class Stream:
    def __init__(self, scope: Scope, receive: Receive, send: Send, *, allowed: bool) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self.allowed = allowed
        self._keeping_alive: asyncio.Task[None] | None = None

    async def say(self, message: dict[str, Any]) -> None:
        if not self.allowed:
            return
        if self._keeping_alive is None:
            self._keeping_alive = asyncio.create_task(self._keep_alive())
            await self._send({"type": "http.response.start", "status": 200, "headers": HEADERS})
        await self._write(as_event(message))

    async def end(self, replies: dict[str, Any] | list[dict[str, Any]], headers: dict[str, str] | None = None) -> None:
        self.close()
        if self._keeping_alive:
            events = b"".join(map(as_event, replies if isinstance(replies, list) else [replies]))
            return await self._write(events, more=False)
        answer = Response(to_json(replies), headers=headers, media_type="application/json")
        return await (answer if replies else Response(status_code=202))(self._scope, self._receive, self._send)

    def close(self) -> None:
        self.allowed = False
        if self._keeping_alive:
            self._keeping_alive.cancel()

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(_KEEP_ALIVE_S)
            await self._write(PING)

    async def _write(self, body: bytes, *, more: bool = True) -> None:
        await self._send({"type": "http.response.body", "body": body, "more_body": more})


def as_event(message: dict[str, Any]) -> bytes:
    return b"event: message\r\ndata: " + to_json(message) + b"\r\n\r\n"
