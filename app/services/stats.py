"""Calls, errors and latency: over time, and for each tool."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from pydantic import BaseModel, Field

from agent_reach import Status
from app.services.record_views import CallFilter
from core.auth.identity import Caller
from core.base.errors import InvalidRequest
from core.store.calls import REFUSED
from core.store.database import Store
from core.store.stats import Count, count_calls

MAX_SLOTS = 100
MAX_TOOLS = 200
_SLOTS_S = (10, 60, 300, 900, 3600, 6 * 3600, 86_400, 7 * 86_400)
_ERRORS = (Status.FAILED, Status.OUTCOME_UNKNOWN)


class Figures(BaseModel):
    calls: int = Field(description="All of them, open and refused ones too.")
    errors: int = Field(description="Those that failed or whose outcome is unknown.")
    refused: int
    error_rate: float | None = Field(description="Errors, over errors and successes.")
    p50_ms: int | None = Field(description="Of errors and successes, to two significant digits.")
    p95_ms: int | None
    p99_ms: int | None


class Slot(Figures):
    at: datetime


class ToolFigures(Figures):
    tool: str


class Overview(BaseModel):
    since: datetime
    until: datetime
    slot_s: int
    total: Figures
    series: list[Slot] = Field(description="Oldest first, with no gaps.")
    tools: list[ToolFigures] = Field(description=f"The {MAX_TOOLS} busiest, busiest first.")


class _Tally:
    def __init__(self) -> None:
        self.statuses: Counter[str] = Counter()
        self._durations: Counter[int] = Counter()

    def add(self, count: Count) -> None:
        self.statuses[count.status] += count.calls
        if count.status in (Status.SUCCEEDED, *_ERRORS):
            self._durations[count.duration_ms or 0] += count.calls

    def figures(self) -> dict[str, Any]:
        errors, ran = sum(self.statuses[status] for status in _ERRORS), self._durations.total()
        return {
            "calls": self.statuses.total(),
            "errors": errors,
            "refused": self.statuses[REFUSED],
            "error_rate": errors / ran if ran else None,
            **{f"p{percent}_ms": self._duration_at(ran * percent / 100) for percent in (50, 95, 99)},
        }

    def _duration_at(self, rank: float) -> int | None:
        for duration, calls in sorted(self._durations.items()):
            if (rank := rank - calls) <= 0:
                return duration
        return None


@dataclass(frozen=True)
class Stats:
    store: Store

    async def overview(self, reader: Caller, wanted: CallFilter) -> Overview:
        """Of the calls that a search would find; by default, in the last hour."""
        until = wanted.until or datetime.now(UTC)
        start = wanted.since.timestamp() if wanted.since else until.timestamp() - timedelta(hours=1).total_seconds()
        end = until.timestamp()
        slot_s = next((size for size in _SLOTS_S if end - start <= size * (MAX_SLOTS - 1)), None)
        if not 0 <= start < end or slot_s is None:
            days = _SLOTS_S[-1] * (MAX_SLOTS - 1) // 86_400
            raise InvalidRequest(f"since: it must be before `until`, by at most {days} days, and after 1970.")
        await self.store.flush()
        search, total, series = wanted.search(reader), _Tally(), []
        tools: defaultdict[str, _Tally] = defaultdict(_Tally)
        # A read for each slot: one over months of calls would outlast the store's timeout.
        for at in range(int(start // slot_s * slot_s), math.ceil(end), slot_s):
            part, slot = replace(search, since=max(at, start), until=min(at + slot_s, end)), _Tally()
            for count in await self.store.read(partial(count_calls, search=part)):
                for tally in (slot, total, tools[count.tool]):
                    tally.add(count)
            series.append(Slot(at=datetime.fromtimestamp(at, UTC), **slot.figures()))
        busiest = sorted(tools, key=lambda tool: (-tools[tool].statuses.total(), tool))[:MAX_TOOLS]
        return Overview(
            since=datetime.fromtimestamp(start, UTC),
            until=until,
            slot_s=slot_s,
            total=Figures(**total.figures()),
            series=series,
            tools=[ToolFigures(tool=tool, **tools[tool].figures()) for tool in busiest],
        )
