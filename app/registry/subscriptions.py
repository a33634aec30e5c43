"""Subscribing to a tool, pinning its major version, and reading what has changed."""

import time
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import Field, field_validator
from sqlalchemy import Connection, Table, select

from app.services.tools import Tools
from core.auth.identity import Caller
from core.base.errors import NotFound, UnknownTool
from core.base.model import Frozen
from core.base.paging import Page
from core.catalog.majors import major_of, name_of, split_major
from core.policy.access import visible_tools
from core.registry.pins import Pins, versions_of
from core.store.database import Store
from core.store.registry import notices, subscriptions
from core.store.tables import upsert


class SubscribeRequest(Frozen):
    pin: int | None = Field(default=None, ge=0, lt=10**9, description="The major version to get by the plain name.")

    @field_validator("pin", mode="before")
    @classmethod
    def _major(cls, pin: Any) -> Any:
        major = major_of(pin) if isinstance(pin, str) else None
        return pin if major is None else major


class Subscription(Frozen):
    tool: str
    pin: int | None
    at: datetime


class Notice(Frozen):
    id: str
    tool: str
    # Of the configuration.
    version: str
    text: str
    breaking: bool
    at: datetime


@dataclass(frozen=True)
class Subscriptions:
    store: Store
    tools: Tools
    pins: Pins

    async def subscribe(self, caller: Caller, name: str, request: SubscribeRequest) -> Subscription:
        """To all of a tool's versions. `NAME@2` is short for a pin."""
        catalog, subject, _ = self.tools.visible(caller)
        family, major = split_major(name)
        pin = major if request.pin is None else request.pin
        served = visible_tools(catalog, subject).intersection(versions_of(catalog, family))
        if not served:
            raise UnknownTool("No tool of that name is open to you.")
        if pin is not None and name_of(catalog.tools, family, pin) not in served:
            versions = ", ".join(sorted(catalog.tools[it].version for it in served))
            raise UnknownTool(f"{family} has no version {pin} that is open to you. It has {versions}.")
        values: dict[str, Any] = {"pin": pin, "at": time.time()}

        def put(connection: Connection) -> None:
            key = {"tenant": caller.tenant, "caller": caller.id, "tool": family}
            insert = upsert(connection, subscriptions).values(key | values)
            connection.execute(insert.on_conflict_do_update(index_elements=list(key), set_=values))

        await self.store.write(put)
        await self.pins.refresh()
        return Subscription(tool=family, **values)

    async def unsubscribe(self, caller: Caller, name: str) -> None:
        delete = subscriptions.delete().where(_own(subscriptions, caller), subscriptions.c.tool == split_major(name)[0])
        if not await self.store.write(lambda connection: connection.execute(delete).rowcount):
            raise NotFound("You do not subscribe to a tool of that name.")
        await self.pins.refresh()

    async def list(self, caller: Caller, *, cursor: str | None = None, limit: int = 100) -> Page[Subscription]:
        query = select(*(subscriptions.c[name] for name in Subscription.model_fields))
        query = query.where(_own(subscriptions, caller), subscriptions.c.tool > (cursor or ""))
        query = query.order_by(subscriptions.c.tool).limit(limit + 1)
        rows = await self.store.read(lambda connection: connection.execute(query).mappings().all())
        return Page[Subscription].of([Subscription(**row) for row in rows], limit, lambda it: it.tool)

    async def notices(self, caller: Caller, *, cursor: str | None = None, limit: int = 50) -> Page[Notice]:
        """Newest first."""
        query = select(*(notices.c[name] for name in Notice.model_fields)).where(_own(notices, caller))
        query = (query.where(notices.c.id < cursor) if cursor else query).order_by(notices.c.id.desc()).limit(limit + 1)
        rows = await self.store.read(lambda connection: connection.execute(query).mappings().all())
        return Page[Notice].of([Notice(**row) for row in rows], limit, lambda it: it.id)


def _own(table: Table, caller: Caller) -> Any:
    return (table.c.tenant == caller.tenant) & (table.c.caller == caller.id)
