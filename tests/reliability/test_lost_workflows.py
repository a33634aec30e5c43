"""A call ends even if nothing is left in Temporal to end it."""

import asyncio

import pytest

from tests.support.backend import Answer
from tests.support.chains import step
from tests.support.operating import approve, unique
from tests.support.routes import fresh, let_strays_arrive, routed, targets, verdict
from tests.support.waiting import eventually


async def waits_again_after_its_approval(handle):
    async with asyncio.timeout(60):
        signalled = False
        async for event in handle.fetch_history_events(wait_new_event=True):
            if signalled and event.HasField("timer_started_event_attributes"):
                return
            signalled |= event.HasField("workflow_execution_signaled_event_attributes")
    pytest.fail("the workflow ended instead of waiting for a slot")


@pytest.mark.slow
async def test_an_approved_call_whose_workflow_is_terminated_ends_and_is_never_sent(reach, backend, release):
    patient = {"timeout_ms": 110_000, "budget_ms": 600_000}
    policies = [
        {"name": unique("one"), "apply_to": ["pay", "order"], "concurrency": 1, "per": "caller"},
        {"name": "ask", "apply_to": ["pay", "order"], "requires_approval": True},
    ]
    chains = [{"name": "order", "description": "Orders.", "steps": [step("a", "ship")]}]
    tools = [routed(name, "a", idempotency="none", **patient) for name in ("pay", "ship")]
    reach.configure([targets(a=backend), *tools, {"policies": policies, "chains": chains}])
    backend.on("/pay", Answer(until=release))
    holder, queued, undecided, chain = (reach.call(name, fresh()) for name in ("pay", "pay", "pay", "order"))
    approve(reach, holder)
    eventually(backend.hits)

    temporal = await reach.temporal()
    for call in (queued, chain):
        approve(reach, call)
        handle = temporal.get_workflow_handle(call["invocation_id"])
        await waits_again_after_its_approval(handle)
        await handle.terminate()
    await temporal.get_workflow_handle(undecided["invocation_id"]).terminate()
    approve(reach, undecided)

    def is_open(call):
        return reach.get(f"/v1/calls/{call['invocation_id']}", wait_ms=2000).status_code == 202

    eventually(lambda: not any(map(is_open, (queued, undecided, chain))), seconds=90, what="each of them has ended")
    for result in map(reach.ended, (queued, undecided)):
        assert (*verdict(result), result["error"]["sent"]) == ("failed", "workflow_lost", False)
    assert reach.ended(chain)["error"]["code"] == "workflow_lost"
    release.set()
    assert reach.ended(holder)["status"] == "succeeded"
    let_strays_arrive()
    assert [hit.headers["X-Invocation-Id"] for hit in backend.hits()] == [holder["invocation_id"]]
