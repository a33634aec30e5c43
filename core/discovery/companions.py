"""Which tools a tenant's agents use together. Like examples, the pairs stay in the tenant and wait for review."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import permutations
from typing import Literal, NamedTuple

from pydantic import Field
from sqlalchemy import Connection, func, select

from core.base.errors import NotFound
from core.base.model import Frozen
from core.base.paging import Page
from core.catalog.selection import Learning
from core.discovery.accompanying import Pairs
from core.discovery.examples import State
from core.discovery.following import Followed, digest
from core.store.actions import record_action
from core.store.database import Store
from core.store.discovery import companions, uses
from core.store.tables import upsert

# A tenant's latest.
MAX_USES = 5000
# A job with more tools says little of any two.
MAX_JOB_TOOLS = 10
MIN_SHARE = 1 / 3
MAX_PER_TOOL = 3


class Use(NamedTuple):
    job: str
    tool: str
    call_id: str


class Companion(Frozen):
    id: str
    tenant: str
    tool: str
    companion: str = Field(description="It is offered with `tool`, once adopted.")
    state: State
    seen: int = Field(default=0, description="How often the two were used together.")
    share: float = Field(default=0, description="That, over one more than the uses of `tool`.")
    reviewed_by: str | None = None


def pairs_in(found: Iterable[Use]) -> dict[tuple[str, str], tuple[int, float]]:
    """How often each tool had each companion, and in what share of its uses. A call in two jobs counts once."""
    jobs: dict[str, dict[str, str]] = defaultdict(dict)
    for job, tool, call_id in found:
        jobs[job][tool] = call_id
    small = [job for job in jobs.values() if len(job) <= MAX_JOB_TOOLS]
    alone = Counter(tool for tool, _ in {use for job in small for use in job.items()})
    together = {(tool, other, job[tool]) for job in small for tool, other in permutations(job, 2)}
    counts = Counter((tool, other) for tool, other, _ in together)
    pairs, kept = {}, Counter[str]()
    for (tool, other), seen in sorted(counts.items(), key=lambda pair: (-pair[1], pair[0])):
        if (share := seen / (alone[tool] + 1)) >= MIN_SHARE and kept[tool] < MAX_PER_TOOL:
            pairs[tool, other] = seen, round(share, 3)
            kept[tool] += 1
    return pairs


class Companions:
    def __init__(self, store: Store) -> None:
        self._store = store
        # For each tenant, a mark of its uses, and the pairs that they gave.
        self._counted: dict[str, tuple[object, dict[str, Companion]]] = {}
        self._decided: dict[str, Companion] = {}
        self._in_use: dict[tuple[str, bool], Pairs] = {}
        self._refreshing = asyncio.Lock()

    def of(self, tenant: str, rule: Learning) -> Pairs:
        return self._in_use.get((tenant, rule.mode == "auto"), {})

    async def note(self, found: Sequence[Followed]) -> None:
        """Every replica reports every call."""
        rows = {
            (job, it.tool): {"job": job, "tool": it.tool, "tenant": it.tenant, "call_id": it.call_id, "at": it.at}
            for it in sorted(found, key=lambda it: it.call_id, reverse=True)
            for job in it.jobs
        }

        def note(connection: Connection) -> None:
            # In one order, or two replicas could each wait for a row that the other holds.
            connection.execute(upsert(connection, uses).on_conflict_do_nothing(), [rows[key] for key in sorted(rows)])
            for tenant in sorted({it.tenant for it in found}):
                latest = select(uses.c.at).filter_by(tenant=tenant).order_by(uses.c.at.desc())
                if (oldest := connection.scalar(latest.offset(MAX_USES).limit(1))) is not None:
                    connection.execute(uses.delete().where(uses.c.tenant == tenant, uses.c.at <= oldest))

        if rows:
            await self._store.write(note)

    async def refresh(self) -> None:
        async with self._refreshing:
            counted, decided = await self._store.read(self._read)
            if (counted, decided) != (self._counted, self._decided):
                self._in_use = await asyncio.to_thread(_in_use, _merged(counted, decided))
                self._counted, self._decided = counted, decided

    def _read(
        self, connection: Connection
    ) -> tuple[dict[str, tuple[object, dict[str, Companion]]], dict[str, Companion]]:
        counted = {}
        marks = select(uses.c.tenant, func.count(), func.min(uses.c.at), func.max(uses.c.at)).group_by(uses.c.tenant)
        for tenant, *mark in connection.execute(marks).all():
            known = self._counted.get(tenant)
            counted[tenant] = known if known and known[0] == mark else (mark, _count(connection, tenant))
        return counted, {row.id: Companion(**row._asdict()) for row in connection.execute(select(companions))}

    async def page(self, rule: Learning, *, tenant: str | None, cursor: str | None, limit: int) -> Page[Companion]:
        await self.refresh()
        found = sorted(_merged(self._counted, self._decided), key=lambda it: it.id)
        found = [it for it in found if tenant in (None, it.tenant) and it.id > (cursor or "")][: limit + 1]
        if rule.mode == "auto":
            found = [it.model_copy(update={"state": "adopted"}) if it.state == "candidate" else it for it in found]
        return Page[Companion].of(found, limit, lambda it: it.id)

    async def review(self, ids: Sequence[str], state: Literal["adopted", "rejected"], *, actor: str) -> list[Companion]:
        """All or none."""
        await self.refresh()
        known = {it.id: it for it in _merged(self._counted, self._decided)}
        if missing := set(ids) - known.keys():
            raise NotFound(f"Nothing was changed: there is no companion {min(missing)}.")
        values = {"state": state, "reviewed_by": actor}
        found = [known[each].model_copy(update=values) for each in sorted(set(ids))]

        def decide(connection: Connection) -> None:
            for it in found:
                deciding = upsert(connection, companions).values(it.model_dump(exclude={"seen", "share"}))
                connection.execute(deciding.on_conflict_do_update(index_elements=["id"], set_=values))
                about = {"subject": it.tool, "tenant": it.tenant, "id": it.id, "companion": it.companion}
                record_action(connection, actor=actor, action=f"companion.{state}", **about)

        await self._store.write(decide)
        await self.refresh()
        return found

    async def forget(self, before: float) -> None:
        await self._store.write(lambda connection: connection.execute(uses.delete().where(uses.c.at < before)))


def _count(connection: Connection, tenant: str) -> dict[str, Companion]:
    rows = connection.execute(select(*uses.c["job", "tool", "call_id"]).filter_by(tenant=tenant))
    found = (
        Companion(
            id=digest(tenant, tool, other),
            tenant=tenant,
            tool=tool,
            companion=other,
            state="candidate",
            seen=seen,
            share=share,
        )
        for (tool, other), (seen, share) in pairs_in(map(Use._make, rows)).items()
    )
    return {it.id: it for it in found}


def _merged(
    counted: Mapping[str, tuple[object, Mapping[str, Companion]]], decided: Mapping[str, Companion]
) -> Iterable[Companion]:
    """What a person decided outlasts the uses that it came from."""
    seen = {id: it for _, found in counted.values() for id, it in found.items()}
    yield from (it for id, it in seen.items() if id not in decided)
    for id, it in decided.items():
        yield seen.get(id, it).model_copy(update={"state": it.state, "reviewed_by": it.reviewed_by})


def _in_use(found: Iterable[Companion]) -> dict[tuple[str, bool], Pairs]:
    """By tenant, and by whether candidates count too."""
    pairs: dict[tuple[str, bool], dict[str, list[tuple[str, float]]]] = defaultdict(dict)
    for it in sorted(found, key=lambda it: (-it.share, it.companion)):
        for auto in {"adopted": (True, False), "candidate": (True,), "rejected": ()}[it.state]:
            pairs[it.tenant, auto].setdefault(it.tool, []).append((it.companion, max(it.share, MIN_SHARE)))
    return dict(pairs)
