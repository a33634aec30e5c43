"""Work that goes on beside requests."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import structlog

log = structlog.get_logger()


class Background:
    """Keeps tasks alive, logs those that fail, and cancels the rest on `aclose`."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._done)
        return task

    def every(self, seconds: float, work: Callable[[], Awaitable[object]]) -> None:
        self.spawn(repeat(seconds, work))

    def _done(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("background work failed", exc_info=error)

    async def aclose(self) -> None:
        # Again and again: a library may swallow a cancellation that meets its own timeout.
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks, timeout=0.5)


async def repeat(seconds: float, work: Callable[[], Awaitable[object]]) -> None:
    """Run `work` for ever, through outages. Only the first failure in a row is logged."""
    failing = False
    while True:
        try:
            await work()
            failing = False
        except Exception as error:
            if not failing:
                log.warning("upkeep failed and will be retried", work=work.__qualname__, cause=repr(error))
            failing = True
        await asyncio.sleep(seconds)
