"""What scripts cost and save: `python -m bench.scripts [PART…]`. It fails if a bound is missed."""

import argparse
import json
import random
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import httpx

from agent_reach import Result
from agent_reach.prose import describe_result
from agent_reach.scripts import ScriptTool
from tests.support.backend import Answer, Backend, Hit
from tests.support.chains import chain_ended, step
from tests.support.gitea import Gitea, gitea_server
from tests.support.reach import Reach, tool
from tests.support.scripts import decide, run_script, waiting_call
from tests.support.waiting import eventually

Figures = dict[str, Any]

ISSUES, STALE_EVERY = 300, 5
CLOSE_STALE = """
issues = []
for page in range(1, 100):
    found = await call("issue_list", {"repo": input["repo"], "page": page, "limit": 50})
    if not found:
        break
    issues += found
stale = sorted(issue["number"] for issue in issues if issue["due_date"] < "2021")
await asyncio.gather(*[result("issue_edit", {"repo": input["repo"], "number": n, "state": "closed"}) for n in stale])
{"looked_at": len(issues), "stale": stale}
"""
# What a careful engineer would keep of an issue.
KEPT = ["number", "title", "state", "due_date", "updated_at", "user.login", "comments"]


def seconds(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    assert work()["status"] == "succeeded"
    return time.perf_counter() - began


def reads(reach: Reach, backend: Backend, count: int, *, at_once: bool) -> float:
    """The seconds that a script of so many reads takes."""
    reach.configure({"tools": [tool("look", f"{backend.url}/look")]})
    code = 'await asyncio.gather(*[call("look", {"n": n}) for n in range(input["n"])])'
    code = code if at_once else 'for n in range(input["n"]):\n    await call("look", {"n": n})'
    backend.reset()
    began = time.perf_counter()
    script = run_script(reach, code, input={"n": count}, budget_ms=900_000, wait_ms=60_000)
    while script["status"] == "running":
        script = reach.get(f"/v1/calls/{script['invocation_id']}", wait_ms=60_000).json()
    assert (script["status"], len(backend.hits())) == ("succeeded", count)
    return time.perf_counter() - began


def cost(reach: Reach, backend: Backend) -> Figures:
    def chain(at_once: bool) -> float:
        steps = [step(f"s{n}", "look", *[f"s{n - 1}"][: 0 if at_once else n], arguments={"n": n}) for n in range(50)]
        body = {"steps": steps, "budget_ms": 300_000}
        return seconds(lambda: chain_ended(reach, reach.post("/v1/chains", body).json()))

    reads(reach, backend, 10, at_once=True)
    figures: Figures = {}
    for name, at_once in (("one_by_one", False), ("at_once", True)):
        pairs = [(reads(reach, backend, 50, at_once=at_once), chain(at_once)) for _ in range(5)]
        in_script, in_chain = (statistics.median(times) * 1000 / 50 for times in zip(*pairs, strict=True))
        figures[name] = {
            "ms_a_call_in_a_script": round(in_script, 1),
            "ms_a_call_in_a_chain": round(in_chain, 1),
            "ratio": round(statistics.median(one / other for one, other in pairs), 2),
        }
    return figures | {"held": all(it["ratio"] <= 1.3 for it in figures.values())}


def growth(reach: Reach, backend: Backend, *, at_once: bool = False) -> Figures:
    _, few, many = (reads(reach, backend, count, at_once=at_once) for count in (10, 200, 2000))
    figures = {"s_for_200": round(few, 1), "s_for_2000": round(many, 1), "ratio": round(many / few, 1)}
    return figures | {"held": many <= 12 * few}


def growth_at_once(reach: Reach, backend: Backend) -> Figures:
    return growth(reach, backend, at_once=True)


def loops(reach: Reach, backend: Backend) -> Figures:
    reach.configure({"tools": [tool("look", f"{backend.url}/look")]})
    looper = reach.key("looper")

    def p95_ms(work: Callable[[], Any], count: int) -> float:
        return round(statistics.quantiles([seconds(work) for _ in range(count)], n=20)[-1] * 1000, 1)

    def measure() -> Figures:
        return {
            "read_p95_ms": p95_ms(lambda: reach.call("look"), 150),
            "script_p95_ms": p95_ms(lambda: run_script(reach, 'await call("look")'), 40),
        }

    measure()
    alone = measure()
    endless = [run_script(reach, f"while {n + 1}: pass", key=looper, wait_ms=0) for n in range(10)]
    beside = measure()
    looping = sum(reach.get(f"/v1/calls/{it['invocation_id']}", key=looper).status_code == 202 for it in endless)
    ends = Counter(reach.ended(it, key=looper)["error"]["code"] for it in endless)
    figures = {"alone": alone, "beside_ten_loops": beside, "still_looping_after": looping, "ends": ends}
    return figures | {"held": looping > 0 and ends == {"script_limit": 10}}


class Tracker:
    """A Gitea with a repository of issues, behind a relay that counts the writes that arrive."""

    def __init__(self, reach: Reach, relay: Backend, gitea: Gitea) -> None:
        self.reach, self.relay = reach, relay
        self.http = httpx.Client(base_url=gitea.api_url, headers={"Authorization": f"token {gitea.token}"}, timeout=60)
        self.path = f"/repos/{gitea.user}/work/issues"
        self.on_arrival: Callable[[], None] = lambda: None
        self.approver = reach.key("lead", roles=["approver"])
        gitea.post("/user/repos", {"name": "work"})
        for number in range(1, ISSUES + 1):
            due = f"{2030 if number % STALE_EVERY else 2020}-01-01T00:00:00Z"
            issue = {"title": f"The export of report {number} fails", "body": "See the log.", "due_date": due}
            self.http.post(self.path, json=issue).raise_for_status()
            relay.on(f"{self.path}/{number}", self._pass_on)
        relay.on(self.path, self._pass_on)
        self.stale = list(range(STALE_EVERY, ISSUES + 1, STALE_EVERY))

    def _pass_on(self, hit: Hit) -> Answer:
        reply = self.http.request(hit.method, hit.path, params=hit.query, json=hit.json)
        self.on_arrival()
        return Answer(reply.content, reply.status_code)

    def begin(self, kept: list[str]) -> None:
        """With all issues open, and none of the writes counted."""
        url = f"{self.relay.url}{self.path}".replace("/work/", "/{repo}/")
        keys: dict[str, Any] = {"fields_preserved": kept, "max_result_bytes": 524_288, "budget_ms": 200_000}
        tools = [tool("issue_list", url, **keys), tool("issue_edit", f"{url}/{{number}}", "PATCH", **keys)]
        ask = {"name": "ask", "apply_to": ["issue_edit"], "if": "arguments.number == 150", "requires_approval": True}
        self.reach.configure({"tools": tools, "policies": [ask]})
        for number in self.closed():
            self.http.patch(f"{self.path}/{number}", json={"state": "open"}).raise_for_status()
        self.relay.all_hits.clear()

    def closed(self) -> list[int]:
        pages = (self.http.get(self.path, params={"state": "closed", "page": n, "limit": 50}).json() for n in (1, 2, 3))
        return sorted(issue["number"] for page in pages for issue in page)

    def writes(self) -> Counter[int]:
        return Counter(int(hit.path.rpartition("/")[2]) for hit in self.relay.hits() if hit.method == "PATCH")

    def through_approval(self, first: Figures) -> tuple[Figures, int]:
        """Its end, and the characters that a model reads of it."""
        said = describe_result(Result(**first))
        if first["status"] == "succeeded":
            return first, len(said)
        decide(self.reach, waiting_call(self.reach, first, self.approver), self.approver)
        last = self.reach.ended(first)
        return last, len(said) + len(first["invocation_id"]) + len(describe_result(Result(**last)))

    def by_script(self) -> tuple[Figures, int]:
        last, read = self.through_approval(run_script(self.reach, CLOSE_STALE, input={"repo": "work"}))
        return last, read + len(
            json.dumps([ScriptTool().to_openai(), {"code": CLOSE_STALE, "input": {"repo": "work"}}])
        )

    def call_by_call(self) -> int:
        """The characters that a model writes and reads, each counted once."""
        total, issues = 0, []

        def call(name: str, **arguments: Any) -> Any:
            nonlocal total
            last, read = self.through_approval(self.reach.call(name, {"repo": "work", **arguments}))
            total += read + len(json.dumps([name, {"repo": "work", **arguments}]))
            return last["data"]

        while found := call("issue_list", page=len(issues) // 50 + 1, limit=50):
            issues += found
        for issue in issues:
            if issue["due_date"] < "2021":
                call("issue_edit", number=issue["number"], state="closed")
        return total

    def killed(self, chance: random.Random) -> Figures:
        """Once while it reads, twice while it writes, and once while it waits for its approver."""
        script = None
        for arrivals in (chance.randint(1, 6), chance.randint(10, 30), chance.randint(40, 55)):
            due = threading.Event()
            self.on_arrival = lambda: due.set() if len(self.relay.hits()) >= arrivals else None  # noqa: B023
            script = script or run_script(self.reach, CLOSE_STALE, input={"repo": "work"}, wait_ms=0, budget_ms=900_000)
            assert due.wait(200)
            time.sleep(chance.uniform(0, 0.05))
            self.reach.kill()
            self.reach.start()
        assert script
        path = f"/v1/calls/{script['invocation_id']}/record"

        def calls() -> list[Figures]:
            return list(self.reach.get(path).json()["steps"])

        eventually(
            lambda: sum(it["tool"] == "issue_edit" and bool(it["ended_at"]) for it in calls()) == 59, seconds=200
        )
        self.reach.kill()
        self.reach.start()
        last, _ = self.through_approval(script)
        unknown = sum(it["status"] == "outcome_unknown" for it in calls())
        return {"data": last["data"], "unknown_outcomes": unknown}


def gitea(reach: Reach, backend: Backend) -> Figures:
    with gitea_server() as server:
        tracker = Tracker(reach, backend, server)
        answer, once, held = {"looked_at": ISSUES, "stale": tracker.stale}, Counter(tracker.stale), True
        figures: Figures = {}
        for name, kept in (("whole_replies", []), ("trimmed_replies", KEPT)):
            tracker.begin(kept)
            by_calls = tracker.call_by_call()
            tracker.begin(kept)
            script, by_script = tracker.by_script()
            held &= (script["data"], tracker.closed(), tracker.writes()) == (answer, tracker.stale, once)
            held &= by_script * 10 <= by_calls
            figures[name] = {"chars_by_calls": by_calls, "chars_by_script": by_script, "share": by_script / by_calls}
        tracker.begin(KEPT)
        killed, writes = tracker.killed(random.Random(1)), tracker.writes()
        figures["killed_four_times"] = verdict = {
            "same_answer": killed["data"] == answer,
            "arrived_once": sum(count == 1 for count in writes.values()),
            "arrived_twice": sum(count > 1 for count in writes.values()),
            "never_arrived": len(once - writes),
            "unknown_outcomes": killed["unknown_outcomes"],
        }
        # A write that was claimed and had not left when the gateway died is never sent, and is reported as unknown.
        held &= verdict["same_answer"] and not writes - once and len(once - writes) <= killed["unknown_outcomes"]
    return figures | {"held": held}


def main() -> int:
    parts: dict[str, Callable[[Reach, Backend], Figures]] = {
        part.__name__: part for part in (cost, growth, growth_at_once, loops, gitea)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=[*parts, []], help="by default, all")
    held = True
    with tempfile.TemporaryDirectory() as folder, Backend() as backend, Reach(folder, {"tools": []}) as reach:
        for name in parser.parse_args().parts or parts:
            figures = parts[name](reach, backend)
            held &= figures["held"]
            print(json.dumps({name: figures}, indent=2), flush=True)
    return 0 if held else 1


if __name__ == "__main__":
    sys.exit(main())
