"""The clients that the gateway registers for itself: one at each provider, for the whole deployment."""

import asyncio
import hashlib
import json
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable

from mcp.client.oauth import RegisteredClient

from core.base.vault import Vault
from core.store.connections import all_clients, delete_client, find_client, keep_client
from core.store.database import Store


class Registrations:
    def __init__(self, store: Store, vault: Vault) -> None:
        self._store, self._vault = store, vault
        self._registering: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def client(self, terms: list[str], register: Callable[[], Awaitable[RegisteredClient]]) -> RegisteredClient:
        """`terms` is what a registration fixes: the provider, the address to return to, and the scopes."""
        digest = hashlib.sha256(json.dumps(terms).encode()).hexdigest()
        async with self._registering[digest]:
            if sealed := await self._store.read(lambda connection: find_client(connection, digest)):
                client = self._unseal(sealed)
                if (client.client_secret_expires_at or float("inf")) > time.time():
                    return client
                await self.forget(client)
            new = self._vault.seal((await register()).model_dump_json(exclude={"extra"}).encode())
            return self._unseal(await self._store.write(lambda connection: keep_client(connection, digest, new)))

    async def forget(self, client: RegisteredClient) -> None:
        for digest, sealed in (await self._store.read(all_clients)).items():
            kept = self._unseal(sealed)
            if (kept.issuer, kept.client_id) == (client.issuer, client.client_id):
                return await self._store.write(lambda connection: delete_client(connection, digest))  # noqa: B023
        return None

    def _unseal(self, sealed: bytes) -> RegisteredClient:
        return RegisteredClient.model_validate_json(self._vault.unseal(sealed))
