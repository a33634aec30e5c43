"""What the service of connections tells its fronts. None of it holds a user's token."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import BaseModel, Field

from core.store.connections import ConnectionRow


class ConnectionInfo(BaseModel):
    tenant: str
    user_id: str
    target: str
    status: Literal["connected", "expired", "outdated"] = Field(
        description="`outdated`: the target is gone, or its address or provider has changed."
    )
    scope: str | None = None
    connected_at: float
    last_used_at: float | None = Field(default=None, description="To within five minutes.")

    @classmethod
    def of(cls, row: ConnectionRow, binding: str | None) -> "ConnectionInfo":
        return cls.model_validate({**row._asdict(), "status": row.status(binding)})


@dataclass(frozen=True)
class Opened:
    """A link that has been spent on one browser."""

    tenant: str
    user_id: str
    target: str
    # Where to send the browser. None: show a form for the secret, and post it with `state`.
    authorize_url: str | None = field(repr=False)
    state: str = field(repr=False)
    # For a cookie. Only the browser that brings it back can go on.
    browser: str = field(repr=False)


@dataclass(frozen=True)
class Pending:
    """A grant that does nothing until its user confirms `code`."""

    tenant: str
    user_id: str
    target: str
    code: str = field(repr=False)
    # The link's `return_url`, with the code in its query.
    return_to: str | None = field(repr=False)
