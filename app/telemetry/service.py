"""Telling the outside of every call. A call pays only for its counters and for joining a queue."""

import asyncio
import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import structlog
from prometheus_client import CollectorRegistry, Metric, generate_latest
from redis import RedisError
from redis.asyncio import Redis

from app.telemetry.counters import Counters, Sample, sample_of
from app.telemetry.gauges import Gauges
from core.auth.identity import Caller
from core.base.background import Background
from core.base.errors import Forbidden
from core.base.redis_keys import key_in
from core.base.settings import Settings
from core.policy.access import subject_for
from core.policy.patterns import matcher
from core.store.calls import CallRow

if TYPE_CHECKING:
    from app.telemetry.spans import Spans

log = structlog.get_logger()
READ_METRICS = "metrics:read"
REPORT_S = 0.2
MAX_QUEUED = 10_000
# A worker has no port, so it leaves its samples here, and whichever gateway comes first counts them.
_HANDED_OVER = "samples"
_MAX_BATCHES = 1000
_LOGGED = (
    "kind",
    "tool",
    "action",
    "status",
    "error_code",
    "duration_ms",
    "target",
    "tenant",
    "caller",
    "trace_id",
    "session_id",
    "request_id",
    "parent_id",
)


class Telemetry:
    def __init__(self, settings: Settings, redis: Redis, gauges: Gauges) -> None:
        self._redis = redis
        self._gauges = gauges
        self._live = gauges.live
        self._counters = Counters()
        self._rows: list[tuple[CallRow, str]] = []
        self._samples: list[Sample] = []
        self._front_door = True
        self._spans: Spans | None = None
        if settings.otlp_endpoint:
            from app.telemetry import spans

            self._spans = spans.Spans(settings.otlp_endpoint)

    def start(self, background: Background, *, front_door: bool) -> None:
        self._front_door = front_door
        background.every(REPORT_S, self._report)
        background.every(1, self._take_over if front_door else self._hand_over)

    async def aclose(self) -> None:
        await self._report()
        with contextlib.suppress(RedisError, OSError):
            await self._hand_over()
        if self._spans:
            await asyncio.to_thread(self._spans.close)

    def observe(self, row: CallRow) -> None:
        sample = sample_of(self._live.current, row)
        if self._front_door:
            self._counters.count(sample)
        elif len(self._samples) < MAX_QUEUED:
            self._samples.append(sample)
        if len(self._rows) < MAX_QUEUED:
            self._rows.append((row, sample.tool))
        else:
            self._counters.dropped.inc()

    async def scrape(self, reader: Caller) -> bytes:
        held = subject_for(self._live.current, reader, None).permissions
        if not (reader.is_admin or matcher(held)(READ_METRICS)):
            raise Forbidden(f"This needs the role admin or the permission {READ_METRICS}.")
        scraped = _Scraped(self._counters.registry, await self._gauges.read())
        return await asyncio.to_thread(generate_latest, scraped)

    async def _report(self) -> None:
        rows, self._rows = self._rows, []
        if rows:
            # In a thread, because a log that nobody reads blocks its writer.
            await asyncio.to_thread(self._tell, rows)

    def _tell(self, rows: list[tuple[CallRow, str]]) -> None:
        for row, tool in rows:
            facts = {name: value for name in _LOGGED if (value := getattr(row, name)) is not None}
            log.info("call", invocation_id=row.id, attempts=len(row.attempts), **facts)
            if self._spans:
                self._spans.send(row, tool)

    async def _hand_over(self) -> None:
        samples, self._samples = self._samples, []
        if samples:
            async with self._redis.pipeline() as pipeline:
                pipeline.rpush(key_in(self._redis, _HANDED_OVER), json.dumps(samples))
                pipeline.ltrim(key_in(self._redis, _HANDED_OVER), -_MAX_BATCHES, -1)
                await pipeline.execute()

    async def _take_over(self) -> None:
        batches: Any = await self._redis.lpop(key_in(self._redis, _HANDED_OVER), 100)
        for batch in batches or ():
            for values in json.loads(batch):
                self._counters.count(Sample(*values))


@dataclass(frozen=True)
class _Scraped:
    counters: CollectorRegistry
    gauges: Sequence[Metric]

    def collect(self) -> list[Metric]:
        return [*self.counters.collect(), *self.gauges]
