import asyncio

import pytest
from redis.asyncio import Redis
from redis.exceptions import RedisError

from app.embedded.ports import free_port
from core.base.errors import QuotaExceeded
from core.catalog.catalog import Catalog
from core.catalog.policies import Policy
from core.policy.access import limits_of
from core.policy.quotas import Quotas

pytestmark = pytest.mark.usefixtures("set_time")


def limits(name="p", tool="search", who=(), **keys):
    return limits_of(Policy(name=name, **keys), tool, who)


@pytest.fixture
def events():
    return []


@pytest.fixture
def quotas(redis, events):
    return Quotas(redis, events.append)


async def passes(quotas, ticket, charged, lease_ms=60_000):
    try:
        await quotas.charge(ticket, charged, lease_ms=lease_ms)
    except QuotaExceeded:
        return False
    return True


async def test_of_200_at_once_on_two_replicas_50_pass_and_one_notice_goes_out(redis, events):
    replicas = [Quotas(redis, events.append) for _ in range(2)]
    passed = await asyncio.gather(*(passes(replicas[n % 2], f"t{n}", limits(quota="50/day")) for n in range(200)))
    assert sum(passed) == 50
    assert [(event.name, event.data["tool"]) for event in events] == [("quota.exhausted", "search")]


async def test_a_refusal_by_one_limit_charges_no_other(quotas):
    shared = limits("all", quota="3/day", burst=100, concurrency=3)
    own = {name: limits("each", who=("shop", name), per="caller", quota="1/day") for name in "abcd"}
    outcomes = [await passes(quotas, f"t{n}", shared + own[name]) for n, name in enumerate("aaaabcd")]
    assert outcomes == [True, False, False, False, True, True, False]


async def test_a_callers_limit_spans_tools_and_a_tools_does_not(quotas):
    for per, who, expected in (("tool", (), [True, True]), ("caller", ("shop", "a"), [True, False])):
        assert [
            await passes(quotas, per + t, limits(tool=t, who=who, per=per, quota="1/day")) for t in "xy"
        ] == expected


@pytest.mark.parametrize(
    ("period", "wait_s"), [("second", 1), ("minute", 30), ("hour", 90), ("day", 3690), ("month", 90_090)]
)
async def test_a_refusal_says_when_the_utc_period_ends(quotas, set_time, period, wait_s):
    set_time("2031-12-30T22:58:30")
    await quotas.charge("a", limits(quota=f"1/{period}"), lease_ms=1)
    with pytest.raises(QuotaExceeded, match=f"1 call each {period}") as refused:
        await quotas.charge("b", limits(quota=f"1/{period}"), lease_ms=1)
    assert refused.value.retry_after_ms == wait_s * 1000
    set_time("2032-01-01T00:00:00")
    assert await passes(quotas, "b", limits(quota=f"1/{period}"))


async def test_looping_past_a_burst_does_not_put_off_service(quotas):
    refusals = []
    for n in range(50):
        try:
            await quotas.charge(f"t{n}", limits(burst=2), lease_ms=1)
        except QuotaExceeded as refusal:
            refusals.append(refusal)
    assert 0 < refusals[-1].retry_after_ms <= 1000
    await asyncio.sleep(refusals[-1].retry_after_ms / 1000 + 0.005)
    assert await passes(quotas, "later", limits(burst=2))


async def test_duplicates_are_charged_once_and_refunded_once(quotas, set_time):
    two = limits(quota="2/day", concurrency=2)
    assert all(await asyncio.gather(*(passes(quotas, "same", two) for _ in range(10))))
    assert [await passes(quotas, ticket, two) for ticket in ("b", "c")] == [True, False]
    for ticket in ("same", "same", "never charged"):
        await quotas.refund(ticket, two)
    assert [await passes(quotas, ticket, two) for ticket in ("c", "same")] == [True, False]


async def test_a_refund_after_midnight_gives_the_new_day_nothing(quotas, set_time):
    one = limits(quota="1/day")
    await quotas.charge("late", one, lease_ms=1)
    set_time("2031-03-13T00:00:01")
    await quotas.charge("early", one, lease_ms=1)
    await quotas.refund("late", one)
    assert not await passes(quotas, "next", one)


async def test_a_slot_is_freed_by_release_or_when_its_lease_lapses(quotas):
    slot = limits(concurrency=1)
    assert [await passes(quotas, ticket, slot) for ticket in "ab"] == [True, False]
    await quotas.release("a", slot)
    assert await passes(quotas, "crashed", slot, lease_ms=50)
    await asyncio.sleep(0.06)
    assert await passes(quotas, "c", slot)


async def test_a_call_that_waits_for_approval_takes_its_slot_later(quotas):
    both = limits(concurrency=1, quota="2/day")
    assert await passes(quotas, "running", both)
    assert await passes(quotas, "waiting", both, lease_ms=0)
    assert not await quotas.hold("waiting", both, lease_ms=60_000)
    await quotas.release("running", both)
    assert [await quotas.hold(ticket, both, lease_ms=60_000) for ticket in ("waiting", "waiting", "x")] == [
        True,
        True,
        False,
    ]


async def test_looking_at_a_limit_charges_nothing(quotas):
    each = limits(quota="1/day", burst=1, concurrency=1)
    assert [await quotas.refusal(each) for _ in range(3)] == [None] * 3
    assert await passes(quotas, "a", each)
    assert "1 call each day" in (await quotas.refusal(each)).message


async def test_raising_a_quota_keeps_the_count(quotas):
    amounts = (1, 1, 2, 2)
    assert [await passes(quotas, f"t{i}", limits(quota=f"{n}/day")) for i, n in enumerate(amounts)] == [True, False] * 2


async def test_usage_is_reported_without_users_ids_and_every_key_expires(quotas, redis):
    policy = Policy(name="p", per="user", quota="9/hour", concurrency=4, burst=50)
    for ticket in "ab":
        await quotas.charge(ticket, limits_of(policy, "search", ("shop", "user", "13987654321")), lease_ms=60_000)
    rows = await quotas.usage(Catalog(policies=(policy,)))
    assert [(row.kind, row.used, row.limit) for row in rows] == [("quota", 2, 9), ("concurrency", 2, 4)]
    keys = await redis.keys()
    assert "13987654321" not in f"{rows}{keys}"
    assert -1 not in [await redis.pttl(key) for key in keys]


async def test_redis_is_needed_only_when_there_are_limits():
    async with Redis.from_url(f"redis://127.0.0.1:{free_port()}") as down:
        quotas = Quotas(down, print)
        await quotas.charge("t", (), lease_ms=1)
        await quotas.release("t", limits(quota="1/day"))
        with pytest.raises(RedisError):
            await quotas.charge("t", limits(quota="1/day"), lease_ms=1)
