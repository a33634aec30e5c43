"""A user's credential, as one attempt sends it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Login:
    # The connection's id. Whatever is pooled or remembered for a target is kept apart by it.
    connection: str
    headers: dict[str, str] = field(repr=False)
    # The bare token in them.
    secret: str = field(repr=False)
    # Whether the connection is known to stand. Whatever keeps a login beyond its attempt asks before each use.
    stands: Callable[[], Awaitable[bool]] | None = field(default=None, repr=False, compare=False)
