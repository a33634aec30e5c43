from datetime import UTC, datetime

import pytest
from redis.asyncio import Redis

from app.embedded.lock import hold_data_folder
from app.embedded.servers import embedded_servers
from core.policy import facts


@pytest.fixture(scope="session")
async def own_redis_url(tmp_path_factory):
    data = tmp_path_factory.mktemp("policy-redis")
    with hold_data_folder(data):
        async with embedded_servers(data, temporal=False, redis=True) as servers:
            yield servers.redis_url


@pytest.fixture
async def redis(own_redis_url):
    async with Redis.from_url(own_redis_url, max_connections=500) as client:
        await client.flushall()
        yield client


@pytest.fixture
def set_time(monkeypatch):
    """Stops the clock that rules and quota periods read."""

    def set_to(text):
        monkeypatch.setattr(facts, "now", lambda: datetime.fromisoformat(text).replace(tzinfo=UTC))

    set_to("2031-03-12T10:00:00")
    return set_to
