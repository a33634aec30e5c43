"""Who is asking."""

from typing import Any

from core.auth.binding import is_user_id
from core.base.model import Message

ADMIN = "admin"
AUDITOR = "auditor"
ASSERT_USER = "user:assert"
DEFAULT_TENANT = "default"
# Key names cannot contain a colon, so no token can pass for a key.
JWT_PREFIX = "jwt:"
# Before its name, where a key holds connections of its own. No user with such an id holds any.
KEY_PREFIX = "key:"


def person_of(name: str) -> str:
    """A key, a JWT's subject and a `user.id` of one name are taken for one person wherever two are needed."""
    return name.removeprefix(JWT_PREFIX).casefold()


def name_of(claims: dict[str, Any]) -> str | None:
    """What people call the holder of a JWT. Two may have one name, so it never stands in for the id."""
    names = (claims.get(claim) for claim in ("name", "preferred_username", "email"))
    printable = ("".join(filter(str.isprintable, name[:100])).strip() for name in names if isinstance(name, str))
    return next(filter(None, printable), None)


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
    # From `X-User-Id`: the one user for whom this request acts, and whose things alone it may reach.
    bound_user: str | None = None

    @property
    def is_admin(self) -> bool:
        """Not while it is bound: an admin reads everything, and can make itself a key that is bound to nobody."""
        return ADMIN in self.roles and self.bound_user is None

    @property
    def is_auditor(self) -> bool:
        return AUDITOR in self.roles and self.bound_user is None


class Subject(Message):
    """A caller in one request: the user behind it, and the roles and permissions that then apply."""

    caller: Caller
    user: dict[str, Any] = {}
    roles: tuple[str, ...] = ()
    permissions: tuple[str, ...] = ()
    # Its credential may name any user.
    may_assert: bool = False


def account_holder(subject: Subject) -> str | None:
    """Whose connections a request uses. A key that may speak for others has none of its own."""
    if (user_id := subject.user.get("id")) is None:
        return None if subject.may_assert else KEY_PREFIX + subject.caller.id
    name = str(user_id) if type(user_id) in (str, int) else ""
    return name if is_user_id(name) and not name.startswith(KEY_PREFIX) else None


def recorded_user(subject: Subject) -> str | None:
    """Its user's id as records hold it. PostgreSQL takes no NUL, and to drop one would give another user's id."""
    user_id = subject.user.get("id")
    return None if user_id is None else str(user_id).replace("\0", "\ufffd")[:200]
