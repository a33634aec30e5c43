"""Repair on every way in, and where it meets rules, approval, duplicates, the cache and masks."""

import json

import pytest

from tests.mcp.helpers import connect, text_of
from tests.support.reach import tool
from tests.support.waiting import eventually

ORDER = {"n": "integer", "gift": "boolean", "size": {"type": "object"}, "code": "string", "after": "string"}
READ_N = "Repaired: 'n' was text, and was read as a number."
AS_TEXT = "Repaired: the arguments were text, and were read as an object."
PHONE = "13912345678"


@pytest.fixture
def shop(reach, backend):
    def post(name, **keys):
        return tool(name, f"{backend.url}/{name}", "POST", **{"input_schema": ORDER, **keys})

    def passing(field):
        steps = [
            {"id": "who", "tool": "customer"},
            {"id": "tell", "tool": "pay", "arguments": {"n": {"$from": f"steps.who.{field}"}, "gift": "true"}},
        ]
        return {"name": f"pass_{field}", "description": "Passes.", "steps": steps, "unmasked": [f"steps.who.{field}"]}

    step = {"id": "a", "tool": "order", "arguments": {"n": {"$from": "input.n"}}}
    tools = [post("order"), post("pay"), post("undo"), post("exact", repair_arguments=False)]
    tools += [tool("customer", f"{backend.url}/customer")]
    tools += [tool("look", f"{backend.url}/look", input_schema=ORDER, cache={"ttl_s": 60})]
    policies = [
        {
            "name": "big",
            "apply_to": ["pay"],
            "if": "arguments.n > 500",
            "requires_approval": True,
            "approval_role": "admin",
        },
        {"name": "private", "apply_to": ["customer"], "mask_fields": ["phone", "pin"]},
    ]
    chains = [{"name": "reorder", "description": "Orders.", "input_schema": ORDER, "steps": [step]}]
    reach.configure({"tools": tools, "policies": policies, "chains": [*chains, passing("phone"), passing("pin")]})
    backend.on("/customer", {"phone": PHONE, "pin": "4321", "count": "3"})
    return backend


def waiting(reach, call_id):
    """As the approver sees the call, or its step."""
    items = reach.get("/v1/approvals", key=reach.admin_key).json()["items"]
    return next((it for it in items if it["invocation_id"].startswith(call_id)), None)


def approve(reach, approval):
    path = f"/v1/approvals/{approval['invocation_id']}"
    reach.post(path, {"decision": "approve"}, key=reach.admin_key).raise_for_status()


def test_the_target_gets_what_was_meant_and_the_result_says_what_was_repaired(reach, shop):
    result = reach.call("order", {"n": "31", "gift": "true", "size": '{"cm": 40}', "code": "007", "after": None})
    assert shop.hits()[0].json == {"n": 31, "gift": True, "size": {"cm": 40}, "code": "007"}
    assert result["warnings"] == [
        "Repaired: 'n' was text, and was read as a number; 'gift' was text, and was read as a boolean; "
        "'size' was text, and was read as an object; 'after' was null, and was left out."
    ]


async def test_all_the_arguments_may_be_text(reach, shop):
    text = '{"n": "31"}'
    steps = [{"id": "a", "tool": "order", "arguments": text, "compensate": {"tool": "undo", "arguments": text}}]
    assert reach.call("order", text)["warnings"] == [AS_TEXT, READ_N]
    chain = reach.post("/v1/chains", {"steps": steps}).json()
    assert (chain["warnings"][0], chain["steps"]["a"]["warnings"]) == (f"Step a: {AS_TEXT}", [READ_N])
    async with connect(reach) as client:
        assert AS_TEXT in text_of(await client.call_tool("call_tool", {"tool": "order", "arguments": text}))
        assert AS_TEXT in text_of(await client.call_tool("run_chain", {"steps": json.dumps(steps)}))
        assert READ_N in text_of(await client.call_tool("order", {"n": "31"}))
    assert [hit.json for hit in shop.hits()] == [{"n": 31}] * 5


@pytest.mark.parametrize("text", ["{broken", "[1]", '{"n": 1, "n": 2}', '{"n": 1e400}', '{"a":' * 70 + "1" + "}" * 70])
def test_text_that_is_not_plainly_an_object_is_refused(reach, shop, text):
    refused = reach.send("order", text)
    assert (refused.status_code, "arguments" in refused.json()["error"]["message"], shop.hits()) == (422, True, [])


@pytest.mark.parametrize("arguments", [{"n": "31"}, {"after": None}, '{"n": 31}'])
async def test_a_tool_that_wants_no_repair_refuses(reach, shop, arguments):
    chain = reach.post("/v1/chains", {"steps": [{"id": "a", "tool": "exact", "arguments": arguments}]})
    assert [it.json()["error"]["code"] for it in (reach.send("exact", arguments), chain)] == ["invalid_arguments"] * 2
    async with connect(reach) as client:
        assert (await client.call_tool("call_tool", {"tool": "exact", "arguments": arguments})).is_error
    assert shop.hits() == []


def test_a_refusal_names_only_what_repair_cannot_mend(reach, shop):
    message = reach.send("order", {"n": "31", "gift": "maybe"}).json()["error"]["message"]
    assert "'gift'" in message and "'n'" not in message


def test_rules_and_the_approver_see_the_repaired_value(reach, shop):
    assert reach.call("pay", {"n": "90"})["status"] == "succeeded"
    held = reach.call("pay", {"n": "900"})
    assert (held["status"], held["warnings"]) == ("pending_approval", [READ_N])
    approval = waiting(reach, held["invocation_id"])
    assert approval["arguments"] == {"n": 900}
    approve(reach, approval)
    assert reach.ended(held)["warnings"] == [READ_N]
    assert [hit.json for hit in shop.hits()] == [{"n": 90}, {"n": 900}]


def test_a_resend_that_differs_by_a_slip_is_the_same_call(reach, shop, own):
    sends = ({"n": 31}, {"n": "31", "after": None}, '{"n": 31}')
    assert [reach.call("order", it, idempotency_key=own)["replayed"] for it in sends] == [False, True, True]
    assert reach.send("order", {"n": "32"}, idempotency_key=own).json()["error"]["code"] == "idempotency_key_reused"
    chains = [{"steps": [{"id": "a", "tool": "order", "arguments": it}]} for it in sends]
    answers = [reach.post("/v1/chains", it, headers={"Idempotency-Key": f"{own}-chain"}).json() for it in chains]
    assert [it["replayed"] for it in answers] == [False, True, True]
    keyless = [reach.call("pay", {"n": n, "code": own}) for n in ("900", 900)]
    assert (keyless[0]["invocation_id"], len(shop.hits())) == (keyless[1]["invocation_id"], 2)


@pytest.mark.parametrize("keyed", [True, False])
def test_a_call_that_was_stored_unrepaired_is_found_after_its_schema_changes(reach, backend, own, keyed):
    policy = {"name": "eyes", "apply_to": [own], "requires_approval": True, "approval_role": "admin"}
    calls = []
    for kind in ("string", "integer"):
        reach.configure({"tools": [tool(own, backend.url, "POST", input_schema={"n": kind})], "policies": [policy]})
        calls.append(reach.call(own, {"n": "31"}, idempotency_key=own if keyed else None))
    assert calls[0]["invocation_id"] == calls[1]["invocation_id"]


def test_a_cache_hit_tells_of_its_own_repairs_only(reach, shop, own):
    results = [reach.call("look", {"n": n, "code": own}) for n in ("7", 7, "7")]
    assert ([it["warnings"] for it in results], len(shop.hits())) == ([[READ_N], [], [READ_N]], 1)


def test_a_configured_chains_input_is_repaired_once(reach, shop):
    result = reach.call("reorder", {"n": "31"})
    steps = reach.get(f"/v1/chains/{result['invocation_id']}").json()["steps"]
    assert (result["warnings"], steps["a"]["warnings"], shop.hits()[0].json) == ([READ_N], [], {"n": 31})


def test_a_step_and_its_compensation_are_repaired(reach, shop):
    count = {"n": {"$from": "steps.who.count"}}
    steps = [
        {"id": "who", "tool": "customer"},
        {"id": "a", "tool": "order", "arguments": count, "compensate": {"tool": "undo", "arguments": count}},
        {"id": "b", "tool": "exact", "arguments": count, "needs": ["a"]},
    ]
    step = reach.post("/v1/chains", {"steps": steps}).json()["steps"]["a"]
    assert (step["warnings"], step["compensation"]["warnings"]) == ([READ_N], [READ_N])
    assert [(hit.path, hit.json) for hit in shop.hits()[1:]] == [("/order", {"n": 3}), ("/undo", {"n": 3})]


async def test_a_model_hears_of_a_repair_in_a_steps_items(reach, shop):
    step = {"id": "a", "tool": "order", "for_each": ["1", "2"], "arguments": {"n": {"$from": "item"}}}
    async with connect(reach) as client:
        result = await client.call_tool("run_chain", {"steps": [step]})
    assert result.structured_content["data"]["steps"]["a"]["warnings"] == [READ_N]


def test_a_masked_value_stays_masked_when_it_is_repaired(reach, shop):
    shop.on("/pay", lambda hit: {"echo": hit.json["n"]})
    chain_id = reach.call("pass_phone")["invocation_id"]
    approval = eventually(lambda: waiting(reach, chain_id))
    assert approval["arguments"]["gift"] is True
    approve(reach, approval)
    assert reach.ended(chain_id)["status"] == "succeeded"
    assert shop.hits("/pay")[0].json == {"n": int(PHONE), "gift": True}
    paths = (f"/v1/chains/{chain_id}", f"/v1/calls/{approval['invocation_id']}/record")
    seen = [reach.get(path, key=reach.admin_key).raise_for_status().text for path in paths]
    assert PHONE not in json.dumps([approval, seen])


def test_masked_text_is_not_made_a_number_too_short_to_be_struck_from_a_reply(reach, shop):
    result = reach.call("pass_pin")
    assert "would not stay masked" in result["error"]["message"] and shop.hits("/pay") == []


@pytest.mark.slow
def test_the_command_line_needs_no_json_for_a_number(reach, shop):
    done = reach.cli("call", "order", "n=31")
    assert (READ_N in done.stderr, shop.hits()[0].json) == (True, {"n": 31})


@pytest.mark.slow
def test_a_schedules_arguments_are_repaired(reach, backend, own):
    schedule = {"name": own, "tool": "order", "caller": "agent", "every": "1s", "arguments": {"gift": "true"}}
    reach.configure({"tools": [tool("order", backend.url, "POST", input_schema=ORDER)], "schedules": [schedule]})
    try:
        assert eventually(backend.hits)[0].json == {"gift": True}
    finally:
        reach.configure({"tools": []})


def test_the_steps_of_a_chain_share_one_limit_on_repair(reach, backend):
    schema = {"all": {"type": "array", "items": "integer"}}
    reach.configure({"tools": [tool("many", backend.url, "POST", input_schema=schema)]})
    steps = [{"id": name, "tool": "many", "arguments": {"all": ["1"] * 6000}} for name in "ab"]
    refused = reach.post("/v1/chains", {"steps": steps})
    assert (refused.status_code, backend.hits()) == (422, [])
    assert refused.json()["error"]["message"].startswith("Step b: ")
