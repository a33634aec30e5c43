import asyncio
from contextlib import closing, suppress

from activities.adapters.http.pool import Pools, Request, parse_address


async def serve(reader, writer):
    with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError):
        while await reader.readuntil(b"\r\n\r\n"):
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok")


async def test_a_request_that_is_cancelled_at_any_step_holds_up_no_later_one():
    pools = Pools()
    # On the same loop, so that each step of a request comes at the same turn every time.
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        request = Request("GET", parse_address(f"http://127.0.0.1:{port}/"), {})

        async def get():
            async with pools.exchange("shop", request, 20) as response:
                return await response.aread()

        await get()
        for steps in range(40):
            getting = asyncio.create_task(get())
            for _ in range(steps):
                await asyncio.sleep(0)
            getting.cancel()
            await asyncio.wait([getting])
            assert await asyncio.wait_for(get(), 10) == b"ok"
        await pools.aclose()
