"""Taking turns at something scarce."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Hashable
from weakref import WeakValueDictionary


class Turns:
    """A semaphore at which a newcomer waits behind at most `at_once` of each other party, however many they send."""

    def __init__(self, at_once: int, *of_a_party: int) -> None:
        """`of_a_party` limits each party, from the larger to the smaller. The last number holds for the rest."""
        self._sizes = (at_once, *of_a_party)
        self._queues: WeakValueDictionary[tuple[Hashable, ...], asyncio.Semaphore] = WeakValueDictionary()

    @contextlib.asynccontextmanager
    async def take(self, *whose: Hashable) -> AsyncIterator[None]:
        """`whose` goes from the larger party to the smaller, as a tenant and then its caller."""
        async with contextlib.AsyncExitStack() as held:
            for length in range(len(whose), -1, -1):
                queue = self._queues.setdefault(whose[:length], asyncio.Semaphore(self._sizes[: length + 1][-1]))
                await held.enter_async_context(queue)
            yield


# For parsing a large reply. Each further busy thread keeps the GIL from the event loop, and gains nothing.
PARSING = Turns(1)
