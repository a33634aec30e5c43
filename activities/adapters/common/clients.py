"""Keeps one client, such as a pool or a channel, for each target."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

Client = TypeVar("Client")

IDLE_S = 300.0
CLOSE_S = 5.0


@dataclass(eq=False)
class _Kept(Generic[Client]):
    settings: Hashable
    client: Client
    users: int = 0
    expiry: asyncio.TimerHandle | None = None


class Clients(Generic[Client]):
    """A client is closed once its last user is done, if its settings have changed or nobody comes for a while.

    So a rotated secret takes effect with the next call, and targets that a reload removed leave nothing open.
    """

    def __init__(self, close: Callable[[Client], Awaitable[object]], idle_s: float = IDLE_S) -> None:
        self._close = close
        self._idle_s = idle_s
        self._kept: dict[str, _Kept[Client]] = {}
        self._closing: set[asyncio.Task[None]] = set()

    @contextmanager
    def use(self, name: str, settings: Hashable, make: Callable[[], Client]) -> Iterator[Client]:
        """`settings` is all that `make` depends on, with its variables resolved. `make` must not block."""
        kept = self._kept.get(name)
        if kept is None or kept.settings != settings:
            self.forget(name)
            kept = self._kept[name] = _Kept(settings, make())
        if kept.expiry:
            kept.expiry.cancel()
        kept.users += 1
        try:
            yield kept.client
        finally:
            kept.users -= 1
            if not kept.users and self._kept.get(name) is kept:
                kept.expiry = asyncio.get_running_loop().call_later(self._idle_s, self.forget, name)
            elif not kept.users:
                self._retire(kept)

    def forget(self, name: str) -> None:
        """The next user gets a new client."""
        if (kept := self._kept.pop(name, None)) and not kept.users:
            self._retire(kept)

    async def aclose(self) -> None:
        for name in list(self._kept):
            self.forget(name)
        await asyncio.gather(*self._closing, return_exceptions=True)

    def _retire(self, kept: _Kept[Client]) -> None:
        if kept.expiry:
            kept.expiry.cancel()
        task = asyncio.create_task(self._close_quietly(kept.client))
        self._closing.add(task)
        task.add_done_callback(self._closing.discard)

    async def _close_quietly(self, client: Client) -> None:
        with suppress(Exception):
            async with asyncio.timeout(CLOSE_S):
                await self._close(client)
