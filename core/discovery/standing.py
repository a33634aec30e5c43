"""Takes a tool that keeps failing out of discovery, and lets it earn its way back. It can still be called by name.

    healthy ──bad days──▶ out ──after a rest──▶ probation ──▶ healthy, or out again
An admin may pin a tool as `kept` or `hidden`, which the rule then leaves alone.
"""

import time
from typing import Literal

from sqlalchemy import Connection, select

from core.base.model import Frozen
from core.catalog.catalog import Catalog
from core.catalog.selection import Unhealthy
from core.discovery.records import DAY_S, Records, Tally, tally_calls
from core.messages.event import Event, Notify
from core.store.actions import record_action
from core.store.database import Store
from core.store.discovery import standings
from core.store.tables import upsert

State = Literal["healthy", "out", "probation", "kept", "hidden"]
Override = Literal["healthy", "kept", "hidden"]

_NEWS = {
    "out": ("tool.unhealthy", "has left discovery"),
    "probation": ("tool.probation", "is back in discovery, on probation"),
    "healthy": ("tool.recovered", "has passed its probation"),
}


class Standing(Frozen):
    tool: str
    state: State = "healthy"
    # Calls from before this are not held against the tool again.
    since: float = 0
    reason: str = ""


class Standings:
    def __init__(self, store: Store, records: Records, notify: Notify) -> None:
        self._store, self._records, self._notify = store, records, notify
        self._changes = 0
        self.by_tool: dict[str, Standing] = {}
        self._out: frozenset[str] = frozenset()
        self._hidden: frozenset[str] = frozenset()

    def withheld(self, catalog: Catalog) -> frozenset[str]:
        return self._out if catalog.routing.unhealthy.enabled else self._hidden

    async def refresh(self) -> None:
        changes = self._changes
        rows = await self._store.read(lambda connection: connection.execute(select(standings)).mappings().all())
        if changes == self._changes:  # Or else it was read before a change that this process has made since.
            self.by_tool = {row["tool"]: Standing(**row) for row in rows}
            self._hidden = frozenset(row["tool"] for row in rows if row["state"] == "hidden")
            self._out = self._hidden | {row["tool"] for row in rows if row["state"] == "out"}

    async def override(self, tool: str, state: Override, *, reason: str, actor: str) -> None:
        values = {"state": state, "since": time.time(), "reason": reason}

        def pin(connection: Connection) -> None:
            pinning = upsert(connection, standings).values(tool=tool, **values)
            connection.execute(pinning.on_conflict_do_update(index_elements=["tool"], set_=values))
            record_action(
                connection, actor=actor, action=f"discovery.{state}", subject=tool, tenant=None, reason=reason
            )

        await self._store.write(pin)
        self._changes += 1
        await self.refresh()

    async def judge(self, catalog: Catalog) -> None:
        await self.refresh()
        if not (rule := catalog.routing.unhealthy).enabled:
            return
        yesterday = self._records.days.get(self._records.last_whole_day, {})
        for tool in {*self.by_tool, *yesterday} & catalog.tools.keys():
            before = self.by_tool.get(tool, Standing(tool=tool))
            if verdict := await self._verdict(before, rule):
                await self._move(before, *verdict)

    async def _verdict(self, standing: Standing, rule: Unhealthy) -> tuple[State, str] | None:
        tool, since = standing.tool, standing.since
        if standing.state == "healthy":
            last = self._records.last_whole_day
            days = range(last - rule.days + 1, last + 1)
            tallies = [self._records.days.get(day, {}).get(tool, Tally()) for day in days]
            if days[0] * DAY_S >= since and all(_is_bad(tally, rule) for tally in tallies):
                rates = ", ".join(f"{tally.errors / tally.calls:.1%}" for tally in tallies)
                return (
                    "out",
                    f"its error rate was over {rule.error_rate * 100:g}% for {rule.days} days running ({rates})",
                )
        elif standing.state == "out" and time.time() - since >= rule.rest_hours * 3600:
            return "probation", f"its next {rule.min_calls} calls decide whether it stays"
        elif standing.state == "probation":
            found = await self._store.read(lambda connection: tally_calls(connection, since, time.time(), tool))
            tally = found.get(tool, Tally())
            outcome = f"{tally.errors} of {tally.calls} calls failed on probation"
            # Enough errors decide it early.
            if tally.errors > rule.error_rate * max(tally.calls, rule.min_calls):
                return "out", outcome
            if tally.calls >= rule.min_calls:
                return "healthy", outcome
        return None

    async def _move(self, before: Standing, state: State, reason: str) -> None:
        values = {"state": state, "since": time.time(), "reason": reason}

        def move(connection: Connection) -> bool:
            """Only if no replica and no admin has moved it since."""
            moving = upsert(connection, standings).values(tool=before.tool, **values)
            moving = moving.on_conflict_do_update(
                index_elements=["tool"], set_=values, where=standings.c.since == before.since
            )
            return connection.execute(moving.returning(standings.c.tool)).first() is not None

        if await self._store.write(move):
            name, news = _NEWS[state]
            self._notify(
                Event(
                    id=f"{name}:{before.tool}:{before.since}",
                    name=name,
                    text=f"{before.tool} {news}: {reason}.",
                    data={"tool": before.tool, "state": state, "reason": reason},
                )
            )
        await self.refresh()


def _is_bad(day: Tally, rule: Unhealthy) -> bool:
    return day.calls >= rule.min_calls and day.errors > rule.error_rate * day.calls
