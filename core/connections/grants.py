"""A user's credential as it is stored."""

import re
import secrets
import time
from typing import Any, Self

from mcp.client.oauth import Tokens
from pydantic import ConfigDict, Field

from core.base.errors import InvalidRequest
from core.base.model import Message
from core.base.vault import Vault
from core.store.connections import ConnectionRow, Owner

REFRESH_EARLY_S = 60.0
MAX_SECRET_LENGTH = 8192


class Sealed(Message):
    model_config = ConfigDict(hide_input_in_errors=True)

    def seal(self, vault: Vault) -> bytes:
        return vault.seal(self.model_dump_json(exclude_defaults=True).encode())

    @classmethod
    def unseal(cls, vault: Vault, sealed: bytes) -> Self:
        return cls.model_validate_json(vault.unseal(sealed))


class Grant(Sealed):
    secret: str = Field(repr=False)
    scope: str | None = None
    # The target's `scope` when the user granted access. A provider may spell what it granted otherwise.
    asked: str = ""
    due_at: float | None = None
    expires_at: float | None = None
    refreshable: bool = False
    # What a refresh or a revocation needs, as JSON. A call has no use for it, and so does not parse it.
    oauth: str | None = Field(default=None, repr=False)

    @classmethod
    def of_secret(cls, secret: str) -> Self:
        secret = secret.strip()
        if len(secret) > MAX_SECRET_LENGTH or not re.fullmatch(r"[\x20-\x7e]+", secret):
            raise InvalidRequest(f"secret: give 1 to {MAX_SECRET_LENGTH} printable ASCII characters on one line.")
        return cls(secret=secret)

    @classmethod
    def of_tokens(cls, tokens: Tokens, asked: str = "") -> Self:
        ends = tokens.expires_at
        return cls(
            secret=tokens.access_token,
            scope=" ".join(tokens.scopes) or None,
            asked=asked,
            due_at=ends and ends - min(REFRESH_EARLY_S, (ends - tokens.issued_at) / 4),
            expires_at=ends,
            refreshable=bool(tokens.refresh_token),
            oauth=tokens.model_dump_json(exclude={"extra"}),
        )

    @property
    def tokens(self) -> Tokens:
        return Tokens.model_validate_json(self.oauth or "")

    @property
    def is_due(self) -> bool:
        return self.due_at is not None and self.due_at <= time.time()

    @property
    def life_s(self) -> float:
        return float("inf") if self.expires_at is None else self.expires_at - time.time()

    def columns(self, vault: Vault) -> dict[str, Any]:
        return {
            "sealed": self.seal(vault),
            "scope": self.scope,
            "usable_until": None if self.refreshable else self.expires_at,
            "refresher": None,
            "held_until": None,
        }

    def new_row(self, vault: Vault, owner: Owner, binding: str) -> ConnectionRow:
        return ConnectionRow(
            **owner._asdict(),
            id=secrets.token_hex(16),
            binding=binding,
            connected_at=time.time(),
            last_used_at=None,
            version=0,
            **self.columns(vault),
        )
