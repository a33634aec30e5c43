"""A loopback HTTP server that keeps each request as it arrived, and answers with whatever bytes a test wants."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from activities.adapters.base import Dispatch
from core.auth.identity import Caller, Subject
from core.catalog.targets import Target
from core.messages.call import Call


@dataclass
class Seen:
    method: str
    target: str
    headers: dict
    body: bytes
    connection: int
    certificate: dict | None


def response(status=200, body=b"{}", content_type="application/json", **headers):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    fields = {"content_type": content_type, "content_length": len(body), **headers}
    head = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in fields.items() if value is not None)
    return f"HTTP/1.1 {status} X\r\n{head}\r\n".encode() + body


@dataclass
class WireServer:
    # Bytes, or `async (seen, writer) -> bytes | None`, where None drops the connection.
    answer: object = field(default_factory=response)
    url: str = ""
    seen: list = field(default_factory=list)
    tasks: list = field(default_factory=list)

    async def serve(self, reader, writer):
        self.tasks.append(asyncio.current_task())
        number = len(self.tasks)
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {name.lower(): value.strip() for name, value in (line.split(":", 1) for line in lines)}
                assert len(headers) == len(lines), "a header was sent twice"
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                seen = Seen(*first.split(" ")[:2], headers, body, number, writer.get_extra_info("peercert"))
                self.seen.append(seen)
                answer = self.answer if isinstance(self.answer, bytes) else await self.answer(seen, writer)
                if answer is None:
                    break
                writer.write(answer)
                await writer.drain()
        writer.close()


@asynccontextmanager
async def wire_server(tls=None):
    wire = WireServer()
    server = await asyncio.start_server(wire.serve, "127.0.0.1", 0, ssl=tls, backlog=512)
    wire.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    try:
        yield wire
    finally:
        server.close()
        for task in wire.tasks:
            task.cancel()
        await asyncio.gather(*wire.tasks, return_exceptions=True)


def dispatch(target, operation=None, arguments=None, **more):
    target = Target(name="t", url=target) if isinstance(target, str) else target
    operation = operation or {}
    subject = Subject(caller=Caller(id="agent"))
    call = Call(invocation_id="i", trace_id="t", tool="tool", arguments=arguments or {}, subject=subject)
    defaults = {
        "idempotency": "query_safe" if operation.get("method", "GET") == "GET" else "none",
        "idempotency_key": "k",
        "timeout_s": 30,
        "connect_timeout_s": 20,
    }
    return Dispatch(call=call, target=target, operation=operation, **defaults | more)
