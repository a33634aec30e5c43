"""How each tool's recent calls went, summed up from the audit rows a slice at a time."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, case, func, literal_column, select

from agent_reach import Next, Status
from core.base.ids import first_id_at
from core.discovery.ranking import Record
from core.store.database import Store
from core.store.tables import calls

DAY_S, SLICE_S = 86_400, 3600
KEPT_DAYS = 7
# Rows this young are read again each time, since their calls may not have ended.
SETTLING_S = 600
# Durations are counted in these bands, which a database can do where it cannot take a median.
BANDS_MS = (5, 10, 20, 35, 50, 75, 100, 150, 200, 300, 500, 750, 1000, 1500, 2000, 3000, 5000, 10_000, 30_000)


@dataclass
class Tally:
    errors: int = 0
    # Successes, by band of duration.
    bands: Counter[int] = field(default_factory=Counter)

    @property
    def calls(self) -> int:
        return self.errors + self.bands.total()

    @classmethod
    def total(cls, tallies: Iterable["Tally"]) -> "Tally":
        total = cls()
        for tally in tallies:
            total.errors += tally.errors
            total.bands.update(tally.bands)
        return total

    def record(self) -> Record:
        ahead = self.bands.total() / 2
        for band in sorted(self.bands):
            if (ahead := ahead - self.bands[band]) <= 0:
                return Record(self.calls, self.errors, band)
        return Record(self.calls, self.errors)


# No argument mends these, yet they say nothing of the tool: one caller could otherwise take it out of discovery.
_ON_ONE_RESOURCE = (
    "HTTP 403",
    "HTTP 410",
    "HTTP 415",
    "HTTP 423",
    "HTTP 424",
    "HTTP 431",
    "HTTP 451",
    "PERMISSION_DENIED",
)


def tally_calls(connection: Connection, start: float, end: float, tool: str | None = None) -> dict[str, Tally]:
    """Counts what says something of the tool. A cache hit does not, nor a call that the target found at fault."""
    succeeded = calls.c.status == Status.SUCCEEDED
    bands = [(calls.c.duration_ms <= band, band) for band in BANDS_MS]
    band = case((succeeded, case(*bands, else_=BANDS_MS[-1])), else_=0).label("band")
    reached = calls.c.target.is_not(None) | (calls.c.kind != "call")
    at_fault = func.coalesce(calls.c.result[("error", "next")].as_string(), "") != Next.FIX_ARGUMENTS
    said = func.coalesce(calls.c.result[("error", "message")].as_string(), "")
    for verdict in _ON_ONE_RESOURCE:
        at_fault &= ~said.startswith(f"The target answered {verdict}", autoescape=True)
    # One user's login, limit or provider.
    at_fault &= calls.c.result[("error", "connection")].as_string().is_(None)
    conditions: list[Any] = [
        calls.c.id >= first_id_at(start),
        calls.c.id < first_id_at(end),
        case((succeeded, reached), (calls.c.status.in_([Status.FAILED, Status.OUTCOME_UNKNOWN]), at_fault)),
        *([calls.c.tool == tool] if tool else []),
    ]
    counting = (
        select(calls.c.tool, band, func.count()).where(*conditions).group_by(calls.c.tool, literal_column("band"))
    )
    tallies: dict[str, Tally] = defaultdict(Tally)
    for name, duration, count in connection.execute(counting):
        if duration:
            tallies[name].bands[duration] = count
        else:
            tallies[name].errors = count
    return tallies


class Records:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._settled_to = (time.time() // DAY_S - KEPT_DAYS) * DAY_S
        # By UTC day since the epoch, then by tool.
        self.days: dict[int, dict[str, Tally]] = {}
        self._unsettled: set[str] = set()
        self.by_tool: dict[str, Record] = {}

    @property
    def last_whole_day(self) -> int:
        return int(self._settled_to // DAY_S) - 1

    async def refresh(self) -> None:
        now, changed = time.time(), set(self._unsettled)
        while (settled := now - SETTLING_S) - self._settled_to > 60:
            start = self._settled_to
            end = min((start // SLICE_S + 1) * SLICE_S, settled)
            tallies = await self._read(start, end)
            day = self.days.setdefault(int(start // DAY_S), {})
            for name, tally in tallies.items():
                day[name] = Tally.total([day.get(name, Tally()), tally])
            changed.update(tallies)
            self._settled_to = end
        for old in [day for day in self.days if day <= self.last_whole_day - KEPT_DAYS]:
            changed.update(self.days.pop(old))
        # Until a read succeeds, these still have to be summed.
        self._unsettled = changed
        young = await self._read(self._settled_to, now + 60)
        for name in changed | set(young):
            self.by_tool[name] = Tally.total(day[name] for day in (*self.days.values(), young) if name in day).record()
        self._unsettled = set(young)

    async def _read(self, start: float, end: float) -> dict[str, Tally]:
        return await self._store.read(lambda connection: tally_calls(connection, start, end))
