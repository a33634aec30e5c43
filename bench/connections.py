"""A call as a user, beside one with a shared credential: `python -m bench.connections`. It exits non-zero past 1.1."""

import argparse
import asyncio
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

import httpx

from app.embedded.ports import free_port
from bench.speed.load import Connection, Path
from core.catalog.targets import Target
from core.connections.binding import binding_of
from core.connections.grants import Grant
from core.store.connections import Owner, connections
from core.store.opening import open_store, open_vault
from tests.support.reach import Reach
from tests.support.waiting import eventually

MAX_RATIO = 1.1
_BATCH = 5000
_WARM_UP = 20
_OPERATIONS = {"read": {"method": "GET", "path": "/stock/{ref}"}, "write": {"method": "POST", "path": "/orders"}}


def targets(url: str) -> list[dict[str, Any]]:
    auth = {"type": "oauth2", "authorize_url": f"{url}/authorize", "token_url": f"{url}/token", "client_id": "reach"}
    return [
        {"name": "shared", "url": url, "headers": {"Authorization": "Bearer ${SHARED_TOKEN}"}},
        {"name": "own", "url": url, "user_auth": auth},
    ]


def config(url: str) -> dict[str, Any]:
    described = {"description": "For measuring.", "input_schema": {"ref": {"type": "string", "required": True}}}
    tools = [
        {"name": f"{kind}_{target}", "target": target, "operation": operation, **described}
        for kind, operation in _OPERATIONS.items()
        for target in ("shared", "own")
    ]
    return {"targets": targets(url), "tools": tools}


async def connect(reach: Reach, url: str, users: range) -> None:
    """Straight into the store, each with tokens of a usual size that outlast the run."""
    binding, ends = binding_of(Target(**targets(url)[1])), time.time() + 86_400
    async with open_store(reach.settings) as store:
        vault = await open_vault(store, reach.settings)
        for start in range(0, len(users), _BATCH):
            rows = [
                Grant(secret=f"{n:064}", due_at=ends, expires_at=ends, refreshable=True, oauth="x" * 800)
                .new_row(vault, Owner("default", f"u{n}", "own"), binding)
                ._asdict()
                for n in users[start : start + _BATCH]
            ]
            await store.write(lambda connection, rows=rows: connection.execute(connections.insert(), rows))  # type: ignore[misc]


async def compare(reach: Reach, kind: str, users: range, calls: int) -> dict[str, float]:
    """The two take turns, call by call, so that whatever else the machine does meets both."""
    taken: dict[str, list[float]] = {"shared": [], "own": []}
    connection = Connection(reach.port)
    try:
        for turn, user in zip(range(_WARM_UP + calls), itertools.cycle(users)):
            headers = {"Authorization": f"Bearer {reach.agent_key}", "X-User-Id": f"u{user}"}
            for target in sorted(taken, reverse=turn % 2 == 1):
                taken[target].append(await _path(reach, f"{kind}_{target}", headers).call(connection))
    finally:
        connection.close()
    shared, own = (statistics.median(seconds[_WARM_UP:]) * 1000 for seconds in taken.values())
    return {"shared_p50_ms": round(shared, 2), "as_user_p50_ms": round(own, 2), "ratio": round(own / shared, 3)}


def _path(reach: Reach, tool: str, headers: dict[str, str]) -> Path:
    def request(ref: str) -> tuple[str, Any]:
        return "/v1/calls", {"tool": tool, "arguments": {"ref": ref}}

    return Path("Agent-Reach", tool, reach.port, request, headers, holds=("succeeded",))


def _answers(url: str) -> bool:
    try:
        return httpx.get(url).is_success
    except httpx.TransportError:
        return False


def measure(reach: Reach, url: str, stored: int, calls: int) -> bool:
    held = True
    # A user's first call also opens a TCP connection of their own, and notes that the account was used.
    for new, callers in ((range(1), range(1)), (range(1, stored), range(1)), (range(0), range(stored))):
        asyncio.run(connect(reach, url, new))
        case = {"connections": new.stop or stored, "calling": "one user" if len(callers) == 1 else "each user once"}
        for offset, kind in enumerate(_OPERATIONS):
            spread = callers[offset :: max(2, len(callers) // (_WARM_UP + calls))] if len(callers) > 1 else callers
            figures = asyncio.run(compare(reach, kind, spread, calls))
            held &= figures["ratio"] <= MAX_RATIO
            print(json.dumps({**case, "kind": kind, **figures}), flush=True)
    return held


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stored", type=int, default=100_000, help="connections in the store")
    parser.add_argument("--calls", type=int, default=500, help="calls for each figure")
    options = parser.parse_args()
    url = f"http://127.0.0.1:{(port := free_port())}"
    with subprocess.Popen([sys.executable, "-m", "bench.speed.target", str(port)]) as target:
        try:
            eventually(lambda: _answers(url), what="the target answers")
            with (
                tempfile.TemporaryDirectory() as folder,
                Reach(folder, config(url), env={"SHARED_TOKEN": "s" * 64}) as reach,
            ):
                return 0 if measure(reach, url, options.stored, options.calls) else 1
        finally:
            target.terminate()


if __name__ == "__main__":
    sys.exit(main())
