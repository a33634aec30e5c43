"""Calls while a large catalog is first indexed, and while it is reloaded: `python -m bench.catalogs`.

It exits 1 on a miss.
"""

import argparse
import asyncio
import contextlib
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path as FilePath
from typing import Any

import psutil
import uvloop
import yaml

from bench.speed import products
from bench.speed.load import Path
from tests.support.reach import Reach, tool
from tests.support.waiting import eventually

MAX_START_RATIO, MAX_STALL_MS, MAX_GROWTH = 2, 250, 1.05
TOOLS_A_FILE = 2000


def write_tools(reach: Reach, url: str, file: int, edit: int = 0) -> None:
    """Each file has the same tools under another server's name, so that their texts are embedded once."""
    sku = {"sku": {"type": "string", "required": True, "description": "Which one."}}
    entries = [
        tool(
            f"server{file}__record_{n}",
            f"{url}/records/{n}/{{sku}}",
            input_schema=json.loads(json.dumps(sku)),
            description=f"Look up record {n or edit} of a SKU in the warehouse ledger. Returns its quantity.",
        )
        for n in range(TOOLS_A_FILE)
    ]
    reach.write_config(yaml.dump({"tools": entries}, Dumper=yaml.CSafeDumper), f"tools-{file}.yaml")


@contextlib.contextmanager
def gateway(folder: FilePath, url: str, tools: int) -> Iterator[tuple[Reach, float]]:
    """With the seconds until it was ready and had answered a call."""
    stock = tool("stock", url + "/stock/{sku}", input_schema={"sku": {"type": "string", "required": True}})
    reach = Reach(folder, {"tools": [stock], "routing": {"rate_per_minute": 1_000_000}})
    for file in range(tools // TOOLS_A_FILE):
        write_tools(reach, url, file)
    began = time.monotonic()
    try:
        reach.start()
        assert reach.call("stock", {"sku": "A"})["status"] == "succeeded"
        yield reach, time.monotonic() - began
    finally:
        reach.stop()


def first_start(folder: FilePath, url: str, tools: int) -> bool:
    seconds: dict[int, list[float]] = {0: [], tools: []}
    for number, size in enumerate([0, tools] * 3):
        with gateway(folder / str(number), url, size) as (reach, took):
            seconds[size].append(took)
            answer = reach.discover("look up record 7 in the ledger")
    empty, large = (statistics.median(each) for each in seconds.values())
    figures = {"empty_s": round(empty, 1), f"{tools}_tools_s": round(large, 1), "ratio": round(large / empty, 2)}
    print(json.dumps({"load": "start", **figures, "found": len(answer["tools"]), "warnings": answer["warnings"]}))
    return large <= MAX_START_RATIO * empty and bool(answer["tools"])


async def longest_ms(path: Path, pause_s: float, during: asyncio.Future[Any]) -> int:
    taken = []
    while not during.done():
        taken += await path.run(calls=1)
        await asyncio.sleep(pause_s)
    return round(1000 * max(taken))


async def reloads(reach: Reach, url: str, rounds: int) -> bool:
    headers = {"Authorization": f"Bearer {reach.agent_key}"}
    read = Path("", "", reach.port, lambda sku: ("/v1/calls", {"tool": "stock", "arguments": {"sku": sku}}), headers)
    ping = Path("", "", reach.port, lambda value: ("/health", None), echoes=False)

    def served(before: Any) -> None:
        eventually(lambda: reach.catalog() != before, seconds=600)
        reach.wait_for_index()

    stalls, calls, memory, seconds = [], [], [], []
    for edit in range(1, rounds + 1):
        before, began = reach.catalog(), time.monotonic()
        write_tools(reach, url, 0, edit)
        reloading = asyncio.ensure_future(asyncio.to_thread(served, before))
        stall, call = await asyncio.gather(longest_ms(ping, 0.01, reloading), longest_ms(read, 0.1, reloading))
        await reloading
        stalls.append(stall)
        calls.append(call)
        seconds.append(round(time.monotonic() - began))
        memory.append(psutil.Process(reach.process.pid).memory_info().rss >> 20)
    print(json.dumps({"load": "reload", "s": seconds, "stall_ms": stalls, "longest_call_ms": calls, "mb": memory}))
    # The last two versions are kept, so memory is whole after the second.
    return max(stalls) <= MAX_STALL_MS and memory[-1] <= MAX_GROWTH * max(memory[:3])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--start-tools", type=int, default=4000, help="0 leaves it out")
    parser.add_argument("--reload-tools", type=int, default=40_000, help="0 leaves it out")
    parser.add_argument("--reloads", type=int, default=10)
    options, held = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as temporary, products.target(FilePath(temporary, "target")) as target:
        url = f"http://127.0.0.1:{target.paths[0].port}"
        if options.start_tools:
            held &= first_start(FilePath(temporary), url, options.start_tools)
        if options.reload_tools:
            with gateway(FilePath(temporary, "reloaded"), url, options.reload_tools) as (reach, _):
                reach.wait_for_index()
                held &= uvloop.run(reloads(reach, url, options.reloads))
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())
