"""Threads for users' coroutines. Each runs one at a time on a loop of its own, so blocking code stalls nothing else."""

import asyncio
import contextvars
import queue
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

from activities.adapters.python.client import Connections

T = TypeVar("T")
Work = Callable[[Connections], Coroutine[Any, Any, T]]

IDLE_S = 60


class Lanes:
    """Reuses the thread that was busy last, whose connections are the likeliest to be open."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[queue.SimpleQueue[_Job | None]] = []
        self._closed = False

    def submit(self, work: Work[T], *, on_end: Callable[[], None]) -> "asyncio.Future[T]":
        """Cancelling the future cancels the work at its next `await`. `on_end` runs once it has really stopped."""
        job = _Job(work, on_end)
        with self._lock:
            inbox = self._idle.pop() if self._idle else None
        if inbox is None:
            inbox = queue.SimpleQueue()
            # A daemon: code that never returns must not keep the gateway from stopping.
            threading.Thread(target=self._serve, args=(inbox,), name="python-adapter", daemon=True).start()
        inbox.put(job)
        return asyncio.wrap_future(job.result)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().put(None)

    def _serve(self, inbox: "queue.SimpleQueue[_Job | None]") -> None:
        connections = Connections()
        with asyncio.Runner() as runner:
            while job := self._next(inbox):
                deliver = job.run(runner.get_loop(), connections)
                # Idle before the caller hears, so that its next call finds this thread.
                with self._lock:
                    if self._closed:
                        inbox.put(None)
                    else:
                        self._idle.append(inbox)
                deliver()
            runner.run(connections.aclose())

    def _next(self, inbox: "queue.SimpleQueue[_Job | None]") -> "_Job | None":
        with suppress(queue.Empty):
            return inbox.get(timeout=IDLE_S)
        with self._lock:
            if inbox in self._idle:
                self._idle.remove(inbox)
                return None
        # Taken just as it timed out: its job is on the way.
        return inbox.get()


class _Job:
    def __init__(self, work: Work[Any], on_end: Callable[[], None]) -> None:
        self._work = work
        self._on_end = on_end
        self._context = contextvars.copy_context()
        # Left pending while the work runs, since a running future can no longer be cancelled.
        self.result: Future[Any] = Future()

    def run(self, loop: asyncio.AbstractEventLoop, connections: Connections) -> Callable[[], None]:
        task = loop.create_task(self._work(connections), context=self._context)

        def pass_on_cancel(result: Future[Any]) -> None:
            if result.cancelled() and not task.done():
                loop.call_soon_threadsafe(task.cancel)

        if self.result.cancelled():
            task.cancel()
        self.result.add_done_callback(pass_on_cancel)
        finishing = loop.create_task(_finish(task))
        while not finishing.done():
            # `sys.exit()` in a task of the adapter's own breaks out of the loop.
            with suppress(SystemExit, KeyboardInterrupt):
                loop.run_until_complete(finishing)

        def deliver() -> None:
            self._on_end()
            if task.cancelled():
                self.result.cancel()
            elif error := task.exception():
                if self.result.set_running_or_notify_cancel():
                    self.result.set_exception(error)
            elif self.result.set_running_or_notify_cancel():
                self.result.set_result(task.result())

        return deliver


async def _finish(task: asyncio.Task[Any]) -> None:
    await asyncio.wait([task])
    # A task left behind would wake during some later call, and send what nobody expects any more.
    if left := asyncio.all_tasks() - {asyncio.current_task()}:
        for other in left:
            other.cancel()
        await asyncio.wait(left)
