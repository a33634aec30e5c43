"""Work that all who ask for it share, and that none of them can cut short."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Flights(Generic[T]):
    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[T]] = {}

    async def join(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]], timeout_s: float) -> T:
        """Raises `TimeoutError`, and the work goes on."""
        if (task := self._tasks.get(key)) is None or task.done():
            task = self._tasks[key] = asyncio.create_task(work())
            task.add_done_callback(lambda done: self._landed(key, done))
        if not (await asyncio.wait([task], timeout=timeout_s))[0] or task.cancelled():
            raise TimeoutError
        return task.result()

    def _landed(self, key: Hashable, task: asyncio.Task[T]) -> None:
        if self._tasks.get(key) is task:
            del self._tasks[key]
        if not task.cancelled():
            task.exception()  # Nobody may be left to hear of it.

    async def aclose(self, patience_s: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=patience_s)
        while self._tasks:
            for task in self._tasks.values():
                task.cancel()
            await asyncio.wait(self._tasks.values(), timeout=0.5)
