"""API keys. Only their hashes are stored."""

import hashlib
import secrets
import time
from collections.abc import Iterable
from typing import Annotated

from pydantic import Field, ValidationError
from sqlalchemy import ColumnElement, Connection, or_, select

from core.auth.identity import DEFAULT_TENANT, Caller
from core.base.errors import InvalidRequest, NotFound, Unauthenticated, describe
from core.base.model import Frozen
from core.calls.requests import Label
from core.store.actions import record_action
from core.store.database import Store
from core.store.tables import api_keys

PREFIX = "ar_"
LOCAL_OPERATOR = "(command line)"
# A revoked key works for at most this long.
_TRUST_S = 1.0

# No `:`, which marks callers from a JWT, and no `/`, which joins a tenant to a caller.
Name = Annotated[str, Field(max_length=100, pattern=r"^\w[\w .@+-]*$")]


class NewKey(Frozen):
    name: Name = Field(description="The caller. Keys of one name and tenant are one caller, which allows rotation.")
    tenant: Name = DEFAULT_TENANT
    roles: tuple[Label, ...] = Field(default=(), max_length=100)
    permissions: tuple[Label, ...] = Field(default=(), max_length=1000)


class Key(NewKey):
    id: str
    created_at: float
    revoked_at: float | None = None

    def caller(self) -> Caller:
        return Caller(id=self.name, tenant=self.tenant, roles=self.roles, permissions=self.permissions, key_id=self.id)


def _digest(key: str) -> str:
    # A key has 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(key.encode()).hexdigest()


def _select(connection: Connection, *conditions: ColumnElement[bool]) -> list[Key]:
    query = select(*(api_keys.c[name] for name in Key.model_fields)).where(*conditions).order_by(api_keys.c.created_at)
    return [Key(**found) for found in connection.execute(query).mappings()]


_ACTIVE = api_keys.c.revoked_at.is_(None)


class Keys:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._trusted: dict[str, tuple[float, Caller]] = {}

    async def create(
        self,
        name: str,
        *,
        tenant: str = DEFAULT_TENANT,
        roles: Iterable[str] = (),
        permissions: Iterable[str] = (),
        actor: str = LOCAL_OPERATOR,
    ) -> str:
        """Returns the key itself, which cannot be had again."""
        try:
            new = NewKey(name=name, tenant=tenant, roles=tuple(roles), permissions=tuple(permissions))
        except ValidationError as error:
            raise InvalidRequest(describe(error.errors())) from None
        key_id = secrets.token_hex(6)
        key = f"{PREFIX}{key_id}_{secrets.token_hex(32)}"

        def add(connection: Connection) -> None:
            connection.execute(
                api_keys.insert().values(id=key_id, digest=_digest(key), created_at=time.time(), **dict(new))
            )
            grants = {"key_id": key_id, "roles": new.roles, "permissions": new.permissions}
            record_action(connection, actor=actor, action="key.create", subject=name, tenant=tenant, **grants)

        await self._store.write(add)
        return key

    async def all(self) -> list[Key]:
        return await self._store.read(_select)

    async def revoke(self, id_or_name: str, *, tenant: str | None = None, actor: str = LOCAL_OPERATOR) -> list[Key]:
        """Revoke one key by its id, or every key of a caller by its name."""

        def revoke(connection: Connection) -> list[Key]:
            named = or_(api_keys.c.id == id_or_name, api_keys.c.name == id_or_name)
            found = [key for key in _select(connection, _ACTIVE, named) if tenant in (None, key.tenant)]
            if not found:
                raise NotFound("No active key has that id or name.")
            if len(tenants := sorted({key.tenant for key in found})) > 1:
                raise InvalidRequest(f"Keys of that name exist in {', '.join(tenants)}. Give the tenant or a key's id.")
            now = time.time()
            for key in found:
                connection.execute(api_keys.update().where(api_keys.c.id == key.id).values(revoked_at=now))
                record_action(
                    connection, actor=actor, action="key.revoke", subject=key.name, tenant=key.tenant, key_id=key.id
                )
            return [key.model_copy(update={"revoked_at": now}) for key in found]

        revoked = await self._store.write(revoke)
        self._trusted.clear()
        return revoked

    async def authenticate(self, key: str) -> Caller:
        digest, now = _digest(key), time.monotonic()
        if (trusted := self._trusted.get(digest)) and trusted[0] > now:
            return trusted[1]
        caller = await self._active(api_keys.c.digest == digest)
        if caller is None:
            raise Unauthenticated("The API key is unknown or revoked.")
        self._trusted[digest] = (now + _TRUST_S, caller)
        return caller

    async def caller_with_key(self, key_id: str) -> Caller | None:
        return await self._active(api_keys.c.id == key_id)

    async def caller_named(self, name: str, tenant: str = DEFAULT_TENANT) -> Caller | None:
        """By its newest active key."""
        return await self._active(api_keys.c.name == name, api_keys.c.tenant == tenant)

    async def _active(self, *conditions: ColumnElement[bool]) -> Caller | None:
        found = await self._store.read(lambda connection: _select(connection, _ACTIVE, *conditions))
        return found[-1].caller() if found else None
