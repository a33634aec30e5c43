"""From a link to a connection: open it, grant access, confirm.

Anyone may have been sent the link, so a grant counts only when the code that its browser got comes back from the user
for whom the link was made.
"""

import hashlib
import json
import re
import secrets
import time
from collections.abc import Callable, Mapping
from urllib.parse import urlsplit

from mcp.client.oauth import PendingAuthorization
from pydantic import Field
from sqlalchemy import Connection

from core.base.errors import LinkExpired, NotFound
from core.base.vault import Vault
from core.connections.binding import AnyTarget, auth_of, binding_of, resolved
from core.connections.grants import Grant, Sealed
from core.connections.links import Link, Links, spent
from core.connections.messages import Opened, Pending
from core.connections.provider import Providers
from core.store.actions import record_action
from core.store.connections import (
    ConnectionRow,
    Owner,
    add_step,
    delete_steps,
    expired_steps,
    has_step,
    put_connection,
    take_step,
)
from core.store.database import Store

SIGN_IN_LIFE_S = 30 * 60
CODE_LIFE_S = 10 * 60
# The mark of an opened link outlasts the link, also on a replica whose clock is behind.
_CLOCK_MARGIN_S = 5 * 60
_SWEEP_ROWS = 500
# Sixteen of these are 78 bits, which nobody guesses, and none is mistaken for another when it is typed.
_CODE_LETTERS = "23456789ABCDEFGHJKMNPQRSTVWXYZ"


class Step(Sealed):
    owner: Owner
    binding: str
    scope: str = ""
    return_url: str | None = None
    authorization: str | None = Field(default=None, repr=False)
    grant: Grant | None = None


class SignIns:
    def __init__(
        self, store: Store, vault: Vault, links: Links, providers: Providers, find: Callable[[str], AnyTarget | None]
    ) -> None:
        self._store, self._vault, self._links, self._providers, self._find = store, vault, links, providers, find

    async def peek(self, token: str) -> tuple[Link, AnyTarget]:
        link = self._links.read(token)
        target = self._find(link.owner.target)
        if target is None or auth_of(target).type == "token_exchange":
            raise spent()
        if await self._store.read(lambda connection: has_step(connection, _digest("link", token))):
            raise spent()
        return link, target

    async def open(self, token: str, redirect_uri: str) -> Opened:
        link, target = await self.peek(token)
        # Before the link is spent, so that an outage of the provider does not cost it.
        asked = await self._providers.start(target, redirect_uri) if auth_of(target).type == "oauth2" else None
        state, browser = asked.state if asked else secrets.token_urlsafe(32), secrets.token_urlsafe(32)
        sealed = Step(
            owner=link.owner,
            binding=binding_of(target),
            scope=resolved(auth_of(target).scope),
            return_url=link.return_url,
            authorization=asked.model_dump_json() if asked else None,
        ).seal(self._vault)

        def spend(connection: Connection) -> bool:
            return add_step(connection, _digest("link", token), link.owner, link.expires_at, None) and add_step(
                connection, _digest("sign-in", state, browser), link.owner, time.time() + SIGN_IN_LIFE_S, sealed
            )

        if not await self._store.write(spend):
            raise spent()
        return Opened(*link.owner, asked.url if asked else None, state, browser)

    async def callback(self, answer: Mapping[str, str], browser: str) -> Pending:
        step, target = await self._take(answer.get("state", ""), browser)
        if step.authorization is None:
            raise _no_sign_in()
        asked = PendingAuthorization.model_validate_json(step.authorization)
        tokens = await self._providers.finish(target, asked, answer)
        return await self._hold(step, target, Grant.of_tokens(tokens, step.scope))

    async def submit_secret(self, state: str, browser: str, secret: str) -> Pending:
        grant = Grant.of_secret(secret)
        step, target = await self._take(state, browser)
        if step.authorization is not None:
            raise _no_sign_in()
        return await self._hold(step, target, grant)

    async def confirm(self, tenant: str, user_id: str, code: str, actor: str) -> ConnectionRow:
        digest = _code_digest(tenant, user_id, code)

        def confirm(connection: Connection) -> ConnectionRow | None:
            if (sealed := take_step(connection, digest)) is None:
                return None
            step = Step.unseal(self._vault, sealed)
            assert step.grant
            return connect(connection, step.grant.new_row(self._vault, step.owner, step.binding), actor)

        if (row := await self._store.write(confirm)) is None:
            raise NotFound("This code is wrong, was used already, has expired, or is for another user.")
        return row

    async def sweep(self) -> None:
        """A grant that nobody confirmed is not revoked: at many providers that would end the user's connection too."""
        before = time.time() - _CLOCK_MARGIN_S
        while digests := await self._store.read(lambda connection: expired_steps(connection, before, _SWEEP_ROWS)):
            await self._store.write(lambda connection: delete_steps(connection, digests))

    async def _take(self, state: str, browser: str) -> tuple[Step, AnyTarget]:
        digest = _digest("sign-in", state, browser)
        # Anyone can send a callback, and a false one must not cost a write.
        known = await self._store.read(lambda connection: has_step(connection, digest))
        if not known or not (sealed := await self._store.write(lambda connection: take_step(connection, digest))):
            raise _no_sign_in()
        step = Step.unseal(self._vault, sealed)
        target = self._find(step.owner.target)
        if target is None or binding_of(target) != step.binding:
            raise _no_sign_in()
        return step, target

    async def _hold(self, step: Step, target: AnyTarget, grant: Grant) -> Pending:
        owner = step.owner
        code = "-".join("".join(secrets.choice(_CODE_LETTERS) for _ in range(4)) for _ in range(4))
        digest = _code_digest(owner.tenant, owner.user_id, code)
        sealed = Step(owner=owner, binding=step.binding, grant=grant).seal(self._vault)
        await self._store.write(
            lambda connection: add_step(connection, digest, owner, time.time() + CODE_LIFE_S, sealed)
        )
        if step.return_url is None or not may_return_to(target, step.return_url):
            return Pending(*owner, code, None)
        parts = urlsplit(step.return_url)
        return Pending(*owner, code, parts._replace(query=f"{parts.query}&code={code}".lstrip("&")).geturl())


def may_return_to(target: AnyTarget, url: str) -> bool:
    return url in map(resolved, auth_of(target).return_urls)


def connect(connection: Connection, row: ConnectionRow, actor: str) -> ConnectionRow:
    """The grant that it replaces is not revoked: at many providers the two are one."""
    put_connection(connection, row)
    record_action(
        connection, actor=actor, action="connection.connect", subject=row.target, tenant=row.tenant, user_id=row.user_id
    )
    return row


def _no_sign_in() -> LinkExpired:
    return LinkExpired("This sign-in is over, or was begun in another browser. Ask for a new link.")


def _code_digest(tenant: str, user_id: str, code: str) -> str:
    return _digest("code", tenant, user_id, re.sub(r"[\s-]", "", code).upper())


def _digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
