"""The keys of a stored run, against a real gateway."""

import json

import pytest

from agent_reach import AgentRun, AsyncReachClient, errors
from agent_reach.names import exported_argument
from tests.support.backend import Answer
from tests.support.reach import tool


@pytest.fixture
async def gateway(reach, backend):
    policy = {"name": "large", "apply_to": ["pay"], "if": "arguments.amount > 500", "requires_approval": True}
    schema = {"type": "object", "properties": {"amount": {"type": "integer"}, "to": {"type": "string"}}}
    schema["properties"]["$note"] = {"type": "string", "maxLength": 5}
    reach.configure({"tools": [tool("pay", f"{backend.url}/pay", "POST", input_schema=schema)], "policies": [policy]})
    async with AsyncReachClient(reach.url, reach.agent_key) as client:
        yield client


async def test_a_request_is_a_new_write_only_once_the_model_has_heard_the_last(gateway, backend, own):
    pay = await gateway.tool("pay")
    first = await AgentRun(gateway, own).call(pay, {"amount": 1, "to": "ann"}, [])
    await AgentRun(gateway, own).call(pay, {"to": "ann", "amount": 1}, ["of another request"])
    assert len(backend.hits()) == 1
    for _ in range(2):
        await AgentRun(gateway, own).call(pay, {"amount": 1, "to": "ann"}, [first["receipt"]])
    assert len(backend.hits()) == 2


async def test_other_runs_and_users_make_their_own_writes(gateway, backend, own):
    pay = await gateway.tool("pay")
    for run in (AgentRun(gateway, own), AgentRun(gateway, f"{own}2"), AgentRun(gateway, own, user={"id": "u1"})):
        await run.call(pay, {"amount": 1}, [])
    assert len(backend.hits()) == 3


async def test_a_write_whose_outcome_is_unknown_is_not_sent_again_when_the_model_insists(gateway, backend, own):
    backend.on("/pay", Answer(drop=True))
    pay = await gateway.tool("pay")
    first = await AgentRun(gateway, own).call(pay, {"amount": 1}, [])
    again = await AgentRun(gateway, own).call(pay, {"amount": 1}, [first["receipt"]])
    assert ("Do not repeat it" in again["text"], len(backend.hits())) == (True, 1)


async def test_a_call_whose_answer_was_lost_keeps_its_key(gateway, inbox, own):
    inbox.on("/v1/calls", Answer(drop=True))
    pay = await gateway.tool("pay")
    async with AsyncReachClient(inbox.url, "key", max_retries=0) as cut_off:
        lost = await AgentRun(cut_off, own).call(pay, {"amount": 1}, [])
        await AgentRun(cut_off, own).call(pay, {"amount": 1}, [lost["receipt"]])
    first, second = (hit.headers["Idempotency-Key"] for hit in inbox.hits())
    assert "may have been accepted" in lost["text"] and first == second


async def test_a_run_waits_until_the_gateway_says_that_its_calls_have_ended(reach, gateway, own):
    run = AgentRun(gateway, own)
    held = json.loads(json.dumps({"a": await run.call(await gateway.tool("pay"), {"amount": 600}, [])}))
    assert await run.ended(held) is None
    await gateway.cancel(held["a"]["waiting_for"])
    await gateway.get_call(held["a"]["waiting_for"], wait_ms=60_000)
    async with AsyncReachClient(reach.url, reach.key(own, tenant=own, permissions=["*"])) as stranger:
        with pytest.raises(errors.NotFound):
            await AgentRun(stranger, own).ended(held)
    assert "status cancelled" in (await run.ended(held))["a"]["text"]


async def test_an_argument_has_its_exported_name_for_the_model_and_its_own_at_the_target(gateway, backend, own):
    run, pay, name = AgentRun(gateway, own), await gateway.tool("pay"), exported_argument("$note")
    assert name in (await run.call(pay, {"amount": 1, name: "too long"}, []))["text"]
    await run.call(pay, {"amount": 1, name: "short"}, [])
    assert [hit.json for hit in backend.hits()] == [{"amount": 1, "$note": "short"}]


def test_a_run_with_no_id_is_refused():
    with pytest.raises(ValueError, match="an id of its own"):
        AgentRun(AsyncReachClient(), "")
