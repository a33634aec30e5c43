import asyncio

import pytest
from redis.asyncio import Redis
from redis.exceptions import ConnectionError as RedisDown

from app.embedded.ports import free_port
from core.auth.identity import Caller, Subject
from core.catalog.targets import Leg, Route, Target
from core.catalog.tools import CacheRule, Tool
from core.messages.call import Call
from core.messages.policy import Mask
from core.policy.cache import ResultCache, cache_key

MINUTE, HOURS = CacheRule(ttl_s=60), CacheRule(ttl_s=7200)
both_tiers = pytest.mark.parametrize("rule", [MINUTE, HOURS])


def key(caller="a", tenant="shop", user=None, arguments=None, masks=(), version="1", python=False, **target):
    legs = (Leg(target=Target(**{"name": "t", **target})),)
    subject = Subject(caller=Caller(id=caller, tenant=tenant), user=user or {})
    call = Call(invocation_id=caller, trace_id="t", tool="x", arguments=arguments or {"a": 1, "b": 2}, subject=subject)
    return cache_key(Tool(name="x", version=version), Route(legs=legs, python=python), legs, call, masks)


def test_callers_share_an_entry_only_where_they_would_get_the_same():
    assert key() == key(caller="b", user={"id": "u"}, arguments={"b": 2, "a": 1})
    others = [
        key(tenant="mall"),
        key(masks=[Mask(field="phone")]),
        key(masks=[Mask(field="phone", rule="1*")]),
        key(arguments={"a": "1", "b": 2}),
        key(version="2"),
        key(name="beta"),
        *(
            key(**sees, **who)
            for sees in ({"python": True}, {"forward_identity": True})
            for who in ({"caller": "b"}, {"caller": "c"}, {"user": {"id": "u"}})
        ),
    ]
    assert len({key(), *others}) == len(others) + 1


async def fill(cache, rule, name="k", data="old", tool="x"):
    await cache.put(tool, name, rule, (await cache.get(tool, name, rule)).generation, data, True, ["note"])


@both_tiers
async def test_an_invalidation_reaches_every_replica_and_no_other_tool(redis, rule):
    here, there = ResultCache(redis), ResultCache(redis)
    await fill(here, rule, data={"城市": [1]})
    await fill(here, rule, name="other", tool="y")
    for cache in (here, there):
        hit = (await cache.get("x", "k", rule)).hit
        assert (hit.data, hit.truncated, hit.warnings) == ({"城市": [1]}, True, ("note",))
        hit.data.clear()
        assert (await cache.get("x", "k", rule)).hit.data
    await there.invalidate(["x"])
    assert [(await cache.get("x", "k", rule)).hit for cache in (here, there)] == [None, None]
    assert (await here.get("y", "other", rule)).hit


@both_tiers
async def test_a_read_that_began_before_a_write_is_not_served_after_it(redis, rule):
    cache = ResultCache(redis)
    began = await cache.get("x", "k", rule)
    await cache.invalidate(["x"])
    await fill(cache, rule, data="new")
    await cache.put("x", "k", rule, began.generation, "old")
    assert (await cache.get("x", "k", rule)).hit.data == "new"


async def test_an_expired_result_stands_in_only_within_stale_s(redis):
    cache, rule = ResultCache(redis), CacheRule(ttl_s=0.02, stale_s=60)
    await fill(cache, rule)
    await asyncio.sleep(0.05)
    assert (await cache.get("x", "k", rule)).hit is None
    assert (await cache.stale("x", "k", rule)).age_ms >= 40
    assert await cache.stale("x", "k", CacheRule(stale_s=0.03)) is None
    assert await cache.stale("x", "k", MINUTE) is None


async def test_both_tiers_are_bounded_and_long_lived_results_outlast_redis_room(redis):
    cache = ResultCache(redis, max_local_bytes=60_000, max_redis_bytes=25_000)
    for n in range(20):
        await fill(cache, HOURS, name=f"k{n:02}", data="x" * 10_000)
    assert len(await redis.keys("*:entry:*")) == 2
    assert [n for n in reversed(range(20)) if (await cache.get("x", f"k{n:02}", HOURS)).hit] == [19, 18, 17, 16, 15]


async def test_an_outage_is_a_miss():
    async with Redis.from_url(f"redis://127.0.0.1:{free_port()}") as down:
        cache = ResultCache(down)
        await cache.put("x", "k", HOURS, 1, "old")
        await cache.invalidate(["y"])
        assert (await cache.get("x", "k", HOURS)).hit is None
        assert await cache.stale("x", "k", CacheRule(stale_s=9)) is None
        await cache.aclose()


async def test_an_invalidation_that_met_an_outage_is_made_up_for(redis, monkeypatch):
    async def refuse(*keys):
        raise RedisDown

    here, there = ResultCache(redis), ResultCache(redis)
    await fill(here, MINUTE)
    with monkeypatch.context() as outage:
        outage.setattr(redis, "delete", refuse)
        await here.invalidate(["x"])
        assert (await here.get("x", "k", MINUTE)).hit is None
    async with asyncio.timeout(30):
        while (await there.get("x", "k", MINUTE)).hit:
            await asyncio.sleep(0.05)
    await here.aclose()
