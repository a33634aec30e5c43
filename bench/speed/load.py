"""Load on loopback. A hand-made client, because on two cores a general one would cost as much as what it measures."""

import asyncio
import itertools
import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import httptools

AT_ONCE = 32
_numbers = itertools.count()


class Connection:
    def __init__(self, port: int) -> None:
        self._port = port
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def ask(self, path: str, body: Any = None, headers: dict[str, str] | None = None) -> tuple[int, bytes]:
        reader, writer = self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self._port)
        content = b"" if body is None else json.dumps(body).encode()
        fields = {
            "Host": f"127.0.0.1:{self._port}",
            "Accept": "application/json, text/event-stream",
            "Content-Type": "application/json",
            "Content-Length": len(content),
            **(headers or {}),
        }
        head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
        writer.write(f"{'GET' if body is None else 'POST'} {path} HTTP/1.1\r\n{head}\r\n".encode() + content)
        reply = _Reply()
        parser = httptools.HttpResponseParser(reply)
        while not reply.complete:
            if not (chunk := await reader.read(65_536)):
                raise ConnectionError("the server closed the connection")
            parser.feed_data(chunk)
        return parser.get_status_code(), reply.body

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()


class _Reply:
    body, complete = b"", False

    def on_body(self, chunk: bytes) -> None:
        self.body += chunk

    def on_message_complete(self) -> None:
        self.complete = True


@dataclass
class Path:
    """One kind of call to one product."""

    product: str
    kind: str
    port: int
    # From a value that the reply must repeat, to the request's path and body.
    request: Callable[[str], tuple[str, Any]]
    headers: dict[str, str] = field(default_factory=dict)
    # What every reply must hold beside that value.
    holds: tuple[str, ...] = ()
    same_value: bool = False
    echoes: bool = True

    async def call(self, connection: Connection) -> float:
        """Seconds until the reply, which is checked."""
        value = "K0" if self.same_value else f"K{next(_numbers)}"
        started = time.perf_counter()
        status, body = await connection.ask(*self.request(value), self.headers)
        took = time.perf_counter() - started
        text = body.decode()
        if (
            status != 200
            or '"isError":true' in text.replace(" ", "")
            or not all(it in text for it in (value * self.echoes, *self.holds))
        ):
            raise RuntimeError(f"{self.product} {self.kind}: HTTP {status} {text[:500]}")
        return took

    async def run(self, *, at_once: int = 1, calls: int = 10**6, seconds: float = 60) -> list[float]:
        """Each connection asks again as soon as it is answered, until the calls or the time are used up."""
        turns, until, taken = iter(range(calls)), time.monotonic() + seconds, []

        async def keep_asking() -> None:
            connection = Connection(self.port)
            try:
                while time.monotonic() < until and next(turns, None) is not None:
                    taken.append(await self.call(connection))
            finally:
                connection.close()

        await asyncio.gather(*(keep_asking() for _ in range(at_once)))
        return taken


def over_mcp(endpoint: str, tool: str, argument: str) -> Callable[[str], tuple[str, Any]]:
    def request(value: str) -> tuple[str, Any]:
        params = {"name": tool, "arguments": {argument: value}}
        return endpoint, {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}

    return request
