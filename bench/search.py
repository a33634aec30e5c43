"""Does searching by session slow down as the records grow? Fails if ten times the rows take over twice as long.

python -m bench.search [--rows 100000] [--db SMALL_DSN LARGE_DSN]
"""

import argparse
import asyncio
import contextlib
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from sqlalchemy import Connection, select

from app.services.record_views import CallFilter
from app.services.records import Records
from app.services.sessions import Sessions
from core.auth.identity import Caller
from core.base.ids import first_id_at
from core.base.settings import Settings
from core.catalog.live import LiveCatalog
from core.store.database import Store
from core.store.opening import open_store
from core.store.tables import calls

SESSION_CALLS = 10
# So many sessions go on at once, which spreads each one's rows over the table.
INTERLEAVED = 100
SEARCHES = 300
MAX_RATIO = 2
# One caller made every call, so nothing but the session narrows a search.
READERS = {
    "caller": Caller(id="agent"),
    "auditor": Caller(id="audit", roles=("auditor",)),
    "admin": Caller(id="root", roles=("admin",)),
}


def session_name(number: int) -> str:
    return f"{number * 2654435761 % 2**32:08x}"


def row(number: int, start: float) -> dict[str, object]:
    at = start + number / 10
    call_id = f"{first_id_at(at)[:14]}{number:018x}"
    session = session_name(number // (SESSION_CALLS * INTERLEAVED) * INTERLEAVED + number % INTERLEAVED)
    return {
        "id": call_id,
        "tool": f"tool_{number % 50}",
        "trace_id": f"{random.getrandbits(128):032x}",
        "session_id": session,
        "request_id": f"{session}-{number // INTERLEAVED % 3}",
        "accepted_at": at,
        "ended_at": at,
        "arguments": {"order_id": f"A{number}"},
        "result": {"invocation_id": call_id, "status": "succeeded", "data": {"state": "paid", "note": "x" * 100}},
    }


def fill(connection: Connection, rows: int) -> None:
    if connection.scalar(select(calls.c.id).limit(1)):
        sys.exit("The database is not empty.")
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA cache_size=-400000")
        connection.exec_driver_sql("BEGIN")
    same = {"kind": "call", "tenant": "default", "caller": "agent", "action": "invoke_tool", "status": "succeeded"}
    same |= {"catalog_version": "v1", "is_write": False, "sends": 0, "started": True, "wake_pending": False}
    insert, start = calls.insert().values(**same, duration_ms=12, timings={}, attempts=[]), time.time() - rows / 10
    for first in range(0, rows, 10_000):
        connection.execute(insert, [row(number, start) for number in range(first, min(rows, first + 10_000))])
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql("ANALYZE calls")


async def timed(store: Store, rows: int, way: str, reader: Caller) -> float:
    records, name = Records(LiveCatalog(), store), session_name(random.randrange(rows // SESSION_CALLS))
    began = time.perf_counter()
    if way == "search":
        found = len((await records.search(reader, CallFilter(session_id=name))).items)
    else:
        found = sum(len(request.calls) for request in (await Sessions(records).replay(reader, name)).requests)
    took = time.perf_counter() - began
    assert found == SESSION_CALLS, found
    return took * 1000


async def compare(small: int, dsns: list[str | None]) -> bool:
    async with contextlib.AsyncExitStack() as stack:
        stores = {}
        for rows, dsn in zip((small, small * 10), dsns, strict=True):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            stores[rows] = store = await stack.enter_async_context(open_store(Settings(data=folder, db_dsn=dsn)))
            with store.engine.begin() as connection:
                fill(connection, rows)
            # Searches start from new connections, without the large cache that filled the table.
            store.engine.dispose()
        print(f"{'median ms':16}{small:>12,}{small * 10:>12,}   ratio")
        ratios = []
        for way in ("search", "replay"):
            for name, reader in READERS.items():
                # In turns, so that other load on the machine meets both alike.
                turns = [[await timed(it, rows, way, reader) for rows, it in stores.items()] for _ in range(SEARCHES)]
                few, many = map(statistics.median, zip(*turns, strict=True))
                ratios.append(many / few)
                print(f"{f'{way}, {name}':16}{few:12.2f}{many:12.2f}{many / few:8.2f}")
        return max(ratios) <= MAX_RATIO


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="Of the smaller store; a multiple of 1000.")
    parser.add_argument("--db", nargs=2, default=[None, None], metavar="DSN", help="Two empty databases.")
    options = parser.parse_args()
    if options.rows <= 0 or options.rows % (SESSION_CALLS * INTERLEAVED):
        parser.error("--rows must be a multiple of 1000")
    random.seed(1)
    sys.exit(0 if asyncio.run(compare(options.rows, options.db)) else 1)


if __name__ == "__main__":
    main()
