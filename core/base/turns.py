"""Taking turns at something scarce."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from weakref import WeakValueDictionary


class Turns:
    """A semaphore at which a newcomer waits behind at most `at_once` of each other party, however many they send."""

    def __init__(self, at_once: int) -> None:
        self._at_once = at_once
        self._queues: WeakValueDictionary[tuple[str, ...], asyncio.Semaphore] = WeakValueDictionary()

    @contextlib.asynccontextmanager
    async def take(self, *whose: str) -> AsyncIterator[None]:
        """`whose` goes from the larger party to the smaller, as a tenant and then its caller."""
        async with contextlib.AsyncExitStack() as held:
            for length in range(len(whose), -1, -1):
                queue = self._queues.setdefault(whose[:length], asyncio.Semaphore(self._at_once))
                await held.enter_async_context(queue)
            yield


# For parsing a large reply. Each further busy thread keeps the GIL from the event loop, and gains nothing.
PARSING = Turns(1)
