"""Recognising a call that has been made before."""

import asyncio
import time
from contextlib import suppress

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

MAX_KEY_LENGTH = 255
# A replica records that it delivered an answer just after it has. This long, its record may still be on the way.
_DELIVERY_LAG_S = 0.5


class Duplicates:
    def __init__(self, store: Store, vault: Vault, join_window_s: float, live: LiveCatalog | None = None) -> None:
        self._live = live or LiveCatalog()
        self._store = store
        self._vault = vault
        self._join_window_s = join_window_s
        self._just_delivered: set[str] = set()

    def identify(
        self, row: CallRow, call: Call, key: str | None, inline: Chain | None = None, catalog: Catalog | None = None
    ) -> None:
        """Give `row` the digests that a repeat of it would share. `catalog` is the one that gave the call its hints."""
        if key is not None:
            if not 0 < len(key) <= MAX_KEY_LENGTH:
                raise InvalidRequest(f"An idempotency key has 1 to {MAX_KEY_LENGTH} characters.")
            row.key_digest = self._vault.digest(row.tenant, row.caller, key)
            row.fingerprint = self._vault.digest(*_asked(call, inline))
        elif row.is_write and call.parent_id is None:
            catalog, tools = catalog or self._live.current, tuple(tools_of(inline) or [call.tool])
            routing = Routing(tools=tools, hints=call.hints, watched=tuple(named_headers(catalog)))
            row.routing = self._vault.seal(routing.model_dump_json().encode())
            # What was asked comes first, and alone unless conditions send the write elsewhere.
            row.join_digest = self._vault.digest(row.tenant, row.caller, call.session_id, *_asked(call, inline))
            if routed_to := destinations(catalog, tools, call.hints):
                row.join_digest += self._vault.digest(routed_to)

    async def earlier(self, row: CallRow) -> CallRow | None:
        if not (row.key_digest or row.join_digest or row.parent_id):
            return None
        while found := await self._find(row):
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

    async def as_sent(self, draft: CallRow, call: Call, inline: Chain | None, catalog: Catalog) -> CallRow | None:
        """The call that this one repeats without its repairs, which needed none when it was accepted."""
        row = draft.model_copy()
        self.identify(row, call, call.idempotency_key, inline, catalog)
        with suppress(KeyReused):
            return await self.earlier(row)
        return None

    async def _find(self, row: CallRow) -> CallRow | None:
        if row.join_digest is None:
            return await self._store.glance(lambda connection: calls.find_earlier(connection, row))
        asked = row.join_digest[:DIGEST_LENGTH]
        alike = await self._store.glance(lambda connection: calls.find_joinable(connection, asked))
        return next((it for it in alike if it.join_digest == row.join_digest or self._goes_with(it, row)), None)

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


def _asked(call: Call, inline: Chain | None) -> tuple[object, ...]:
    return call.tool, [call.arguments, inline.model_dump()] if inline else call.arguments, call.stated_user
