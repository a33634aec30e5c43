"""Recognising a call that has been made before."""

import asyncio
import time

from sqlalchemy import Connection, bindparam, func, select

from agent_reach import Status
from core.base.errors import InvalidRequest, KeyReused
from core.base.vault import DIGEST_LENGTH, Vault
from core.calls import lifecycle
from core.calls.route_matching import destinations, named_headers
from core.catalog.catalog import Catalog
from core.catalog.chain_links import tools_of
from core.catalog.chains import Chain
from core.catalog.live import LiveCatalog
from core.messages.call import Call, Routing
from core.store import calls
from core.store.calls import CallRow
from core.store.database import TIMEOUT_S, Store
from core.store.tables import calls as table

MAX_KEY_LENGTH = 255
# A replica records that it delivered an answer just after it has. This long, its record may still be on the way.
_DELIVERY_LAG_S = 0.5
_BY_KEY = select(table).where(
    (table.c.key_digest == bindparam("own"))
    | (
        (table.c.key_digest >= bindparam("start"))
        & (table.c.key_digest < bindparam("end"))
        & (
            (table.c.fingerprint == bindparam("asked"))
            | (func.coalesce(table.c.sent_fingerprint, table.c.fingerprint) == bindparam("sent"))
        )
    )
)


class Duplicates:
    def __init__(self, store: Store, vault: Vault, join_window_s: float, live: LiveCatalog | None = None) -> None:
        self._live = live or LiveCatalog()
        self._store = store
        self._vault = vault
        self._join_window_s = join_window_s
        self._just_delivered: set[str] = set()

    def identify(
        self,
        row: CallRow,
        call: Call,
        key: str | None,
        inline: Chain | None = None,
        catalog: Catalog | None = None,
        sent: tuple[Call, Chain | None] | None = None,
    ) -> None:
        """Give `row` the digests that a repeat of it would share. `catalog` is the one that gave the call its hints.

        `sent` is the call and its chain before that catalog chose versions and repaired arguments, if they differ.
        """
        if key is not None:
            if not 0 < len(key) <= MAX_KEY_LENGTH:
                raise InvalidRequest(f"An idempotency key has 1 to {MAX_KEY_LENGTH} characters.")
            row.key_digest = self._vault.digest(row.tenant, row.caller, key)
            if user_id := _one_of_many_users(call):
                row.key_digest += self._vault.digest(user_id)
            row.fingerprint = self._vault.digest(*_asked(call, inline))
            row.sent_fingerprint = self._vault.digest(*_asked(*sent)) if sent else None
        elif row.is_write and call.parent_id is None:
            catalog, tools = catalog or self._live.current, tuple(tools_of(inline) or [call.tool])
            routing = Routing(tools=tools, hints=call.hints, watched=tuple(named_headers(catalog)))
            row.routing = self._vault.seal(routing.model_dump_json().encode())
            # What was asked comes first, and alone unless conditions send the write elsewhere.
            whose = (row.tenant, row.caller, call.session_id)
            asked = self._vault.digest(*whose, *_asked(call, inline))
            where = self._vault.digest(routed_to) if (routed_to := destinations(catalog, tools, call.hints)) else ""
            row.join_digest = asked + where
            row.sent_join_digest = (self._vault.digest(*whose, *_asked(*sent)) if sent else asked) + where

    async def earlier(self, row: CallRow) -> CallRow | None:
        if not (row.key_digest or row.join_digest or row.parent_id):
            return None
        while found := await self._find(row):
            if found.fingerprint != row.fingerprint and _sent_fingerprint(found) != _sent_fingerprint(row):
                raise KeyReused("This idempotency key was used for another tool, user or arguments. Use a new key.")
            if not row.join_digest or found.ended_at is None:
                return found
            age = time.time() - found.ended_at
            if age > self._join_window_s or found.id in self._just_delivered:
                await self._stop_joining(found.id)
            elif 0 <= age < _DELIVERY_LAG_S and found.status != Status.OUTCOME_UNKNOWN:
                await asyncio.sleep(0.005 + age / 4)
            else:
                return found
        return None

    async def _find(self, row: CallRow) -> CallRow | None:
        if row.key_digest:
            return await self._store.glance(lambda connection: _with_key(connection, row))
        if row.join_digest is None:
            return await self._store.glance(lambda connection: calls.find_earlier(connection, row))
        asked, sent = row.join_digest[:DIGEST_LENGTH], _sent_join(row)[:DIGEST_LENGTH]
        alike = await self._store.glance(lambda connection: calls.find_joinable(connection, asked, sent))
        # Its own call comes before one that a repair makes it equal to.
        for it in sorted(alike, key=lambda it: not _sent_join(it).startswith(sent)):
            if it.join_digest == row.join_digest or _sent_join(it) == _sent_join(row) or self._goes_with(it, row):
                return it
        return None

    def _goes_with(self, earlier: CallRow, row: CallRow) -> bool:
        """Keyless writes are different writes only if they are known to be routed apart.

        Both are routed by today's catalog, or an edit of the route would turn a resend into a second write. Tags and
        headers that route nothing do not count: a resend may well differ in them.
        """
        if earlier.routing is None or row.routing is None:
            return True
        old, new = (Routing.model_validate_json(self._vault.unseal(it)) for it in (earlier.routing, row.routing))
        unwatched = {name: value for name, value in new.hints.headers.items() if name not in old.watched}
        old_hints = old.hints.model_copy(update={"headers": {**unwatched, **old.hints.headers}})
        catalog = self._live.current
        return destinations(catalog, new.tools, old_hints) == destinations(catalog, new.tools, new.hints)

    async def delivered(self, call_id: str) -> None:
        """Its caller has the answer, so an identical write from now on is meant as a new one."""
        self._just_delivered.add(call_id)
        await self._stop_joining(call_id)
        # Not at once: a read that began before the commit may still be on its way back.
        asyncio.get_running_loop().call_later(TIMEOUT_S, self._just_delivered.discard, call_id)

    async def _stop_joining(self, call_id: str) -> None:
        await self._store.write(lambda connection: lifecycle.stop_joining(connection, call_id))


def _with_key(connection: Connection, row: CallRow) -> CallRow | None:
    """The call that holds this key. Failing that, the same request with the same user named in the other way."""
    own, unbound = row.key_digest or "", (row.key_digest or "")[:DIGEST_LENGTH]
    # Digests are hex, so `g` comes after every user's part, and `0` is not after any.
    end = f"{unbound}g" if own == unbound else f"{unbound}0"
    asked, sent = row.fingerprint or "", _sent_fingerprint(row)
    found = calls.rows_of(connection, _BY_KEY, own=own, start=unbound, end=end, asked=asked, sent=sent)
    return min(found, key=lambda it: it.key_digest != own, default=None)


def _sent_fingerprint(row: CallRow) -> str:
    return row.sent_fingerprint or row.fingerprint or ""


def _sent_join(row: CallRow) -> str:
    return row.sent_join_digest or row.join_digest or ""


def _asked(call: Call, inline: Chain | None) -> tuple[object, ...]:
    user = call.stated_user
    named = (user or {}).get("id")
    if (user_id := _one_of_many_users(call)) and (named is None or str(named) != user_id):
        user = {**(user or {}), "id": user_id}
    return call.tool, [call.arguments, inline.model_dump()] if inline else call.arguments, user


def _one_of_many_users(call: Call) -> str | None:
    """The user that a request is bound to, unless its credential is that user's alone."""
    caller = call.subject.caller
    return None if caller.bound_user == caller.claims.get("id") else caller.bound_user
