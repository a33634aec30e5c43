"""Matches replies with their requests, where all of them come on one stream."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from activities.adapters.mcp.link import Message
from agent_reach import AdapterFault, OutcomeUnknown


class Replies:
    def __init__(self) -> None:
        self._waiting: dict[int, asyncio.Future[Message | AdapterFault]] = {}

    @contextmanager
    def expecting(self, request: Message) -> Iterator[asyncio.Future[Message | AdapterFault]]:
        self._waiting[request["id"]] = asyncio.get_running_loop().create_future()
        try:
            yield self._waiting[request["id"]]
        finally:
            del self._waiting[request["id"]]

    def settle(self, request_id: object, heard: Message | AdapterFault) -> None:
        if isinstance(request_id, int) and (reply := self._waiting.get(request_id)) and not reply.done():
            reply.set_result(heard)

    def lose_all(self, why: str) -> None:
        for request_id in self._waiting:
            self.settle(request_id, OutcomeUnknown(why))
