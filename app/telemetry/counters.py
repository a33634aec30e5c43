"""The metrics that count calls as they end."""

from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics

from core.catalog.catalog import Catalog
from core.store.calls import REFUSED, CallRow
from core.store.stats import UNKNOWN_TOOL

MAX_TOOLS = 1000
MAX_ERROR_CODES = 100
OTHER = "(other)"
_BUCKETS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120)


class Sample(NamedTuple):
    """All that the counters take from one call."""

    tool: str
    status: str
    error_code: str
    # Without the wait for approval. None for a refusal.
    seconds: float | None
    retries: int
    cache: str | None


def sample_of(catalog: Catalog, row: CallRow) -> Sample:
    tool = catalog.tools.get(row.tool)
    ran = row.status in ("succeeded", "failed", "outcome_unknown")
    cache = None
    if tool and tool.cache and row.result and row.status != REFUSED:
        cache = {"cached": "hit", "stale": "stale"}.get(row.result.data_freshness, "miss")
    return Sample(
        # Callers may ask for any name, and each label value costs memory for good.
        tool=row.tool if tool or row.is_script else "(chain)" if row.kind == "chain" else UNKNOWN_TOOL,
        status=row.status,
        error_code=row.error_code or "",
        seconds=max(0, (row.duration_ms or 0) - row.timings.get("approval", 0)) / 1000 if ran else None,
        retries=max(0, len(row.attempts) - 1),
        cache=cache,
    )


class _Bounded:
    """The first values that it meets stay themselves."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._seen: set[str] = set()

    def __call__(self, value: str) -> str:
        if len(self._seen) < self._limit:
            self._seen.add(value)
        return value if value in self._seen else OTHER


class Counters:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._tool, self._code = _Bounded(MAX_TOOLS), _Bounded(MAX_ERROR_CODES)
        self._calls = Counter(
            "agent_reach_calls",
            "Calls that ended or were refused.",
            ("tool", "status", "error_code"),
            registry=registry,
        )
        self._seconds = Histogram(
            "agent_reach_call_duration_seconds",
            "From acceptance to the end, without the wait for approval.",
            ("tool",),
            buckets=_BUCKETS_S,
            registry=registry,
        )
        self._retries = Counter("agent_reach_retries", "Attempts after the first.", ("tool",), registry=registry)
        self._cache = Counter(
            "agent_reach_cache_lookups", "Calls of tools that have a cache.", ("tool", "result"), registry=registry
        )
        self.dropped = Counter(
            "agent_reach_telemetry_dropped", "Calls whose log line and span were dropped.", registry=registry
        )

    def count(self, sample: Sample) -> None:
        tool = self._tool(sample.tool)
        self._calls.labels(tool, sample.status, self._code(sample.error_code)).inc()
        if sample.seconds is not None:
            self._seconds.labels(tool).observe(sample.seconds)
        if sample.retries:
            self._retries.labels(tool).inc(sample.retries)
        if sample.cache:
            self._cache.labels(tool, sample.cache).inc()
