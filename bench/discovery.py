"""What does an uncached discovery cost beside its embedding, and how does that grow with the catalog?

python -m bench.discovery DIR [--tools 40000] [--tasks 300] [--against CHECKOUT]

DIR holds tools.jsonl and dev.jsonl. Two real gateways serve it: one as it is, one repeated under other servers' names.
Each sentence is embedded here and then sent to both, so that a busy machine slows all three alike.
With --against, a third gateway serves DIR as it is with the code of that checkout, such as the last release.
"""

import argparse
import contextlib
import functools
import itertools
import json
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

import jsonschema_rs
import psutil

from core.catalog.selection import Semantic
from core.discovery.model_loading import load_embedder
from eval.catalogs import read_catalog
from eval.tasks import read_tasks
from tests.released.release import Release
from tests.support.reach import Reach, tool
from tests.support.waiting import eventually

MAX_OVER_EMBEDDING, MAX_GROWTH = 5, 3
MAX_OVER_OTHER, MAX_MORE_MB = 1.5, 80
WARM_UP = 20
TOOLS_A_FILE = 2000


def schema_of(listed):
    """A gateway refuses a broken schema, and public sets have a few."""
    return listed.input_schema if jsonschema_rs.meta.is_valid(listed.input_schema) else {"type": "object"}


def start(stack, folder, tools, count, gateway=Reach):
    copies = ((f"server{n}__{each.name}" if n else each.name, each) for n in itertools.count() for each in tools)
    entries = [
        tool(name, "http://127.0.0.1:9/", description=each.description, input_schema=schema_of(each))
        for name, each in itertools.islice(copies, count)
    ]
    reach = gateway(folder, {"routing": {"rate_per_minute": 1_000_000}})
    for first in range(0, count, TOOLS_A_FILE):
        (reach.config / f"tools-{first}.json").write_text(json.dumps({"tools": entries[first : first + TOOLS_A_FILE]}))
    started = time.monotonic()
    stack.callback(reach.stop)
    eventually(reach.start(wait=False).is_ready, seconds=3600)
    reach.wait_for_index()
    print(f"{folder.name}: first start in {time.monotonic() - started:.0f} s", flush=True)
    return reach


def discover(reach, task):
    answer = reach.discover(task)
    assert not answer["cached"] and not answer["warnings"], answer


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tools", type=int, default=40_000, help="The size of the larger catalog.")
    parser.add_argument("--tasks", type=int, default=300, help="The most sentences to time.")
    parser.add_argument("--against", type=Path, help="A checkout of other code to compare with.")
    options = parser.parse_args()
    tools = list(read_catalog(options.folder).tools.values())
    tasks = dict.fromkeys(each.task for each in read_tasks(options.folder / "dev.jsonl"))
    sentences = [task for task in tasks if not re.search(r"[.?!]\W*\s+\w", task)][: options.tasks + WARM_UP]
    embedder = load_embedder(Semantic())

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        small = start(stack, Path(folder, "small"), tools, len(tools))
        large = start(stack, Path(folder, "large"), tools, options.tools)
        steps = {
            "embedding alone": lambda task: embedder.encode([task]),
            f"discovery among {len(tools)}": lambda task: discover(small, task),
            f"discovery among {options.tools} (repeated)": lambda task: discover(large, task),
        }
        gateways = {"small": small, "large": large}
        if options.against:
            release = functools.partial(Release, options.against.resolve())
            gateways["other"] = other = start(stack, Path(folder, "other"), tools, len(tools), release)
            steps["the other code's discovery"] = lambda task: discover(other, task)
        times = {name: [] for name in steps}
        for task, order in zip(sentences, itertools.cycle(itertools.permutations(steps))):
            for name in order:
                started = time.perf_counter()
                steps[name](task)
                times[name].append((time.perf_counter() - started) * 1000)
        # The first Chinese task loads a dictionary.
        for reach in gateways.values():
            discover(reach, "查询明天的天气")
        memory = {name: psutil.Process(it.process.pid).memory_info().rss >> 20 for name, it in gateways.items()}

    print("gateway processes:", ", ".join(f"{name} {size} MB" for name, size in memory.items()))
    print(f"{len(sentences) - WARM_UP} sentences, load average {psutil.getloadavg()[0]:.1f}")
    medians = [statistics.median(each[WARM_UP:]) for each in times.values()]
    for (name, each), median in zip(times.items(), medians, strict=True):
        print(f"{name:34} p50 {median:5.1f} ms   p95 {statistics.quantiles(each[WARM_UP:], n=20)[-1]:5.1f} ms")
    over_embedding, growth = medians[1] / medians[0], medians[2] / medians[1]
    print(f"discovery / embedding: {over_embedding:.2f} (at most {MAX_OVER_EMBEDDING})")
    print(f"larger / smaller:      {growth:.2f} (at most {MAX_GROWTH})")
    failed = over_embedding > MAX_OVER_EMBEDDING or growth > MAX_GROWTH
    if options.against:
        over_other, more = medians[1] / medians[3], memory["small"] - memory["other"]
        print(f"this / the other: {over_other:.2f} (at most {MAX_OVER_OTHER}), {more:+} MB (at most {MAX_MORE_MB})")
        failed |= over_other > MAX_OVER_OTHER or more > MAX_MORE_MB
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
