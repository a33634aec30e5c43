"""From a bearer token, of either kind, to its caller."""

from dataclasses import dataclass

from core.auth.identity import Caller
from core.auth.keys import PREFIX, Keys
from core.auth.oidc import Oidc
from core.base.errors import Unauthenticated


@dataclass(frozen=True)
class Authenticator:
    keys: Keys
    oidc: Oidc | None

    async def authenticate(self, token: str) -> Caller:
        if token.startswith(PREFIX):
            return await self.keys.authenticate(token)
        if self.oidc is None:
            raise Unauthenticated("The API key is unknown or revoked.")
        return await self.oidc.verify(token)
