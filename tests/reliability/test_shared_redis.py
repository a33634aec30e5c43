"""On one Redis, the replicas of a store share everything, and the gateways of another store nothing."""

import hashlib
import time
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest
from alembic import command
from redis import Redis
from sqlalchemy import create_engine, make_url, text

from core.base.vault import Vault
from core.store import schema
from tests.support.backend import Answer, Backend
from tests.support.cluster import Cluster
from tests.support.operating import metric, unique
from tests.support.reach import Reach
from tests.support.routes import fresh, routed, targets, verdict
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def bank():
    with Backend() as server:
        yield server


@pytest.fixture(scope="module")
def gateways(tmp_path_factory, bank):
    """Two replicas, and a stranger that differs from them only in its store."""
    policies = [
        {"name": "ration", "apply_to": "rationed", "quota": "2/month"},
        {"name": "single", "apply_to": "single", "concurrency": 1},
        {"name": "spent-by-tool", "apply_to": "inherited", "quota": "3/month"},
        {"name": "spent-by-caller", "apply_to": "personal", "quota": "3/month", "per": "caller"},
    ]
    config = [
        targets(bank=bank),
        targets({"breaker": {"consecutive_failures": 1, "open_s": 600}}, shaky=bank),
        routed("balance", "bank", cache={"ttl_s": 600}),
        routed("flaky", "shaky", idempotency="none"),
        *(routed(name, "bank", timeout_ms=25_000) for name in ("rationed", "single", "inherited", "personal")),
        {"policies": policies, "routing": {"mode": "lexical", "rate_per_minute": 2}},
    ]
    with Cluster(tmp_path_factory.mktemp("shared")) as cluster, ExitStack() as stack:
        make_store_as_the_first_release_did(cluster.dsn)
        one, two = (cluster.member(name, config) for name in ("one", "two"))
        shared = {
            name: one.env[f"AGENT_REACH_{name.upper()}"] for name in ("temporal_addr", "redis_addr", "secret_key")
        }
        members = [one, two, Reach(cluster.folder / "stranger", config, **shared)]
        with Redis.from_url(shared["redis_addr"]) as redis:
            spend_as_the_first_release_did(redis, "spent-by-tool", "tool", "inherited")
            spend_as_the_first_release_did(redis, "spent-by-caller", "caller", "default/agent")
        for member in members:
            stack.callback(member.start(wait=False).stop)
        eventually(lambda: all(member.is_ready() for member in members), seconds=240)
        yield members


def make_store_as_the_first_release_did(dsn):
    engine = create_engine(make_url(dsn).set(drivername="postgresql+psycopg"))
    with engine.begin() as connection:
        command.upgrade(schema._config(connection), "0004")
        served = {"digest": Vault("the secret of a test").digest()}
        connection.execute(text("INSERT INTO meta (name, value) VALUES ('secret_check', :digest)"), served)
    engine.dispose()


def spend_as_the_first_release_did(redis, policy, per, who):
    digest = hashlib.blake2b(policy.encode(), digest_size=12).hexdigest()
    key = f"reach:{{quota}}:month:{per}:{digest}:{datetime.now(UTC):%Y%m}01000000"
    redis.hset(key, who, 2)
    redis.expire(key, 3600)


def test_a_cached_result_is_served_only_by_its_own_deployment(gateways, bank):
    one, two, stranger = gateways
    bank.on("/balance", {"of": "ours"}, {"of": "theirs"})
    results = [gateway.call("balance") for gateway in (one, two, stranger, stranger, one)]
    assert [(result["data"]["of"], result["data_freshness"]) for result in results] == [
        ("ours", "live"),
        ("ours", "cached"),
        ("theirs", "live"),
        ("theirs", "cached"),
        ("ours", "cached"),
    ]


def test_a_quota_is_spent_only_by_its_own_deployment(gateways, bank):
    one, two, stranger = gateways
    turns = (one, two, one, stranger, stranger, stranger)
    assert [gateway.send("rationed").status_code for gateway in turns] == [200, 200, 429] * 2
    assert len(bank.hits("/rationed")) == 4


def test_a_slot_is_held_only_in_its_own_deployment(gateways, bank, release):
    bank.on("/single", Answer(until=release))
    assert [gateway.send("single", wait_ms=0).status_code for gateway in gateways] == [202, 429, 202]


def test_a_breaker_opens_only_for_its_own_deployment(gateways, bank):
    one, two, stranger = gateways
    bank.on("/flaky", Answer(status=500), Answer())
    assert one.call("flaky", fresh())["status"] == "outcome_unknown"
    assert [metric(gateway, "agent_reach_breaker_open", target="shaky") for gateway in gateways] == [1, 1, 0]
    assert verdict(two.call("flaky", fresh())) == ("failed", "service_unavailable")
    assert (stranger.call("flaky", fresh())["status"], len(bank.hits("/flaky"))) == ("succeeded", 2)


def test_discoveries_are_counted_only_in_their_own_deployment(gateways):
    one, two, stranger = gateways

    def within_one_minute():
        name, minute = unique("seeker"), time.time() // 60
        ours, theirs = one.key(name), stranger.key(name)
        turns = [(one, ours), (two, ours), (one, ours), *[(stranger, theirs)] * 3]
        answers = [gateway.post("/v1/discover", {"task": "balance"}, key=key).status_code for gateway, key in turns]
        return time.time() // 60 == minute and answers

    assert eventually(within_one_minute) == [200, 200, 429] * 2


@pytest.mark.parametrize("name", ["inherited", "personal"])
def test_quota_that_was_spent_before_an_upgrade_stays_spent_and_is_no_new_stores(gateways, bank, name):
    one, two, stranger = gateways
    assert [gateway.send(name).status_code for gateway in (one, two, one)] == [200, 429, 429]
    assert len(bank.hits(f"/{name}")) == 1
    assert [stranger.send(name).status_code for _ in range(4)] == [200, 200, 200, 429]
