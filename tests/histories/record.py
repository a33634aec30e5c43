"""Record a history of each kind of workflow: `python -m tests.histories.record [NAME…]`.

Without names it records those that are missing. A history that no longer replays stands for calls that an upgrade would
strand: guard the change with `workflow.patched` instead of recording again.
"""

import asyncio
import json
import re
import sys
import tempfile
from pathlib import Path

from temporalio.client import WorkflowHistory

from tests.questions.asking_server import accept, answer, asking_server
from tests.support.backend import Answer, Backend
from tests.support.reach import Reach
from tests.support.routes import NO_BREAKER, routed, targets
from tests.support.waiting import eventually

FOLDER = Path(__file__).parent
# The payloads are encrypted under it, and the replay needs it to read them.
SECRET = "the secret of the recorded histories"
SCENARIOS = {}


def scenario(run):
    SCENARIOS[run.__name__] = run
    return run


def ending(reach, call, status):
    call_id = call.get("chain_id") or call["invocation_id"]
    assert reach.ended(call_id)["status"] == status
    return call_id


@scenario
def read(reach, backend):
    return ending(reach, reach.call("look"), "succeeded")


@scenario
def write(reach, backend):
    return ending(reach, reach.call("pay"), "succeeded")


@scenario
def retry(reach, backend):
    backend.on("/charge", Answer(drop=True), Answer(status=429, headers={"Retry-After": "1"}), {})
    return ending(reach, reach.call("charge"), "succeeded")


@scenario
def unknown(reach, backend):
    backend.on("/pay", Answer(drop=True))
    return ending(reach, reach.call("pay", {"n": "unknown"}), "outcome_unknown")


@scenario
def approval(reach, backend):
    call_id = reach.call("guarded")["invocation_id"]
    # So that the workflow is asleep, and the signal has to wake it.
    reach.get(f"/v1/calls/{call_id}", wait_ms=3000)
    reach.post(f"/v1/approvals/{call_id}", {"decision": "approve"}, key=reach.key("boss", roles=["approver"]))
    return ending(reach, {"invocation_id": call_id}, "succeeded")


@scenario
def fallback(reach, backend):
    backend.on("/fragile", Answer(status=503))
    return ending(reach, reach.call("fragile"), "succeeded")


@scenario
def chain(reach, backend):
    backend.on("/look", {"items": [1, 2]})
    backend.on("/charge", Answer(status=409))
    steps = [
        {"id": "first", "tool": "look"},
        {"id": "beside", "tool": "look"},
        {"id": "hold", "tool": "pay", "needs": ["first", "beside"], "compensate": {"tool": "pay"}},
        {"id": "last", "tool": "charge", "needs": ["hold"]},
    ]
    return ending(reach, reach.post("/v1/chains", {"steps": steps}).raise_for_status().json(), "failed")


@scenario
def script(reach, backend):
    backend.on("/charge", Answer(status=409))
    code = """await asyncio.gather(call("look"), call("look"), asyncio.sleep(0.5))
await call("pay", undo={"tool": "pay"})
await call("charge")"""
    return ending(reach, reach.post("/v1/scripts", {"code": code}).raise_for_status().json(), "failed")


@scenario
def notification(reach, backend):
    backend.on("/pay", Answer(drop=True))
    call_id = reach.call("pay", {"n": "notification"})["invocation_id"]
    return eventually(lambda: [h for h in backend.hits("/hook") if call_id.encode() in h.body])[0].headers["webhook-id"]


@scenario
def task(reach, backend):
    working = {"status": "working", "task_id": "T1"}
    backend.on("/tasks", Answer(working, 202))
    backend.on("/tasks/T1", working, {"status": "completed", "result": {}})
    return ending(reach, reach.call("delegate"), "succeeded")


@scenario
def question(reach, backend):
    with asking_server("2026") as asker:
        reach.configure(asker.config("write_asking"), "asker.yaml")
        call = reach.call("write_asking", {"rounds": 1})
        answer(reach, call, accept("yes"))
        return ending(reach, call, "succeeded")


@scenario
def schedule(reach, backend):
    reach.configure({"schedules": [{"name": "often", "tool": "look", "caller": "agent", "every": "5s"}]}, "timer.yaml")
    return eventually(lambda: backend.hits("/look"))[0].headers["X-Invocation-Id"]


def config(backend):
    polling = {"path": "/tasks", "poll_path": "/tasks/{task_id}"}
    return [
        targets({"breaker": NO_BREAKER}, shop=backend),
        {"targets": [{"name": "clerk", "type": "agent", "url": backend.url}]},
        {"tools": [{"name": "delegate", "description": "An agent.", "target": "clerk", "operation": polling}]},
        routed("look", "shop"),
        routed("fragile", "shop", fallback="look"),
        routed("charge", "shop", idempotency="idempotency_key"),
        *(routed(name, "shop", idempotency="none") for name in ("pay", "guarded")),
        {"policies": [{"name": "ask", "apply_to": "guarded", "requires_approval": True}]},
        {"notifications": [{"name": "ops", "url": f"{backend.url}/hook"}]},
    ]


def anonymous(history: WorkflowHistory, indent: int | None = 1) -> str:
    """A worker names itself, and its own task queue, `pid@host`."""
    text = json.dumps({"workflowId": history.workflow_id, **history.to_json_dict()}, indent=indent)
    return re.sub(r'"\d+@[^"]*"', '"worker"', text) + "\n"


async def record(names):
    with (
        tempfile.TemporaryDirectory() as folder,
        Backend() as backend,
        Reach(folder, config(backend), secret_key=SECRET) as reach,
    ):
        temporal = await reach.temporal()
        for name in names:
            backend.reset()
            handle = temporal.get_workflow_handle(SCENARIOS[name](reach, backend))
            if parent := (await handle.describe()).parent_id:
                handle = temporal.get_workflow_handle(parent)
            await handle.result()
            (FOLDER / f"{name}.json").write_text(anonymous(await handle.fetch_history()))
            print("recorded", name)


if __name__ == "__main__":
    asyncio.run(record(sys.argv[1:] or [name for name in SCENARIOS if not (FOLDER / f"{name}.json").exists()]))
