"""Reads a stream of server-sent events."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import dataclass

import httpcore
from pydantic_core import from_json

from activities.adapters.base import MAX_REPLY_BYTES
from activities.adapters.mcp.link import Message, too_large

_LINE_END = re.compile(rb"\r\n|\n|\r")
_SHORTEST_RETRY_S = 0.05


@dataclass
class Resumption:
    """Where a stream of events can be taken up again."""

    event_id: str = ""
    after_s: float = 1


async def events(response: httpcore.Response, resumption: Resumption) -> AsyncGenerator[Message]:
    """The JSON objects among them."""
    async with aclosing(named_events(response, resumption)) as stream:
        async for _, data in stream:
            if message := parsed(data):
                yield message


async def named_events(response: httpcore.Response, resumption: Resumption) -> AsyncGenerator[tuple[bytes, bytes]]:
    line, name, data, after_return = bytearray(), b"", bytearray(), False
    async for chunk in response.aiter_stream():
        # A chunk may end between the two halves of a CRLF.
        pieces = _LINE_END.split(chunk.removeprefix(b"\n") if after_return else chunk)
        after_return = chunk.endswith(b"\r") if chunk else after_return
        for place, piece in enumerate(pieces):
            if place:
                field, _, value = bytes(line).partition(b":")
                if not line:
                    if data:
                        yield name, bytes(data)
                    name = b""
                    data.clear()
                elif field == b"data":
                    data += value + b"\n"
                elif field == b"event":
                    name = value.strip()
                elif field == b"id":
                    resumption.event_id = value.decode(errors="replace").strip()
                elif field == b"retry" and value.strip().isdigit():
                    resumption.after_s = max(int(value.strip()[:9]) / 1000, _SHORTEST_RETRY_S)
                line.clear()
            line += piece
            if len(line) + len(data) > MAX_REPLY_BYTES:
                raise too_large()


def parsed(content: bytes) -> Message | None:
    with suppress(ValueError):
        if isinstance(message := from_json(content), dict):
            return message
    return None
