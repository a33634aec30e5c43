"""A 2025 client subscribes in one request and listens in another, perhaps at another replica. Redis joins the two."""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import cast

from redis import RedisError
from redis.asyncio import Redis
from starlette.requests import Request

from app.mcp.clients import session_key
from app.services.listeners import MAX_SUBSCRIPTIONS_OF_STREAM
from app.services.offerings import ReadRequest
from core.base.errors import QuotaExceeded, Unavailable
from core.base.redis_keys import key_in
from core.base.vault import Vault

# Counted from when the session last had a stream, or subscribed.
_KEPT_S = 3600
_ADD = """
if redis.call('hlen', KEYS[1]) - redis.call('hexists', KEYS[1], ARGV[1]) >= tonumber(ARGV[3]) then return 0 end
redis.call('hset', KEYS[1], ARGV[1], ARGV[2])
return redis.call('expire', KEYS[1], ARGV[4])
"""


class SessionSubscriptions:
    def __init__(self, redis: Redis, vault: Vault) -> None:
        self._redis, self._vault = redis, vault
        self._channel = key_in(redis, "mcp:subscribed")
        self._add = redis.register_script(_ADD)

    def key(self, request: Request) -> str | None:
        return session_key(self._redis, self._vault, request, "subscriptions")

    async def add(self, key: str, request: ReadRequest) -> None:
        # Sealed, because a URI may hold what masks keep out of records.
        sealed = self._vault.seal(request.model_dump_json(exclude_defaults=True).encode())
        with _or_unavailable():
            if not await self._add(
                [key], [self._vault.digest(request.uri), sealed, MAX_SUBSCRIPTIONS_OF_STREAM, _KEPT_S]
            ):
                raise QuotaExceeded(f"A session may hold {MAX_SUBSCRIPTIONS_OF_STREAM} subscriptions. End some first.")

    async def remove(self, key: str, uri: str) -> None:
        with _or_unavailable():
            await self._redis.hdel(key, self._vault.digest(uri))

    async def all(self, key: str) -> list[ReadRequest]:
        with _or_unavailable():
            if found := await cast(Awaitable[list[bytes]], self._redis.hvals(key)):
                await self._redis.expire(key, _KEPT_S)
        return [ReadRequest.model_validate_json(self._vault.unseal(it)) for it in found]

    async def announce(self, key: str) -> None:
        """A stream that misses this finds the change at its next review."""
        with contextlib.suppress(RedisError, OSError):
            await self._redis.publish(self._channel, key)

    async def listen(self, changed: Callable[[str | None], None]) -> None:
        """None stands for any key: what was announced before listening began is not known."""
        async with self._redis.pubsub() as subscription:
            await subscription.subscribe(self._channel)
            while True:
                if message := await subscription.get_message(timeout=1):
                    changed(message["data"].decode() if message["type"] == "message" else None)


@contextlib.contextmanager
def _or_unavailable() -> Iterator[None]:
    try:
        yield
    except (RedisError, OSError) as error:
        raise Unavailable("Redis is not available. Try again shortly.", retry_after_ms=1000) from error
