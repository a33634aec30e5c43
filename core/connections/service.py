"""Connections, as calls and fronts use them."""

import asyncio
import base64
import contextlib
import time
from collections.abc import Mapping
from functools import partial

import structlog
from pydantic import TypeAdapter
from sqlalchemy import Connection

from core.base.errors import ConnectionRequired, InvalidRequest, NotFound, NotGranted, Unavailable
from core.base.paging import Page
from core.base.settings import Settings
from core.base.vault import Vault
from core.catalog.live import LiveCatalog
from core.connections.binding import AnyTarget, auth_of, binding_of, resolved
from core.connections.flights import Flights
from core.connections.grants import REFRESH_EARLY_S, Grant
from core.connections.links import Links
from core.connections.login import Login
from core.connections.messages import ConnectionInfo, Opened, Pending
from core.connections.provider import Providers, Trust
from core.connections.refreshing import Refresher
from core.connections.registrations import Registrations
from core.connections.sign_ins import SignIns, connect, may_return_to
from core.store.actions import record_action
from core.store.connections import (
    ConnectionRow,
    Owner,
    add_connection,
    change_connection,
    connection_by_id,
    delete_connection,
    find_connection,
    list_connections,
    note_use,
)
from core.store.database import Store

log = structlog.get_logger()

# A link is `LINK_PATH/TOKEN`.
LINK_PATH = "/connect"
CALLBACK_PATH = "/connect/callback"
SWEEP_S = 60.0
NOTE_USE_EVERY_S = 300.0
# How long a request waits for an exchange or a revocation.
PROVIDER_WAIT_S = 10.0
_CURSOR = TypeAdapter(Owner)


class Connections:
    """Where a method takes a target by name, one that is unknown or has no `user_auth` raises `NotFound`."""

    def __init__(self, settings: Settings, live: LiveCatalog, store: Store, vault: Vault, trust: Trust) -> None:
        self._settings, self._live, self._store, self._vault = settings, live, store, vault
        self._links = Links(vault)
        self._providers = Providers(Registrations(store, vault), trust)
        self._refresher = Refresher(store, vault, self._providers)
        self._sign_ins = SignIns(store, vault, self._links, self._providers, self._find)
        self._exchanges: Flights[str] = Flights()
        self._noting: set[str] = set()
        self.listen_at(settings.port)

    def listen_at(self, port: int) -> None:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self._settings.host, self._settings.host)
        own = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self.base_url = (self._settings.public_url or own).rstrip("/")

    async def require(self, tenant: str, user_id: str, target: AnyTarget, *, subject_token: str | None = None) -> str:
        """The id of a usable connection. Raises `ConnectionRequired`, or `Unavailable` if an exchange fails."""
        owner = Owner(tenant, user_id, target.name)
        row = await self._usable(owner, target)
        if subject_token and auth_of(target).type == "token_exchange" and (row is None or self._runs_out(row)):
            try:
                key = (owner, binding_of(target))
                return await self._exchanges.join(
                    key, lambda: self._exchange(owner, target, subject_token), PROVIDER_WAIT_S
                )
            except NotGranted as error:
                raise ConnectionRequired(error.message, connection=target.name) from None
            except TimeoutError:
                if row is None:
                    message = f"The provider of '{target.name}' did not answer in time."
                    raise Unavailable(message, retry_after_ms=1000) from None
            except Unavailable:
                if row is None:
                    raise
        if row is None:
            raise self.refusal(tenant, user_id, target)
        return row.id

    async def login(self, tenant: str, user_id: str, target: AnyTarget, connection_id: str, timeout_s: float) -> Login:
        """The credential for one attempt. Raises `ConnectionRequired`, or `Unavailable` while the provider is down."""
        row = await self._usable(Owner(tenant, user_id, target.name), target)
        if row is None or row.sealed is None or row.id != connection_id:
            raise self.refusal(tenant, user_id, target)
        grant = Grant.unseal(self._vault, row.sealed)
        if grant.refreshable and grant.is_due:
            # While the old token lasts, a slow provider must leave the attempt time to use it.
            wait_s = min(timeout_s, grant.life_s) / 2 if grant.life_s > 1 else timeout_s
            try:
                newer = await self._refresher.newer(row, target, wait_s)
            except Unavailable:
                if grant.life_s <= 0:
                    raise
                # The user may have disconnected during the wait.
                current = await self._usable(row.owner, target)
                newer = grant if current and current.id == row.id else None
            if newer is None:
                raise self.refusal(tenant, user_id, target)
            grant = newer
        self._note_use(row)
        return self._login(row, grant, target)

    async def renew(self, login: Login, target: AnyTarget, timeout_s: float) -> Login | None:
        """After a 401: a newer credential, if one can be had in time."""
        with contextlib.suppress(Unavailable):
            row = await self._store.glance(lambda connection: connection_by_id(connection, login.connection))
            if row is None or row.sealed is None or row.status(binding_of(target)) != "connected":
                return None
            grant = Grant.unseal(self._vault, row.sealed)
            if grant.secret != login.secret:
                return self._login(row, grant, target)
            if grant.refreshable:
                newer = await self._refresher.newer(row, target, timeout_s)
                return self._login(row, newer, target) if newer and newer.secret != login.secret else None
            if auth_of(target).type == "token_exchange":
                # So that the user's next call makes a new exchange.
                await self._store.write(lambda connection: change_connection(connection, row, usable_until=0))
        return None

    async def lacks_scope(self, login: Login, target: AnyTarget) -> bool:
        """The target asks for a scope that it did not when the user granted access. False if that cannot be told."""
        auth = auth_of(target)
        with contextlib.suppress(Unavailable):
            if auth.type == "oauth2" and auth.scope and (sealed := await self._sealed(login.connection)):
                grant = Grant.unseal(self._vault, sealed)
                return not {*grant.asked.split(), *(grant.scope or "").split()} >= {*resolved(auth.scope).split()}
        return False

    async def connected_since(self, tenant: str, user_id: str, target: AnyTarget, moment: float) -> bool:
        """False if that cannot be told."""
        with contextlib.suppress(Unavailable):
            row = await self._usable(Owner(tenant, user_id, target.name), target)
            return row is not None and row.connected_at > moment
        return False

    def refusal(self, tenant: str, user_id: str, target: AnyTarget) -> ConnectionRequired:
        name = target.name
        if auth_of(target).type == "token_exchange":
            return ConnectionRequired(f"'{name}' needs a call that is made with the user's own JWT.", connection=name)
        return ConnectionRequired(
            f"The user must connect their '{name}' account. Give them the connect_url, and call again afterwards.",
            connection=name,
            connect_url=self._url(Owner(tenant, user_id, name), None),
        )

    async def link(self, tenant: str, user_id: str, target: AnyTarget | str, return_url: str | None = None) -> str:
        target = self._named(target)
        if auth_of(target).type == "token_exchange":
            raise InvalidRequest(f"'{target.name}' needs no link: a call with the user's own JWT connects it.")
        if return_url is not None and not may_return_to(target, return_url):
            raise InvalidRequest(f"return_url: it is not one of the return_urls of '{target.name}'.")
        return self._url(Owner(tenant, user_id, target.name), return_url)

    async def peek_link(self, token: str) -> Owner:
        """Whose link it is, without spending it: for a preview or a prefetch. Raises `LinkExpired`."""
        return (await self._sign_ins.peek(token))[0].owner

    async def open_link(self, token: str) -> Opened:
        """Spend a link. Raises `LinkExpired`, or `Unavailable`, which leaves it unspent."""
        return await self._sign_ins.open(token, self.base_url + CALLBACK_PATH)

    async def callback(self, query: Mapping[str, str], browser: str) -> Pending:
        """The provider's answer, with `Opened.browser`. Raises `LinkExpired`, `NotGranted` or `Unavailable`."""
        return await self._sign_ins.callback(query, browser)

    async def submit_secret(self, state: str, browser: str, secret: str) -> Pending:
        """The form of an opened link. Raises `LinkExpired`, or `InvalidRequest`, after which it may be sent again."""
        return await self._sign_ins.submit_secret(state, browser, secret)

    async def confirm(self, tenant: str, user_id: str, code: str, *, actor: str | None = None) -> ConnectionInfo:
        """Raises `NotFound` unless the code is this user's."""
        return self._info(await self._sign_ins.confirm(tenant, user_id, code, actor or user_id))

    async def set_secret(
        self, tenant: str, user_id: str, target: AnyTarget | str, secret: str, *, actor: str | None = None
    ) -> ConnectionInfo:
        target = self._named(target)
        if auth_of(target).type != "secret":
            raise InvalidRequest(f"'{target.name}' takes no personal token.")
        row = Grant.of_secret(secret).new_row(self._vault, Owner(tenant, user_id, target.name), binding_of(target))
        await self._store.write(lambda connection: connect(connection, row, actor or user_id))
        return ConnectionInfo.of(row, row.binding)

    async def list(
        self,
        tenant: str | None,
        user_id: str | None,
        *,
        target: str | None = None,
        limit: int = 100,
        cursor: str | None = None,
    ) -> Page[ConnectionInfo]:
        """By tenant, user and target. None stands for all."""
        try:
            after = _CURSOR.validate_json(base64.urlsafe_b64decode(cursor)) if cursor else None
        except ValueError:
            raise InvalidRequest("cursor: it is not one that this list gave.") from None
        with contextlib.suppress(Unavailable):
            await self._store.flush()
        rows = await self._store.read(
            lambda connection: list_connections(connection, tenant, user_id, target, after, limit + 1)
        )
        return Page[ConnectionInfo].of([self._info(row) for row in rows], limit, _cursor)

    async def remove(self, tenant: str, user_id: str, target: AnyTarget | str, *, actor: str | None = None) -> bool:
        """Forget a connection, also one whose target is gone, and then try to revoke it. False if there was none."""
        owner = Owner(tenant, user_id, target if isinstance(target, str) else target.name)

        def remove(connection: Connection) -> ConnectionRow | None:
            if row := delete_connection(connection, owner):
                who = actor or user_id
                record_action(
                    connection,
                    actor=who,
                    action="connection.disconnect",
                    subject=row.target,
                    tenant=tenant,
                    user_id=user_id,
                )
            return row

        row = await self._store.write(remove)
        found = self._find(target) if isinstance(target, str) else target
        if row and found:
            await self._revoke(row, found)
        return row is not None

    async def sweep(self) -> None:
        self._noting.clear()
        await self._sign_ins.sweep()

    async def aclose(self) -> None:
        await self._exchanges.aclose(0)
        await self._refresher.aclose()

    async def _usable(self, owner: Owner, target: AnyTarget) -> ConnectionRow | None:
        row = await self._store.glance(lambda connection: find_connection(connection, owner))
        return row if row and row.status(binding_of(target)) == "connected" else None

    def _login(self, row: ConnectionRow, grant: Grant, target: AnyTarget) -> Login:
        auth = auth_of(target)
        headers = {auth.header: auth.format.replace("{secret}", grant.secret)}
        return Login(row.id, headers, grant.secret, partial(self._stands, row.id))

    async def _stands(self, connection_id: str) -> bool:
        with contextlib.suppress(Unavailable):
            return await self._sealed(connection_id) is not None
        return False

    async def _sealed(self, connection_id: str) -> bytes | None:
        row = await self._store.glance(lambda connection: connection_by_id(connection, connection_id))
        return row.sealed if row else None

    def _runs_out(self, row: ConnectionRow) -> bool:
        if row.sealed is None or row.usable_until is None or row.usable_until - time.time() > REFRESH_EARLY_S:
            return False
        return Grant.unseal(self._vault, row.sealed).is_due

    async def _exchange(self, owner: Owner, target: AnyTarget, subject_token: str) -> str:
        grant = Grant.of_tokens(await self._providers.exchange(target, subject_token))
        new = grant.new_row(self._vault, owner, binding_of(target))
        return await self._store.write(lambda connection: _keep_exchanged(connection, new))

    async def _revoke(self, row: ConnectionRow, target: AnyTarget) -> None:
        try:
            # After an edit, the client's secret may be that of another provider.
            if (
                row.sealed
                and row.binding == binding_of(target)
                and (grant := Grant.unseal(self._vault, row.sealed)).oauth
            ):
                await asyncio.wait_for(self._providers.revoke(target, grant.tokens), PROVIDER_WAIT_S)
        except (Unavailable, TimeoutError) as error:
            log.warning("a grant was forgotten but not revoked", target=target.name, cause=str(error) or "timeout")

    def _note_use(self, row: ConnectionRow) -> None:
        now = time.time()
        if now - (row.last_used_at or 0) > NOTE_USE_EVERY_S and row.id not in self._noting:
            self._noting.add(row.id)
            self._store.defer(lambda connection: note_use(connection, row.id, now))

    def _url(self, owner: Owner, return_url: str | None) -> str:
        return f"{self.base_url}{LINK_PATH}/{self._links.make(owner, return_url)}"

    def _info(self, row: ConnectionRow) -> ConnectionInfo:
        target = self._find(row.target)
        with contextlib.suppress(Unavailable):
            return ConnectionInfo.of(row, binding_of(target) if target else None)
        return ConnectionInfo.of(row, None)

    def _find(self, name: str) -> AnyTarget | None:
        target = self._live.current.targets.get(name)
        return target if target and target.user_auth else None

    def _named(self, target: AnyTarget | str) -> AnyTarget:
        if (found := self._find(target) if isinstance(target, str) else target) is None:
            raise NotFound(f"There is no target {target!r:.200} that users connect to.")
        return found


def _keep_exchanged(connection: Connection, new: ConnectionRow) -> str:
    """A further exchange is the same person's, so the connection keeps its id and the calls that wait on it can run."""
    if add_connection(connection, new):
        return connect(connection, new, new.user_id).id
    old = find_connection(connection, new.owner)
    if old is None or old.binding != new.binding:
        return connect(connection, new, new.user_id).id
    columns = {name: getattr(new, name) for name in ("sealed", "scope", "usable_until", "refresher", "held_until")}
    change_connection(connection, old, version=old.version + 1, **columns)
    return old.id


def _cursor(info: ConnectionInfo) -> str:
    return base64.urlsafe_b64encode(_CURSOR.dump_json(Owner(info.tenant, info.user_id, info.target))).decode()
