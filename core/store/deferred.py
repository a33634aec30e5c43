"""Records that nobody waits for, written soon and in batches. A crash loses them; an outage delays them."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

import structlog
from sqlalchemy import Connection

from core.base.errors import Unavailable
from core.base.ids import new_id
from core.messages.event import Event
from core.store.events import add_event

log = structlog.get_logger()
Work = Callable[[Connection], object]

DEFER_S = 0.25
# Past either, while the store is down or too slow, further records are dropped.
MAX_DEFERRED = 50_000
MAX_DEFERRED_BYTES = 64 * 1024 * 1024
_BATCH = 500
# A loss that goes on is logged and announced this often.
_TELL_EVERY_S = 10


class Deferred:
    def __init__(self, write: Callable[[Work], Awaitable[object]]) -> None:
        self._write = write
        self._waiting: list[tuple[Work, int]] = []
        self._bytes = 0
        self._flusher: asyncio.Task[None] | None = None
        self._flushing = asyncio.Lock()
        self.dropped = self._logged = self._announced = 0
        self._log_at = self._announce_at = 0.0

    def add(self, work: Work, size: int) -> None:
        if len(self._waiting) < MAX_DEFERRED and self._bytes + size <= MAX_DEFERRED_BYTES:
            self._waiting.append((work, size))
            self._bytes += size
        else:
            self.dropped += 1
            self._log_loss()
        if self._flusher is None or self._flusher.done():
            self._flusher = asyncio.create_task(self._flush_soon())

    async def flush(self) -> None:
        """Write all that waits, so that a read sees it."""
        async with self._flushing:
            while batch := self._waiting[:_BATCH]:
                try:
                    await self._write(lambda connection: [work(connection) for work, _ in batch])
                except Unavailable:
                    raise
                except Exception:
                    await self._write_singly([work for work, _ in batch])
                del self._waiting[: len(batch)]
                self._bytes -= sum(size for _, size in batch)
            if time.monotonic() >= self._announce_at:
                await self._announce_loss()

    async def aclose(self) -> None:
        self._log_at = self._announce_at = 0
        with contextlib.suppress(Unavailable):
            await self.flush()
        if self._flusher:
            self._flusher.cancel()
        self.dropped += len(self._waiting)
        self._log_loss()

    async def _flush_soon(self) -> None:
        while self._waiting or self.dropped > min(self._logged, self._announced):
            await asyncio.sleep(DEFER_S)
            self._log_loss()
            with contextlib.suppress(Unavailable):
                await self.flush()

    async def _write_singly(self, batch: list[Work]) -> None:
        for failure in await asyncio.gather(*map(self._write, batch), return_exceptions=True):
            if isinstance(failure, Exception):
                self.dropped += 1
                log.error("a record could not be written", exc_info=failure)

    def _log_loss(self) -> None:
        if self.dropped > self._logged and time.monotonic() >= self._log_at:
            log.error("records were dropped", count=self.dropped - self._logged, total=self.dropped)
            self._logged, self._log_at = self.dropped, time.monotonic() + _TELL_EVERY_S

    async def _announce_loss(self) -> None:
        if count := self.dropped - self._announced:
            text = (
                f"{count} records of refusals, cache hits, searches or events were dropped, because the store could "
                "not take them in time. No accepted call is among them."
            )
            event = Event(id=f"records.dropped:{new_id()}", name="records.dropped", text=text, data={"count": count})
            await self._write(lambda connection: add_event(connection, event))
            self._announced, self._announce_at = self._announced + count, time.monotonic() + _TELL_EVERY_S
