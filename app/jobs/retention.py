"""Retention: first a call loses what only polling and idempotency needed, later its row goes."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

import structlog
from sqlalchemy import Connection

from core.base.settings import Settings
from core.store import retention
from core.store.database import Store

log = structlog.get_logger()
SWEEP_S = 60
_DAY_S = 86_400
# After each batch, calls have the writer to themselves for this many times as long as the batch took.
_REST = 3
# Rebuilding the file would hold calls up, so it waits until none has come for this long.
_QUIET_S = 10


class Retention:
    """Any number of processes may sweep at once: each step can be done twice."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings
        # A process may have stopped between deleting and emptying the log.
        self._log_is_stale = True
        self._has_scraps = False

    async def sweep(self, now: float | None = None) -> None:
        now, settings = now or time.time(), self._settings
        before = now - max(settings.audit_retention_days, settings.result_retention_days) * _DAY_S
        removed = await self._remove_calls(before) + await self._remove_others(before)
        thinned = await self._thin_calls(now - settings.result_retention_days * _DAY_S)
        if self._store.is_sqlite:
            await self._erase(now)
        if removed or thinned:
            log.info("retention", removed=removed, thinned=thinned)

    async def _erase(self, now: float) -> None:
        rebuild = self._has_scraps and await self._store.read(partial(retention.is_quiet, since=now - _QUIET_S))
        if (rebuild or self._log_is_stale) and await asyncio.to_thread(retention.erase, self._store.engine, rebuild):
            self._log_is_stale, self._has_scraps = False, self._has_scraps and not rebuild

    async def _thin_calls(self, before: float) -> int:
        count, rate = 0, self._settings.payload_sample_rate
        place = await self._store.read(retention.thinned_to)
        while True:
            rows, reached = await self._store.read(partial(retention.due, after=place, before=before))
            if reached is None:
                return count
            for batch in retention.batches(rows):
                unsampled = [row.id for row in batch if not retention.keeps_payload(row.id, row.status, rate)]
                emptied = await self._store.read(partial(retention.emptied_results, ids=unsampled))
                await self._write(partial(retention.thin, ids=[row.id for row in batch], emptied=emptied))
            await self._write(partial(retention.note_thinned_to, place=reached))
            count, place = count + len(rows), reached

    async def _remove_calls(self, before: float) -> int:
        count, place = 0, retention.START
        while True:
            rows, reached = await self._store.read(partial(retention.due, after=place, before=before))
            if reached is None:
                return count
            for batch in retention.batches(rows):
                await self._write(partial(retention.remove, ids=[row.id for row in batch]))
            count, place = count + len(rows), reached

    async def _remove_others(self, before: float) -> int:
        count = 0
        for table, too_old in retention.aged(before):
            while ids := await self._store.read(partial(retention.aged_ids, table=table, too_old=too_old)):
                await self._write(partial(retention.remove_ids, table=table, ids=ids))
                count += len(ids)
        return count

    async def _write(self, work: Callable[[Connection], None]) -> None:
        self._log_is_stale = self._has_scraps = True
        began = time.monotonic()
        await self._store.write(work)
        await asyncio.sleep((time.monotonic() - began) * _REST)
