"""Record what later releases must open: `python -m tests.released.record CHECKOUT format_N`.

CHECKOUT is a git checkout of the release, and its code does the work. A recording is never made again: a test that
fails on one stands for users whose data or programs an upgrade would break.
"""

import asyncio
import getpass
import json
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from pathlib import Path

from temporalio.client import Client

from tests.histories.record import anonymous
from tests.released import interface, shop
from tests.released.contents import texts
from tests.released.release import FOLDER, SECRET, Release, importing, run_script
from tests.support.backend import Answer, Backend
from tests.support.registry import latest, propose
from tests.support.waiting import eventually

HISTORIES = ("pending", "half_approved", "waiting_for_slot", "task", "waiting_chain", "waiting_chain.then")
LISTS = ("keys", "switches", "actions", "calls", "approvals", "examples", "standings", "evaluation", "sessions/s1")
REGISTRY = ("versions", "versions/1", "versions/2", "export")


class Recording:
    """Leaves a row in every state. `ids` names the calls."""

    def __init__(self, reach, backend):
        self.reach, self.backend, self.ids = reach, backend, {}
        self.keys = {"admin": reach.admin_key, "agent": reach.agent_key}
        for role in ("approver", "treasurer"):
            self.keys[role] = reach.key(role, roles=[role])
        self.keys["reviewer"] = reach.key("reviewer", roles=["admin"])
        self.keys["revoked"] = reach.key("revoked", tenant="other")

    def ask(self, method, path, body=None, by="admin"):
        return self.reach.request(method, f"/v1/{path}", json=body, key=self.keys[by]).raise_for_status().json()

    def call(self, name, tool, status, arguments=None, **fields):
        result = self.reach.call(tool, {"case": name, **(arguments or {})}, wait_ms=0, **fields)
        self.ids[name] = result["invocation_id"]
        self.reaches(name, status)

    def chain(self, name, tool, status):
        body = {"steps": shop.hold_then(tool, case=name), "budget_ms": shop.OPEN_S * 1000, "wait_ms": 0}
        self.ids[name] = self.ask("POST", "chains", body, "agent")["chain_id"]
        self.reaches(name, status)
        for step, result in self.ask("GET", f"chains/{self.ids[name]}", by="agent")["steps"].items():
            self.ids[f"{name}.{step}"] = result["invocation_id"]

    def reaches(self, name, status):
        eventually(lambda: self.ask("GET", f"calls/{self.ids[name]}", by="agent")["status"] == status, what=name)

    def attempted(self, name, outcome):
        eventually(lambda: f'"{outcome}"' in self.reach.get(f"/v1/calls/{self.ids[name]}/record").text, what=name)

    def decide(self, name, decision, by="approver"):
        self.ask("POST", f"approvals/{self.ids[name]}", {"decision": decision, "comment": "Checked"}, by)

    def propose(self, name, description):
        config = shop.config()
        config["tools"][0]["description"] += description
        response = propose(self.reach, config, base=latest(self.reach), message=name).raise_for_status()
        self.ids[name] = response.json()["invocation_id"]

    def publish(self, name, description=""):
        self.propose(name, description)
        self.decide(name, "approve", "reviewer")
        assert self.reach.ended(self.ids[name], key=self.keys["admin"])["status"] == "succeeded"
        eventually(lambda: self.reach.catalog()["version"] == latest(self.reach))

    def administer(self):
        self.publish("first_version")
        self.ask("PUT", "subscriptions/look", {"pin": 1}, "agent")
        self.publish("second_version", " Returns its buyer.")
        self.ask("DELETE", "keys/revoked")
        self.ask("POST", "switches", {"kind": "tool", "name": "retired", "enabled": False, "reason": "Being mended"})
        self.ask("POST", "switches", {"kind": "caller", "name": "other/loud", "enabled": False})
        self.ask("POST", "standings", {"tool": "long", "state": "hidden", "reason": "Too wordy"})
        self.ask("PUT", "evaluation", {"tasks": 3, "tools": 2, "model": "lexical", "metrics": {"hit@1": 0.5}})

    def end_calls(self):
        turn = {"session_id": "s1", "request_id": "r1", "user": {"id": "u42"}}
        self.ask("POST", "discover", {"task": "find order A7", **turn}, "agent")
        self.call("read", "look", "succeeded", **turn)
        (example,) = eventually(lambda: self.ask("GET", "examples")["items"])
        self.ask("POST", "examples/review", {"ids": [example["id"]], "decision": "adopt"})
        self.call("write", "pay", "succeeded", {"phone": shop.PHONE}, idempotency_key="k1")
        self.backend.on("/charge", Answer(drop=True), {"receipt": 1})
        self.call("retried", "charge", "succeeded")
        self.call("cut", "long", "succeeded")
        self.call("fallen_back", "fragile", "succeeded")
        self.call("failed", "declined", "failed")
        assert self.reach.send("retired").status_code >= 400
        self.call("unknown", "dropped", "outcome_unknown")
        for outcome in ("succeeded", "failed"):
            self.call(name := f"resolved_{outcome}", "dropped", "outcome_unknown")
            self.ask("POST", f"calls/{self.ids[name]}/resolve", {"outcome": outcome, "comment": "Asked the bank"})
        self.call("expired", "brief", "expired")
        for name, decision, status in (("approved", "approve", "succeeded"), ("rejected", "reject", "rejected")):
            self.call(name, "refund", "pending_approval")
            self.decide(name, decision)
            self.reaches(name, status)
        self.call("cancelled", "refund", "pending_approval")
        self.ask("POST", f"calls/{self.ids['cancelled']}/cancel", by="agent")
        self.chain("chain", "pay", "succeeded")
        self.chain("undone_chain", "declined", "failed")

    def leave_calls_open(self, until):
        self.propose("change_request", " Needs the number.")
        self.call("pending", "refund", "pending_approval", {"phone": shop.PHONE}, user={"id": "u42"})
        self.call("half_approved", "wire", "pending_approval")
        self.decide("half_approved", "approve")
        self.chain("waiting_chain", "refund", "pending_approval")
        self.ids["unmasking_chain"] = self.reach.call("ring_back", wait_ms=0)["invocation_id"]
        self.reaches("unmasking_chain", "pending_approval")
        self.call("task", "delegate", "running")
        self.attempted("task", "working")
        self.backend.on("/throttled", Answer(status=429, headers={"Retry-After": str(shop.OPEN_S // 2)}))
        self.call("unsent", "throttled", "running")
        self.attempted("unsent", "refused")
        self.backend.on("/single", Answer(until=until))
        self.call("claimed", "single", "running", {"amount": 1})
        self.attempted("claimed", "sending")
        self.call("waiting_for_slot", "single", "pending_approval", {"amount": 900})
        self.decide("waiting_for_slot", "approve")

    def answers(self):
        """What the release says of its own store, by key and path."""
        asked = [("admin", path) for path in (*LISTS, *(f"registry/{path}" for path in REGISTRY))]
        asked += [("agent", path) for path in ("subscriptions", "notices", f"calls/{self.ids['cut']}/pages")]
        asked += [("agent", f"chains/{id}") for name, id in self.ids.items() if name.endswith("chain")]
        asked += [("admin", f"calls/{it['invocation_id']}/record") for it in self.ask("GET", "calls")["items"]]
        return {f"{by} /v1/{path}": self.ask("GET", path, by=by) for by, path in asked}


def write(path, entries):
    """JSON, with an entry on each line."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (f"{json.dumps(name)}: {json.dumps(it, ensure_ascii=False)}" for name, it in entries.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


def record_interface(checkout, reach, out):
    parts = run_script(interface.__file__, env=importing(checkout, checkout / "sdk"))
    assert Path(parts.pop("code")).is_relative_to(checkout)
    for name, part in {**parts, "routes": interface.routes(reach.get("/openapi.json").json())}.items():
        write(out / "interface" / f"{name}.json", dict(sorted(part.items())))


async def record_histories(reach, ids, out):
    temporal = await Client.connect(reach.services()["temporal"]["address"])
    out.mkdir()
    for name in HISTORIES:
        history = await temporal.get_workflow_handle(ids[name]).fetch_history()
        (out / f"{name}.json").write_text(anonymous(history, indent=None))


def record_store(reach, out):
    with closing(sqlite3.connect(reach.data / "store.db")) as store, closing(sqlite3.connect(":memory:")) as copy:
        eventually(lambda: not store.execute("SELECT 1 FROM calls WHERE wake_pending").fetchall())
        store.backup(copy)
        (out / "store.sql").write_text("\n".join(copy.iterdump()) + "\n", encoding="utf-8")
    reach.cli("backup", out / "backup.zip").check_returncode()
    (out / "backup.zip").chmod(0o644)


def record(checkout, format):
    assert not (FOLDER / format).exists(), f"{format} is recorded already"
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=checkout, text=True).strip()
    with tempfile.TemporaryDirectory() as scratch, Backend() as backend:
        out, done = Path(scratch, format), threading.Event()
        with Release(checkout, scratch, env=shop.open_shop(backend), secret_key=SECRET, review=True) as reach:
            record_interface(checkout, reach, out)
            recording = Recording(reach, backend)
            recording.administer()
            recording.end_calls()
            recording.leave_calls_open(done)
            record_store(reach, out)
            write(out / "answers.json", recording.answers())
            asyncio.run(record_histories(reach, recording.ids, out / "histories"))
            write(out / "release.json", {"commit": commit, "keys": recording.keys, "calls": recording.ids})
            done.set()
        local = (scratch, str(checkout), sys.prefix, f"@{socket.gethostname()}", f"/{getpass.getuser()}/", backend.url)
        leaks = [(name, word) for name, text in texts(out) for word in local if word in text]
        assert not leaks, leaks
        shutil.copytree(out, FOLDER / format)


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve(), sys.argv[2])
