"""The suite sends no credential, so this adds one. `Host` and `Origin` pass unchanged, and answers stream."""

import asyncio
import re
from contextlib import asynccontextmanager, suppress

PATH = "/mcp?tools=all"


@asynccontextmanager
async def with_a_key(port, key):
    """Yields the address that leads to the gateway at `port`."""

    async def requests(client, gateway):
        while True:
            head = await client.readuntil(b"\r\n\r\n")
            first, _, headers = head.partition(b"\r\n")
            gateway.write(f"{first.split()[0].decode()} {PATH} HTTP/1.1\r\nAuthorization: Bearer {key}\r\n".encode())
            assert b"transfer-encoding" not in headers.lower(), "the proxy takes only bodies of a known length"
            length = re.search(rb"(?im)^content-length: *(\d+)", headers)
            gateway.write(headers + await client.readexactly(int(length[1]) if length else 0))

    async def answers(gateway, client):
        while data := await gateway.read(65536):
            client.write(data)

    async def until_closed(copy, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            await copy(reader, writer)
        writer.close()

    async def join(from_client, to_client):
        from_gateway, to_gateway = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(
            until_closed(requests, from_client, to_gateway), until_closed(answers, from_gateway, to_client)
        )

    async with await asyncio.start_server(join, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/mcp"
