"""Examples learnt from use: a task, and the tool that its caller then called with success. They stay in the tenant."""

import asyncio
import time
from collections.abc import Container, Sequence
from typing import Any, Literal

from pydantic import Field
from sqlalchemy import Connection, select

from core.base.errors import NotFound
from core.base.ids import new_id
from core.base.model import Frozen
from core.base.paging import Page
from core.catalog.selection import Learning
from core.discovery.following import Followed, digest, followed
from core.store.actions import record_action
from core.store.database import Store
from core.store.discovery import examples
from core.store.tables import meta, upsert

State = Literal["candidate", "adopted", "rejected"]

MAX_EXAMPLE_CHARS = 500
# Rows are written in batches and by several replicas, so they appear a little out of order.
OVERLAP_S = 30
# Changes whenever the adopted examples do, so that a replica need not read them to know.
_EDITION = "examples_edition"


class Example(Frozen):
    id: str
    tenant: str
    tool: str
    task: str = Field(description="Empty once it is rejected.")
    state: State
    offered: bool = Field(description="Whether discovery had offered the tool. If not, the example would mend a miss.")
    seen: int = Field(description="How many calls bear it out.")
    last_at: float
    reviewed_by: str | None = None


class Examples:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._learnt_to = 0.0
        self._latest: set[Followed] = set()

    async def page(
        self, *, tenant: str | None, tool: str | None, state: State | None, cursor: str | None, limit: int
    ) -> Page[Example]:
        wanted = {"tenant": tenant, "tool": tool, "state": state}
        query = select(examples).filter_by(**{name: value for name, value in wanted.items() if value})
        query = query.where(examples.c.id > (cursor or "")).order_by(examples.c.id).limit(limit + 1)
        rows = await self._store.read(lambda connection: connection.execute(query).mappings().all())
        return Page[Example].of([Example(**row) for row in rows], limit, lambda example: example.id)

    async def review(self, ids: Sequence[str], state: Literal["adopted", "rejected"], *, actor: str) -> list[Example]:
        """All or none. A rejected example keeps its id, so that it is not learnt again, but loses its text."""
        values = {"state": state, "reviewed_by": actor} | ({"task": ""} if state == "rejected" else {})

        def decide(connection: Connection) -> list[Example]:
            deciding = examples.update().where(examples.c.id.in_(ids), examples.c.state != "rejected").values(values)
            found = [Example(**row) for row in connection.execute(deciding.returning(examples)).mappings()]
            if missing := set(ids) - {example.id for example in found}:
                raise NotFound(f"Nothing was changed: there is no example {min(missing)}, or it has been rejected.")
            for each in found:
                action = f"example.{state}"
                record_action(connection, actor=actor, action=action, subject=each.tool, tenant=each.tenant, id=each.id)
            _new_edition(connection)
            return found

        return await self._store.write(decide)

    async def learn(self, rule: Learning, tools: Container[str] | None = None) -> list[Followed]:
        """From calls of these tools. Returns those that are new to this replica."""
        now, new = time.time(), []
        if rule.mode != "off":
            found = await self._store.read(lambda connection: followed(connection, self._learnt_to, now))
            new = [each for each in found if each not in self._latest and (tools is None or each.tool in tools)]
            learnt = await asyncio.to_thread(lambda: list(dict.fromkeys(_examples_in(new, rule)))) if new else []
            for start in range(0, len(learnt), 200):
                await self._keep(learnt[start : start + 200], rule)
            self._latest = set(found)
        self._learnt_to = now - OVERLAP_S
        return new

    async def _keep(self, found: Sequence[Example], rule: Learning) -> None:
        await self._store.write(lambda connection: _keep(connection, found, rule))

    async def edition(self) -> str:
        query = select(meta.c.value).where(meta.c.name == _EDITION)
        return str(await self._store.read(lambda connection: connection.scalar(query)))

    async def adopted(self) -> dict[str, dict[str, tuple[str, ...]]]:
        """Tasks by tenant, then by tool."""

        def read(connection: Connection) -> dict[str, dict[str, tuple[str, ...]]]:
            found: dict[str, dict[str, tuple[str, ...]]] = {}
            for row in connection.execute(select(examples).filter_by(state="adopted").order_by(examples.c.id)):
                tools = found.setdefault(row.tenant, {})
                tools[row.tool] = (*tools.get(row.tool, ()), row.task)
            return found

        return await self._store.read(read)

    async def forget(self, before: float) -> None:
        """Only what a person has adopted outlasts the records that it came from."""

        def forget(connection: Connection) -> None:
            chosen = (examples.c.state == "adopted") & examples.c.reviewed_by.is_not(None)
            if connection.execute(examples.delete().where(examples.c.last_at < before, ~chosen)).rowcount:
                _new_edition(connection)

        await self._store.write(forget)


def _examples_in(found: Sequence[Followed], rule: Learning) -> list[Example]:
    return [
        Example(
            id=digest(each.tenant, each.tool, task.casefold()),
            tenant=each.tenant,
            tool=each.tool,
            task=task,
            # A tool that was not offered may have been called for another reason, so a person decides.
            state="adopted" if rule.mode == "auto" and each.offered else "candidate",
            offered=each.offered,
            seen=1,
            last_at=each.at,
        )
        for each in found
        if (task := as_example(each.task))
    ]


def as_example(task: str) -> str:
    """Empty if it is too long for one."""
    task = " ".join(task.replace("\0", " ").split())
    return task if len(task) <= MAX_EXAMPLE_CHARS else ""


def _keep(connection: Connection, found: Sequence[Example], rule: Learning) -> None:
    # In one order, or two replicas could each wait for a row that the other holds.
    for example in sorted(found, key=lambda example: example.id):
        again: dict[str, Any] = {"seen": examples.c.seen + 1, "last_at": example.last_at}
        if example.state == "adopted":
            again["state"] = "adopted"
        # Every replica reports every call. Only the first report of each is later than what is stored.
        unseen = (examples.c.last_at < example.last_at) & (examples.c.state != "rejected")
        keeping = upsert(connection, examples).values(example.model_dump())
        connection.execute(keeping.on_conflict_do_update(index_elements=["id"], set_=again, where=unseen))
    changed = any(example.state == "adopted" for example in found)
    for tenant, tool in sorted({(example.tenant, example.tool) for example in found}):
        changed |= _trim(connection, rule.max_per_tool, tenant=tenant, tool=tool)
    for tenant in sorted({example.tenant for example in found}):
        changed |= _trim(connection, rule.max_per_tenant, tenant=tenant)
    if changed:
        _new_edition(connection)


def _trim(connection: Connection, limit: int, **within: str) -> bool:
    """Keeps what a person chose, then the most often and most lately seen. True if an adopted example went."""
    worth = (examples.c.reviewed_by.is_(None), examples.c.seen.desc(), examples.c.last_at.desc())
    extra = select(examples.c.id).filter_by(**within).where(examples.c.state != "rejected").order_by(*worth)
    trimming = examples.delete().where(examples.c.id.in_(extra.offset(limit)), examples.c.reviewed_by.is_(None))
    return "adopted" in connection.scalars(trimming.returning(examples.c.state)).all()


def _new_edition(connection: Connection) -> None:
    value = {"value": new_id()}
    marking = upsert(connection, meta).values(name=_EDITION, **value)
    connection.execute(marking.on_conflict_do_update(index_elements=["name"], set_=value))
