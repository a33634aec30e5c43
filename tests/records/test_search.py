"""Searching and counting, against the store alone."""

import itertools
import time
from datetime import UTC, datetime

import pytest
from sqlalchemy import text

from app.services.read_access import may_read
from app.services.record_views import CallFilter
from app.services.records import Records
from app.services.stats import Stats
from core.auth.identity import Caller
from core.base.errors import InvalidRequest
from core.catalog.live import LiveCatalog
from core.store import search
from core.store.tables import calls
from tests.records.rows import call_at, put

ADMIN = Caller(id="root", roles=("admin",))
AUDITOR = Caller(id="audit", roles=("auditor",))
AGENT = Caller(id="agent")
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC).timestamp()


async def found(store, reader=ADMIN, **filters):
    page = await Records(LiveCatalog(), store).search(reader, CallFilter(**filters), limit=1000)
    return [call.invocation_id for call in page.items]


async def test_a_search_finds_just_the_calls_that_its_reader_may_read(store):
    who = itertools.product(("default", "other"), ("agent", "audit", "third"))
    rows = [call_at(NOON + n, tenant=tenant, caller=caller, session_id="s") for n, (tenant, caller) in enumerate(who)]
    await put(store, *rows)
    for reader, count in ((ADMIN, 6), (AUDITOR, 3), (AGENT, 1)):
        allowed = [row.id for row in reversed(rows) if may_read(reader, row)]
        assert len(allowed) == count
        for filters in ({}, {"session_id": "s"}, {"id": "s"}, {"status": "succeeded"}):
            assert await found(store, reader, **filters) == allowed
    assert await found(store, AGENT, caller="third") == await found(store, AUDITOR, tenant="other") == []


async def test_each_filter_narrows_and_any_id_finds_every_kind_of_id(store):
    values = {"session_id": "会话", "request_id": "r%", "parent_id": "p", "user_id": "u", "tool": "t", "target": "x"}
    row = call_at(NOON, "failed", error_code="busy", kind="chain", caller="c", tenant="n", **values)
    await put(store, row, call_at(NOON, request_id="r1"))
    for name in (*values, "trace_id", "status", "error_code", "kind", "caller", "tenant"):
        assert await found(store, **{name: getattr(row, name)}) == [row.id], name
    for value in (row.id, row.trace_id, "会话", "r%", "p"):
        assert await found(store, id=value) == [row.id]
    assert await found(store, invocation_id=row.id, status="FAILED") == [row.id]
    assert await found(store, tool="t", status="succeeded") == []


async def test_times_are_taken_with_zones_as_ages_and_as_copied_from_a_record(store):
    rows = [call_at(moment) for moment in (NOON - 1, NOON + 0.1234567, NOON + 1, time.time() - 120)]
    await put(store, *rows)
    assert await found(store, since="2026-03-01T20:00:00+08:00", until="2026-03-01 12:00:01") == [rows[1].id]
    assert await found(store, since="2026-03-01T12:00:00.123457Z", until="2026-03-01T12:00:01Z") == [rows[1].id]
    assert await found(store, until="2026-03-01T12:00:00.123457Z") == [rows[0].id]
    assert (await found(store, since="5m"), await found(store, since="1M")) == ([rows[3].id], [])


async def test_pages_neither_skip_nor_repeat_while_calls_arrive(store):
    rows = [call_at(NOON + number // 3) for number in range(25)]
    await put(store, *rows)
    records, seen, cursor = Records(LiveCatalog(), store), [], None
    for _ in range(5):
        page = await records.search(ADMIN, CallFilter(), cursor=cursor, limit=5)
        seen, cursor = seen + [call.invocation_id for call in page.items], page.next_cursor
        await put(store, call_at(time.time()))
    assert (seen, cursor) == (sorted((row.id for row in rows), reverse=True), None)


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
async def test_sqlite_takes_the_narrowest_index_and_never_sorts(store):
    def plan(connection, reader, filters):
        query = search.query(connection, calls, CallFilter(since="1d", **filters).search(reader), past="f")
        sql = query.compile(connection, compile_kwargs={"literal_binds": True})
        return " ".join(row[-1] for row in connection.execute(text(f"EXPLAIN QUERY PLAN {sql}")))

    for reader, filters, index in (
        (AGENT, {"session_id": "s", "tool": "t", "status": "failed"}, "calls_by_session"),
        (AUDITOR, {"request_id": "r"}, "calls_by_request"),
        (AGENT, {"error_code": "busy"}, "calls_by_error"),
        (AGENT, {"status": "succeeded"}, "calls_by_caller"),
        (AUDITOR, {}, "calls_by_tenant"),
        (ADMIN, {"tool": "t"}, "calls_by_tool"),
    ):
        steps = await store.read(lambda connection, asked=(reader, filters): plan(connection, *asked))
        assert index in steps and "TEMP B-TREE" not in steps, steps
    assert "SCAN" not in await store.read(lambda connection: plan(connection, AGENT, {"id": "x"}))


async def test_stats_count_errors_and_percentiles_over_time_and_by_tool(store):
    rows = [call_at(NOON + 30, duration_ms=ms, tool="a") for ms in range(1, 101)]
    rows += [call_at(NOON + 150, status, duration_ms=12_345, tool="b") for status in ("failed", "outcome_unknown")]
    rows += [call_at(NOON + 150, "refused", tool=f"made_up_{n}", error_code="unknown_tool") for n in range(3)]
    rows += [call_at(NOON + 150, "running", tool="b"), call_at(NOON + 150, tenant="other"), call_at(NOON - 1)]
    await put(store, *rows)
    stats = await Stats(store).overview(AUDITOR, CallFilter(since=NOON, until=NOON + 3600))
    assert (stats.slot_s, len(stats.series)) == (60, 60)
    assert [slot.calls for slot in stats.series[:4]] == [100, 0, 6, 0]
    assert (stats.total.calls, stats.total.errors, stats.total.refused) == (106, 2, 3)
    assert [(it.tool, it.calls, it.error_rate, it.p50_ms, it.p95_ms, it.p99_ms) for it in stats.tools] == [
        ("a", 100, 0, 50, 95, 99),
        ("(unknown)", 3, None, None, None, None),
        ("b", 3, 1, 12_000, 12_000, 12_000),
    ]
    for window in ({"since": NOON, "until": NOON}, {"since": "0001-01-01"}, {"until": "0001-01-01"}):
        with pytest.raises(InvalidRequest, match="since"):
            await Stats(store).overview(ADMIN, CallFilter(**window))


async def test_a_time_that_names_no_zone_is_read_in_the_one_that_is_given(store):
    await put(store, row := call_at(NOON), call_at(NOON + 3600))
    assert await found(store, since="2026-03-01 20:00", until="2026-03-01 20:01", timezone="Asia/Shanghai") == [row.id]
    assert await found(store, until="2026-03-01T12:01Z", timezone="Asia/Shanghai") == [row.id]


@pytest.mark.parametrize("store", ["sqlite"], indirect=True)
async def test_sqlite_finds_the_steps_of_older_chains_without_reading_older_calls(store):
    def plan(connection, reader, filters):
        _, late = search.parts_of(calls, CallFilter(since="1d", **filters).search(reader))
        sql = search.query(connection, calls, late, past="f").compile(
            connection, compile_kwargs={"literal_binds": True}
        )
        return [row[-1] for row in connection.execute(text(f"EXPLAIN QUERY PLAN {sql}")) if "calls" in row[-1]]

    for asked in ((ADMIN, {}), (AUDITOR, {"tool": "t"}), (AGENT, {"status": "failed", "until": "1m"})):
        (steps,) = await store.read(lambda connection, asked=asked: plan(connection, *asked))
        assert "steps_by_time (accepted_at>?" in steps, steps
