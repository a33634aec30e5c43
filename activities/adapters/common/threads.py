"""Blocking work that may hang, kept off the event loop's small shared pool of threads."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


def on_own_thread(work: Callable[[], Result]) -> asyncio.Future[Result]:
    """Cancelling the future does not stop the work. The thread never holds up the gateway's exit."""
    future: Future[Result] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="target", daemon=True).start()
    waiting = asyncio.wrap_future(future)
    # Nobody may be left to hear of a failure, and asyncio would log its text.
    waiting.add_done_callback(lambda done: done.cancelled() or done.exception())
    return waiting
