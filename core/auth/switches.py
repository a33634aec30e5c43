"""The off switch for a tool, a caller or a tenant."""

import time
from typing import Literal

from sqlalchemy import Connection, select

from core.auth.identity import DEFAULT_TENANT, Caller
from core.base.errors import SwitchedOff
from core.base.model import Frozen
from core.catalog.catalog import Catalog
from core.catalog.majors import split_major
from core.registry.pins import versions_of
from core.store.actions import record_action
from core.store.database import Store
from core.store.tables import switches

SwitchKind = Literal["tool", "caller", "tenant"]
REFRESH_S = 0.5


class Switch(Frozen):
    kind: SwitchKind
    # A caller is named `tenant/caller`.
    name: str
    reason: str
    actor: str
    at: float


class Switches:
    """A copy of the store's switches, so that checking them costs a call nothing."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._changes = 0
        self.off: dict[tuple[str, str], Switch] = {}
        self.tools: frozenset[str] = frozenset()

    async def refresh(self) -> None:
        changes = self._changes
        found = await self._store.read(lambda connection: connection.execute(select(switches)).mappings().all())
        if changes != self._changes:
            return  # Read before a change that this process has made since.
        self.off = {(row["kind"], row["name"]): Switch(**row) for row in found}
        if (tools := frozenset(name for kind, name in self.off if kind == "tool")) != self.tools:
            self.tools = tools

    def check(self, caller: Caller, tool: str | None = None) -> None:
        """A switch on a tool's plain name holds for all its versions."""
        tools = [("tool", name) for name in (tool, split_major(tool)[0])] if tool else []
        for kind, name in (("tenant", caller.tenant), ("caller", f"{caller.tenant}/{caller.id}"), *tools):
            if switch := self.off.get((kind, name)):
                reason = f": {switch.reason}" if switch.reason else "."
                raise SwitchedOff(f"An admin has switched off the {kind} {name}{reason}")

    def tools_off(self, catalog: Catalog) -> frozenset[str]:
        return self.tools.union(*(versions_of(catalog, name) for name in self.tools))

    async def set(self, kind: SwitchKind, name: str, *, enabled: bool, reason: str, actor: str) -> None:
        if kind == "caller" and "/" not in name:
            name = f"{DEFAULT_TENANT}/{name}"
        tenant = None if kind == "tool" else name.partition("/")[0]

        def flip(connection: Connection) -> None:
            connection.execute(switches.delete().where(switches.c.kind == kind, switches.c.name == name))
            if not enabled:
                connection.execute(
                    switches.insert().values(kind=kind, name=name, reason=reason, actor=actor, at=time.time())
                )
            action = f"{kind}.{'enable' if enabled else 'disable'}"
            record_action(connection, actor=actor, action=action, subject=name, tenant=tenant, reason=reason)

        await self._store.write(flip)
        self._changes += 1
        await self.refresh()
