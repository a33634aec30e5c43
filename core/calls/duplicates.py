"""Recognising a call that has been made before."""

import asyncio
import time

from sqlalchemy import Connection

from agent_reach import Status
from core.base.errors import InvalidRequest, KeyReused
from core.base.vault import Vault
from core.calls import lifecycle
from core.calls.plans import unseal
from core.calls.route_matching import destinations
from core.catalog.catalog import Catalog
from core.catalog.chain_links import tools_of
from core.catalog.chains import Chain
from core.messages.call import Call, Hints
from core.store import calls
from core.store.calls import CallRow
from core.store.database import TIMEOUT_S, Store

MAX_KEY_LENGTH = 255
# A replica records that it delivered an answer just after it has. This long, its record may still be on the way.
_DELIVERY_LAG_S = 0.5


class Duplicates:
    def __init__(self, store: Store, vault: Vault, join_window_s: float) -> None:
        self._store = store
        self._vault = vault
        self._join_window_s = join_window_s
        self._just_delivered: set[str] = set()

    def identify(self, row: CallRow, call: Call, key: str | None, inline: Chain | None = None) -> None:
        """Give `row` the digests that a repeat of it would share."""
        if key is not None:
            if not 0 < len(key) <= MAX_KEY_LENGTH:
                raise InvalidRequest(f"An idempotency key has 1 to {MAX_KEY_LENGTH} characters.")
            row.key_digest = self._vault.digest(row.tenant, row.caller, key)
            row.fingerprint = self._vault.digest(*_asked(call, inline))
        elif row.is_write and call.parent_id is None:
            row.join_digest = self._vault.digest(row.tenant, row.caller, call.session_id, *_asked(call, inline))

    async def tell_apart(self, row: CallRow, call: Call, catalog: Catalog, inline: Chain | None = None) -> None:
        """Keyless writes that are routed to different targets are different writes.

        Tags and headers that route nothing are left out: a resend may well differ in them.
        """
        tools, plain = tools_of(inline) or {call.tool}, row.join_digest
        if plain is None or not (routed_to := destinations(catalog, tools, call.hints)):
            return

        def first_sent(connection: Connection) -> Hints | None:
            found = calls.find_joinable(connection, plain)
            return unseal(self._vault, found.plan).call.hints if found and found.plan else None

        # This very write may have been accepted before its route had conditions, or by a gateway of format 1.
        hints = await self._store.read(first_sent)
        if hints is None or destinations(catalog, tools, hints) != routed_to:
            row.join_digest = self._vault.digest(plain, routed_to)

    async def earlier(self, row: CallRow) -> CallRow | None:
        if not (row.key_digest or row.join_digest or row.parent_id):
            return None
        while found := await self._store.glance(lambda connection: calls.find_earlier(connection, row)):
            if found.fingerprint != row.fingerprint:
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

    async def delivered(self, call_id: str) -> None:
        """Its caller has the answer, so an identical write from now on is meant as a new one."""
        self._just_delivered.add(call_id)
        await self._stop_joining(call_id)
        # Not at once: a read that began before the commit may still be on its way back.
        asyncio.get_running_loop().call_later(TIMEOUT_S, self._just_delivered.discard, call_id)

    async def _stop_joining(self, call_id: str) -> None:
        await self._store.write(lambda connection: lifecycle.stop_joining(connection, call_id))


def _asked(call: Call, inline: Chain | None) -> tuple[object, ...]:
    return call.tool, [call.arguments, inline.model_dump()] if inline else call.arguments, call.stated_user
