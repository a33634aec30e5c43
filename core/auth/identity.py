"""Who is asking."""

from typing import Any

from core.base.model import Message

ADMIN = "admin"
AUDITOR = "auditor"
ASSERT_USER = "user:assert"
DEFAULT_TENANT = "default"
# Key names cannot contain a colon, so no token can pass for a key.
JWT_PREFIX = "jwt:"


def person_of(name: str) -> str:
    """A key, a JWT's subject and a `user.id` of one name are taken for one person wherever two are needed."""
    return name.removeprefix(JWT_PREFIX).casefold()


class Caller(Message):
    """What a credential proves."""

    id: str
    tenant: str = DEFAULT_TENANT
    roles: tuple[str, ...] = ()
    permissions: tuple[str, ...] = ()
    # The API key's id; a JWT has none.
    key_id: str | None = None
    # Attributes of the person, from a verified JWT.
    claims: dict[str, Any] = {}

    @property
    def is_admin(self) -> bool:
        return ADMIN in self.roles


class Subject(Message):
    """A caller in one request: the user behind it, and the roles and permissions that then apply."""

    caller: Caller
    user: dict[str, Any] = {}
    roles: tuple[str, ...] = ()
    permissions: tuple[str, ...] = ()
