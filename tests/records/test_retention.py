"""What ages out of the store, and what never does."""

import random
import re
import time
from collections import Counter

import pytest
from sqlalchemy import event, select

from app.jobs.retention import Retention
from core.base.settings import Settings
from core.messages.event import Event
from core.store import calls, retention, tables
from core.store.actions import record_action
from core.store.discovery import discoveries
from core.store.events import add_event
from core.store.opening import open_store
from tests.records.rows import DAY, call_at, column, get, id_at, put

pytestmark = pytest.mark.slow

NOW = time.time()


async def sweep(store, days, rate=0.0, **settings):
    await Retention(store, Settings(payload_sample_rate=rate, **settings)).sweep(NOW + days * DAY)


async def add(store, table, **values):
    await store.write(lambda connection: connection.execute(table.insert().values(**values)))


def keyed(status="succeeded", at=NOW, **columns):
    key = id_at(at)
    return call_at(at, status, data={"n": 1}, arguments={"q": 2}, key_digest=key, fingerprint=key, **columns)


async def test_a_result_its_pages_and_its_key_last_their_time_and_then_only_the_ending_is_left(store):
    await put(store, row := keyed(withheld=b"sealed"))
    await add(store, tables.overflows, invocation_id=row.id, text="more")
    await sweep(store, 6.9)
    assert await get(store, row) == row
    assert await column(store, tables.overflows.c.text) == {"more"}

    await sweep(store, 7.1)
    left = await get(store, row)
    assert (left.arguments, left.key_digest, left.fingerprint, left.withheld) == (None, None, None, None)
    assert (left.result.status, left.result.data, left.result.data_removed) == ("succeeded", None, True)
    assert (left.result.attempts, left.result.warnings) == (1, [retention.DATA_REMOVED])
    assert await column(store, tables.overflows.c.text) == set()


async def test_what_a_target_said_to_a_failed_attempt_goes_with_the_calls_data(store):
    said = {"http_status": 503, "message": "Ann is locked.", "detail": {"name": "Ann"}}
    await put(store, row := keyed(attempts=[{"number": 1, "target": "t", "reason": "", "started_at": NOW, **said}]))
    await sweep(store, 7.1)
    (left,) = (await get(store, row)).attempts
    assert (left.http_status, left.message, left.detail) == (503, None, None)


async def test_every_failure_and_the_same_share_of_successes_keep_their_payloads(store):
    failures = [keyed(status) for status in ("failed", "refused", "rejected", "expired", "cancelled")]
    successes = [keyed(id=f"{number:032x}") for number in range(600)]
    await put(store, *failures, *successes)
    await sweep(store, 8, rate=0.1)
    for row in failures:
        assert ((left := await get(store, row)).arguments, left.result, left.key_digest) == ({"q": 2}, row.result, None)
    full = select(tables.calls.c.id).where(tables.calls.c.arguments.is_not(None), tables.calls.c.status == "succeeded")
    kept = set(await store.read(lambda connection: connection.scalars(full).all()))
    assert 40 <= len(kept) <= 80
    assert kept == {row.id for row in successes if retention.keeps_payload(f"{row.id}.step", "succeeded", 0.1)}


async def test_the_time_runs_from_the_end_of_a_call_not_from_its_start(store):
    await put(store, row := keyed(ended_at=NOW + 5 * DAY))
    await sweep(store, 8)
    assert await get(store, row) == row


async def test_results_outlive_a_shorter_audit_retention(store):
    await put(store, row := keyed())
    await sweep(store, 20, result_retention_days=30, audit_retention_days=7)
    assert await get(store, row) == row


async def test_old_rows_go_with_all_that_belongs_to_them(store):
    old, young = keyed("failed"), keyed("failed", NOW + 2 * DAY)
    await put(store, old, young)
    for row in (old, young):
        at, who = row.accepted_at, {"tenant": "default"}
        await add(store, tables.approvals, invocation_id=row.id, role="finance")
        await add(store, tables.actions, id=id_at(at), at=at, actor="a", action="x", subject=row.id, detail={}, **who)
        await add(store, tables.events, id=row.id, at=at, event={}, pending=False)
        await add(store, discoveries, id=id_at(at), at=at, caller="agent", task=row.id, tools=[], **who)
    await add(store, tables.overflows, invocation_id=old.id, text="more")
    await sweep(store, 91)
    held = (tables.calls.c.id, tables.approvals.c.invocation_id, tables.actions.c.subject, tables.events.c.id)
    for which in (*held, discoveries.c.task):
        assert await column(store, which) == {young.id}, which
    assert await column(store, tables.overflows.c.text) == set()


@pytest.mark.parametrize("status", ["running", "pending_approval", "outcome_unknown"])
async def test_an_unsettled_chain_keeps_its_steps_until_it_is_settled_and_due(store, status):
    chain = keyed(status, kind="chain")
    step = keyed(id=f"{chain.id}.a", parent_id=chain.id)
    fallback = keyed(id=f"{step.id}.fallback", parent_id=step.id)
    await put(store, chain, step, fallback, keyed(at=NOW + DAY))
    await store.write(lambda it: record_action(it, actor="a", action="approval.approve", subject=step.id, tenant=None))
    await sweep(store, 10)
    await sweep(store, 200)
    assert [await get(store, row) for row in (chain, step, fallback)] == [chain, step, fallback]
    assert await column(store, tables.actions.c.subject) == {step.id}

    await store.write(lambda connection: calls.update(connection, chain.id, status="failed", ended_at=NOW + 200 * DAY))
    await sweep(store, 206)
    assert await get(store, step) == step
    await sweep(store, 208)
    assert [(await get(store, row)).arguments for row in (step, fallback)] == [None, None]
    await sweep(store, 291)
    assert await column(store, tables.calls.c.id) == await column(store, tables.actions.c.id) == set()


async def test_an_unknown_step_outlives_its_chain(store):
    chain = keyed("failed", kind="chain")
    await put(store, chain, step := keyed("outcome_unknown", id=f"{chain.id}.a", parent_id=chain.id))
    await sweep(store, 91)
    assert (await get(store, chain), await get(store, step)) == (None, step)


async def test_a_sweep_does_not_go_over_what_an_earlier_one_did(store):
    await put(store, *(keyed() for _ in range(350)))
    statements = []
    event.listen(store.engine, "before_cursor_execute", lambda _, __, sql, *rest: statements.append(sql))
    await sweep(store, 8)
    assert any(sql.startswith("UPDATE calls") for sql in statements)
    statements.clear()
    await sweep(store, 9)
    assert not [sql for sql in statements if not sql.startswith(("SELECT", "PRAGMA")) or "overflows" in sql]


def test_a_batch_is_small_in_rows_and_in_bytes():
    small = [retention.Due(str(number), "failed", None, 10) for number in range(250)]
    large = [retention.Due(name, "failed", None, 5_000_000) for name in "ab"]
    assert [len(batch) for batch in retention.batches([*small, *large, *small[:3]])] == [100, 100, 50, 1, 1, 3]


@pytest.mark.parametrize(("rebuilt_up_to", "scraps"), [(retention.MAX_REBUILT_BYTES, 0), (0, 0.001)])
async def test_removed_bytes_are_gone_from_the_file_and_its_log(tmp_path, monkeypatch, rebuilt_up_to, scraps):
    """A file too large to rebuild may keep scraps of rows that moved."""

    def on_disk():
        files = b"".join(path.read_bytes() for path in tmp_path.glob("store.db*"))
        return Counter(name.decode() for name in re.findall(rb"PRIVATE-(payload|page|event)", files))

    monkeypatch.setattr(retention, "MAX_REBUILT_BYTES", rebuilt_up_to)
    draw = random.Random(7)
    async with open_store(Settings(data=tmp_path)) as store:
        for _ in range(12):
            rows = [call_at(NOW, "running", arguments="PRIVATE-payload.") for _ in range(50)]
            await put(store, *rows, *(call_at(NOW, "outcome_unknown") for _ in range(10)))

            def end(connection, rows=rows):
                for row in rows:
                    result = call_at(NOW, id=row.id, data="PRIVATE-payload." * draw.choice([1, 9, 60, 600])).result
                    calls.update(connection, row.id, status="succeeded", ended_at=NOW + draw.random(), result=result)

            await store.write(end)
        await add(store, tables.overflows, invocation_id=rows[0].id, text="PRIVATE-page." * 50_000)
        await store.write(lambda connection: add_event(connection, Event(id="e", name="e", text="PRIVATE-event.")))
        before = on_disk()
        assert set(before) == {"payload", "page", "event"}
        await sweep(store, 8)
        assert on_disk()["payload"] <= before["payload"] * scraps
        assert (on_disk()["page"], on_disk()["event"]) == (0, 1)
        await sweep(store, 91)
        assert on_disk()["event"] == 0
        assert len(await column(store, tables.calls.c.id)) == 120


async def test_a_reader_in_the_way_only_delays_emptying_the_log(tmp_path):
    async with open_store(Settings(data=tmp_path)) as store:
        await put(store, keyed())
        sweeper = Retention(store, Settings())
        with store.engine.connect() as reader:
            reader.exec_driver_sql("BEGIN")
            reader.exec_driver_sql("SELECT count(*) FROM calls").all()
            await sweeper.sweep(NOW + 91 * DAY)
            assert (tmp_path / "store.db-wal").stat().st_size > 0
        await sweeper.sweep(NOW + 91 * DAY)
        assert (tmp_path / "store.db-wal").stat().st_size == 0


async def test_the_file_is_rebuilt_only_once_calls_have_stopped_coming(tmp_path):
    async with open_store(Settings(data=tmp_path)) as store:
        later, sweeper, statements = NOW + 8 * DAY, Retention(store, Settings()), []
        await put(store, keyed(), call_at(later - 1))
        event.listen(store.engine, "before_cursor_execute", lambda _, __, sql, *rest: statements.append(sql))
        for seconds, rebuilds in ((0, 0), (60, 1), (120, 1)):
            await sweeper.sweep(later + seconds)
            assert statements.count("VACUUM") == rebuilds


async def test_polling_after_retention_tells_how_the_call_ended_and_that_its_data_is_gone(gateway):
    row = keyed(at=NOW - 8 * DAY)
    async with open_store(gateway.settings) as store:
        await put(store, row)
        await sweep(store, 0)
    result = gateway.get(f"/v1/calls/{row.id}").json()
    assert (result["status"], result["data"], result["data_removed"]) == ("succeeded", None, True)
    record = gateway.get(f"/v1/calls/{row.id}/record").json()
    assert (record["payload_removed"], record["arguments"], record["tool"]) == (True, None, "order_get")
