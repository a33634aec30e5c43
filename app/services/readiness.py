"""Whether this process can serve, and if not, for want of what."""

from dataclasses import dataclass

from redis import RedisError
from redis.asyncio import Redis

from core.calls.progress import Progress
from core.discovery.service import Discovery
from core.store.database import Store


@dataclass(frozen=True)
class Readiness:
    store: Store
    redis: Redis
    progress: Progress
    discovery: Discovery

    async def parts_down(self) -> list[str]:
        down = {
            "gateway": self.progress.draining,
            "temporal": not self.progress.temporal_up,
            "discovery": not self.discovery.ready,
            # No call is accepted without a write, so a store that only reads is down.
            "database": not await self.store.is_writable(),
        }
        try:
            await self.redis.ping()
        except (RedisError, OSError):
            down["redis"] = True
        return [part for part, is_down in down.items() if is_down]
