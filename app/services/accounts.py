"""Who may connect an account at a target, and whose connections a caller may see and remove."""

from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any

from pydantic import BaseModel, Field

from app.services.read_access import require_admin
from app.services.tools import Tools
from core.auth.identity import Caller, account_holder
from core.base.errors import InvalidRequest, NotFound
from core.base.paging import Page
from core.calls.as_user import USER_ID_RULE, UserRequired
from core.catalog.catalog import Catalog
from core.connections.messages import ConnectionInfo
from core.connections.service import Connections
from core.policy.access import subject_for


class Account(BaseModel):
    target: str
    status: str = Field(description="`connected`, `expired`, or `outdated` if the target has changed or is gone.")
    scope: str | None
    connected_at: datetime
    last_used_at: datetime | None = Field(description="To within five minutes.")
    tenant: str
    user_id: str

    @classmethod
    def of(cls, connection: ConnectionInfo) -> "Account":
        return cls.model_validate(connection, from_attributes=True)


class ConnectLink(BaseModel):
    connect_url: str
    type: str = Field(description="`oauth2`: it leads to the provider. `secret`: it leads to a form.")


@lru_cache(maxsize=1)
def _tools_by_target(catalog: Catalog) -> dict[str, tuple[str, set[str]]]:
    """For each target with `user_auth`, its type and its tools."""
    found: dict[str, tuple[str, set[str]]] = {}
    for name, route in catalog.routes.items():
        for leg in route.legs:
            if auth := leg.target.user_auth:
                found.setdefault(leg.target.name, (auth.type, set()))[1].add(name)
    return dict(sorted(found.items()))


@dataclass(frozen=True)
class Accounts:
    """`user` is what a request says of the person behind it, as in a call."""

    tools: Tools
    connections: Connections

    @property
    def in_use(self) -> bool:
        return bool(_tools_by_target(self.tools.live.current))

    def holder(self, caller: Caller, user: dict[str, Any] | None = None) -> str | None:
        self.tools.switches.check(caller)
        return account_holder(subject_for(self.tools.live.current, caller, user))

    def connectable(self, caller: Caller, user: dict[str, Any] | None = None) -> dict[str, str]:
        """The type of each target that needs the user's account and serves a tool that the caller may use."""
        catalog, _, allowed = self.tools.visible(caller, user)
        targets = _tools_by_target(catalog).items()
        return {name: kind for name, (kind, tools) in targets if not allowed.isdisjoint(tools)}

    async def link(
        self, caller: Caller, target: str, return_url: str | None = None, user: dict[str, Any] | None = None
    ) -> ConnectLink:
        kind = self._type_of(caller, target, user)
        url = await self.connections.link(caller.tenant, self._person(caller, user), target, return_url)
        return ConnectLink(connect_url=url, type=kind)

    async def set_secret(self, caller: Caller, target: str, secret: str, user: dict[str, Any] | None = None) -> Account:
        self._type_of(caller, target, user)
        person = self._person(caller, user)
        return Account.of(await self.connections.set_secret(caller.tenant, person, target, secret, actor=caller.id))

    async def confirm(self, caller: Caller, code: str, user: dict[str, Any] | None = None) -> Account:
        person = self._person(caller, user)
        return Account.of(await self.connections.confirm(caller.tenant, person, code, actor=caller.id))

    async def own(
        self, caller: Caller, *, target: str | None = None, cursor: str | None = None, limit: int = 100
    ) -> Page[Account]:
        return await self._list(caller.tenant, self._person(caller), target, cursor, limit)

    async def everyones(
        self,
        admin: Caller,
        *,
        tenant: str | None = None,
        user_id: str | None = None,
        target: str | None = None,
        cursor: str | None = None,
        limit: int = 100,
    ) -> Page[Account]:
        require_admin(admin)
        return await self._list(tenant, user_id, target, cursor, limit)

    async def remove(
        self, caller: Caller, target: str, *, tenant: str | None = None, user_id: str | None = None
    ) -> None:
        """The caller's own, unless an admin names another's. It needs no tool: one may always take access back."""
        if tenant is not None or user_id is not None:
            require_admin(caller)
            if user_id is None:
                raise InvalidRequest("user_id: name the user whose connection it is.")
        tenant, user_id = (
            caller.tenant if tenant is None else tenant,
            self._person(caller) if user_id is None else user_id,
        )
        if not await self.connections.remove(tenant, user_id, target, actor=caller.id):
            raise NotFound("There is no such connection.")

    async def _list(
        self, tenant: str | None, user_id: str | None, target: str | None, cursor: str | None, limit: int
    ) -> Page[Account]:
        page = await self.connections.list(tenant, user_id, target=target, cursor=cursor, limit=limit)
        return Page[Account](items=[Account.of(it) for it in page.items], next_cursor=page.next_cursor)

    def _person(self, caller: Caller, user: dict[str, Any] | None = None) -> str:
        if (holder := self.holder(caller, user)) is None:
            raise UserRequired(
                "This request names no user, and a credential that may act for many has no connections of its own. "
                f"Name the user in the header X-User-Id, or with --as-user. {USER_ID_RULE}"
            )
        return holder

    def _type_of(self, caller: Caller, target: str, user: dict[str, Any] | None) -> str:
        if (kind := self.connectable(caller, user).get(target)) is None:
            raise NotFound("No target of that name takes your own account and serves a tool that is open to you.")
        return kind
