"""A store that can be read and not written: the gateway says so, and what it cannot record it counts."""

from contextlib import contextmanager

import psutil
import psycopg
import pytest
from sqlalchemy import text
from structlog.testing import capture_logs

from core.base.settings import Settings
from core.store.database import MAX_DEFERRED
from core.store.opening import open_store
from tests.support.backend import Answer
from tests.support.operating import metric, write_locked
from tests.support.postgres import postgres_server
from tests.support.reach import Reach
from tests.support.routes import fresh, let_strays_arrive, refusal, routed, store_of, targets
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@contextmanager
def read_only(dsn):
    """As a primary is after a failover has made it a standby. It holds for open connections too."""

    def become(value):
        owner.execute(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
        owner.execute("SELECT pg_reload_conf()")
        with psycopg.connect(dsn, autocommit=True) as other:
            eventually(lambda: other.execute("SHOW transaction_read_only").fetchone() == (value,))

    with psycopg.connect(dsn, autocommit=True, options="-c default_transaction_read_only=off") as owner:
        become("on")
        try:
            yield
        finally:
            become("off")


@pytest.fixture(params=["sqlite", "postgresql"])
def gateway_and_fault(request, tmp_path):
    if request.param == "sqlite":
        with Reach(tmp_path, {"tools": []}) as reach:
            yield reach, write_locked(reach.data / "store.db")
    else:
        with postgres_server() as new_database, Reach(tmp_path, {"tools": []}, db_dsn=(dsn := new_database())) as reach:
            yield reach, read_only(dsn)


def test_a_gateway_that_cannot_write_is_not_ready_and_refuses_calls_and_keeps_a_reply(
    gateway_and_fault, backend, release
):
    reach, fault = gateway_and_fault
    reach.configure([targets(a=backend), routed("pay", "a", idempotency="none", timeout_ms=90_000, budget_ms=200_000)])
    backend.on("/pay", Answer({"id": 1}, until=release))
    sent = reach.call("pay", fresh(), wait_ms=0)
    eventually(backend.hits)
    with fault:
        eventually(lambda: not reach.is_ready(), seconds=30, what="/ready answers 503")
        release.set()
        assert refusal(reach.send("pay", fresh())) == (503, "service_unavailable")
        ready = reach.http.get("/ready")
        assert (ready.status_code, "database" in ready.text, "store" in ready.text) == (503, True, True)
        assert reach.http.get("/health").status_code == 200
    eventually(reach.is_ready)
    assert (reach.ended(sent)["data"], reach.call("pay", fresh())["status"]) == ({"id": 1}, "succeeded")
    let_strays_arrive()
    assert len(backend.hits()) == 2


async def test_records_past_the_limit_are_counted_and_logged_and_the_others_are_written(tmp_path):
    def record(n):
        return lambda connection: connection.exec_driver_sql("INSERT INTO audit VALUES (?)", (n,))

    async with open_store(Settings(data=tmp_path)) as store:
        await store.write(lambda connection: connection.execute(text("CREATE TABLE audit (n)")))
        with capture_logs() as logs:
            with write_locked(tmp_path / "store.db"):
                for n in range(MAX_DEFERRED + 300):
                    store.defer(record(n))
            await store.flush()
        written = await store.read(lambda connection: connection.scalar(text("SELECT count(*) FROM audit")))
        # Not a line for each: the log is not to be flooded as well.
        assert 0 < sum(entry["log_level"] == "error" for entry in logs) < 10
        assert (written, store.dropped) == (MAX_DEFERRED, 300)


def test_large_records_are_held_within_bounds_and_their_loss_is_announced(tmp_path, backend, other):
    strict = routed("pay", "a", idempotency="none", input_schema={"amount": {"type": "integer", "required": True}})
    hook = {"notifications": [{"name": "ops", "url": other.url, "events": "records.*"}]}
    with Reach(tmp_path, [targets(a=backend), strict, hook]) as reach:
        process, sent = psutil.Process(reach.process.pid), 0

        def refuse_megabytes(count):
            """A refusal is recorded with its arguments, and its caller does not wait for that."""
            nonlocal sent
            for _ in range(count):
                assert reach.send("pay", {"note": "x" * 1_000_000}, idempotency_key="k").status_code == 422
            sent += count

        def dropped():
            return metric(reach, "agent_reach_records_dropped_total")

        with write_locked(reach.data / "store.db"):
            while not dropped():
                assert sent < 300, f"{sent} MB of records wait in memory"
                refuse_megabytes(20)
            full = process.memory_info().rss
            refuse_megabytes(150)
            assert process.memory_info().rss - full < 75_000_000

        def recorded():
            with store_of(reach) as connection:
                return connection.scalar(text("SELECT count(*) FROM calls"))

        eventually(lambda: recorded() + dropped() == sent, what="each record is written or counted")
        eventually(lambda: sum(hit.json["data"]["count"] for hit in other.hits()) == dropped())
        assert {hit.json["type"] for hit in other.hits()} == {"records.dropped"}
        assert any('"error"' in line and "drop" in line for line in reach.log.read_text().splitlines())
