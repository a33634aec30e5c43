"""A user's credential, as one attempt sends it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Login:
    # The connection's id. Whatever is pooled or remembered for a target is kept apart by it.
    connection: str
    headers: dict[str, str] = field(repr=False)
    # The bare token in them.
    secret: str = field(repr=False)
