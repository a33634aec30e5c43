"""The inbox and its search with 2,000 calls waiting against 20: `python -m bench.inbox`.

It exits non-zero if one of them takes more than twice as long.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

import httpx
import psutil

from tests.console.site import Person
from tests.support.backend import Backend
from tests.support.reach import Reach, tool
from tests.support.waiting import eventually

FEW, MOST_RATIO = 20, 2


def config(url: str) -> dict[str, Any]:
    return {
        "tools": [tool("refund", url, "POST", approval_summary="Refund {amount} on order {order_id}")],
        "policies": [
            {"name": "gate", "requires_approval": True},
            {"name": "phones", "if": "'approver' in caller.roles", "mask_fields": ["phone"]},
        ],
        "routing": {"mode": "lexical"},
    }


def fill(reach: Reach, count: int) -> None:
    def ask(number: int) -> None:
        arguments = {"order_id": f"A{number:05}", "amount": 900, "phone": f"139{number:08}", "why": "Broken. " * 10}
        assert reach.call("refund", arguments, user={"id": f"u-{number}"})["status"] == "pending_approval"

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(ask, range(count)))
    # Their workflows go on starting for a while.
    gateway = psutil.Process(reach.process.pid)
    eventually(lambda: gateway.cpu_percent(2) < 10, seconds=120, what="the gateway is idle")


def requests_to(reach: Reach, stack: ExitStack, count: int) -> dict[str, Callable[[], httpx.Response]]:
    key = reach.key("ann", roles=["approver"])
    person = stack.enter_context(closing(Person(reach, key)))
    requests: dict[str, Callable[[], httpx.Response]] = {}
    searches = {"list": ("", count), "search, all match": ("broken", count), "search, one": ("a00007", 1)}
    for name, (q, total) in (searches | {"search, none": ("13900000007", 0)}).items():
        requests[f"API {name}"] = partial(reach.get, "/v1/approvals", key=key, q=q, limit=FEW)
        requests[f"page {name}"] = partial(person.get, "", params={"q": q})
        began = time.perf_counter()
        assert requests[f"API {name}"]().json()["total"] == total
        if q == "broken":
            print(f"The first search of {count} calls: {(time.perf_counter() - began) * 1000:.0f} ms")
    return requests


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--waiting", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=40)
    options = parser.parse_args()
    with ExitStack() as stack:
        url, sides = stack.enter_context(Backend()).url, []
        for count in (FEW, options.waiting):
            reach = stack.enter_context(Reach(stack.enter_context(tempfile.TemporaryDirectory()), config(url)))
            fill(reach, count)
            sides.append(requests_to(reach, stack, count))
        print(f"{'median ms':24}{FEW:>8}{options.waiting:>8}   ratio")
        worst = 0.0
        for name in sides[0]:
            # In turns, so that whatever else the machine does meets both alike.
            rounds = [[_ms(side[name]) for side in sides] for _ in range(options.rounds)]
            few, many = map(statistics.median, zip(*rounds, strict=True))
            print(f"{name:24}{few:8.1f}{many:8.1f}{many / few:8.2f}")
            worst = max(worst, many / few)
    sys.exit(worst > MOST_RATIO)


def _ms(request: Callable[[], httpx.Response]) -> float:
    began = time.perf_counter()
    request().raise_for_status()
    return (time.perf_counter() - began) * 1000


if __name__ == "__main__":
    main()
