import json

import pytest

from tests.support.reach import tool


@pytest.fixture(autouse=True)
def shop(reach, backend, own):
    amount = {"amount": {"type": "number", "required": True}}
    beta = [{"header": "X-Phase", "eq": "beta"}]
    reach.configure(
        [
            {
                "tools": [
                    tool("refund", f"{backend.url}/refunds", "POST", permissions=["refund"], input_schema=amount)
                ],
                "targets": [
                    {"name": name, "url": f"{backend.url}/{name}"}
                    for name in ("parcels-a", "parcels-b", "parcels-beta")
                ],
                "routing": {"rules": [{"name": "cap", "if": "arguments.amount > 9876", "deny": "refund"}]},
                "policies": [
                    {"name": own, "apply_to": "refund", "quota": "1/month"},
                    {"name": "large", "apply_to": "refund", "if": "arguments.amount > 543", "requires_approval": True},
                ],
            },
            {"capability": "track", "description": "Where a parcel is.", "idempotency": "query_safe"},
            {
                "capability": "track",
                "operation": {"method": "GET", "path": "/p"},
                "routes": [
                    {"target": "parcels-a"},
                    {"target": "parcels-b"},
                    {"target": "parcels-beta", "conditions": beta},
                ],
            },
        ]
    )


def explain(reach, name, key=None, **body):
    return reach.post("/v1/explain", {"tool": name, **body}, key=key).raise_for_status().json()


def test_it_foretells_the_refusal_that_the_call_gets_and_charges_nothing(reach, backend):
    for arguments, code in (
        ({}, "invalid_arguments"),
        ({"amount": 9999}, "forbidden"),
        ({"amount": 1}, None),
        ({"amount": 2}, "quota_exceeded"),
    ):
        told = [explain(reach, "refund", arguments=arguments) for _ in range(2)][1]
        error = reach.send("refund", arguments).json()["error"]
        assert (told["allowed"], (told["refusal"] or {}).get("code"), (error or {}).get("code")) == (
            not code,
            code,
            code,
        )
    assert len(backend.hits()) == 1
    assert explain(reach, "refnud")["refusal"]["code"] == "unknown_tool"


def test_it_names_the_policies_and_leaves_open_what_depends_on_arguments(reach, own):
    def applying(**body):
        told = explain(reach, "refund", **body)
        assert told["allowed"]
        return {policy["name"]: policy["applies"] for policy in told["policies"]}, told["approval_roles"]

    assert applying() == ({own: True, "large": None}, [])
    assert applying(arguments={"amount": 5}) == ({own: True}, [])
    assert applying(arguments={"amount": 600}) == ({own: True, "large": True}, ["approver"])


def test_it_names_the_target_that_then_serves(reach, backend):
    for headers in ({}, {}, {}, {"X-Phase": "beta"}):
        target = explain(reach, "track", headers=headers)["target"]
        reach.call("track", headers=headers)
        assert backend.hits()[-1].path == f"/{target}/p"
    assert len({hit.path for hit in backend.hits()}) == 3


def test_only_an_admin_sees_conditions_or_more_than_why_a_tool_is_hidden(reach, backend, own):
    key = reach.key("bot", tenant=own)
    hidden = explain(reach, "refund", key)
    assert (hidden["visible"], hidden["policies"], hidden["targets"]) == (False, [], [])
    assert "needs the permission refund" in hidden["reason"]
    shown = json.dumps([explain(reach, name, arguments={"amount": 9999}) for name in ("refund", "track")])
    assert not [secret for secret in ("127.0.0.1", "arguments.amount >") if secret in shown]
    for other in ({"on_behalf_of": "admin"}, {"tenant_id": "default"}):
        assert reach.post("/v1/explain", {"tool": "refund", **other}, key=key).status_code == 403
    told = explain(reach, "refund", reach.admin_key, on_behalf_of="bot", tenant_id=own)
    assert (told["caller"], told["reason"]) == ("bot", hidden["reason"])
    assert [rule["condition"] for rule in told["rules"]] == ["arguments.amount > 9876"]
    assert reach.post("/v1/explain", {"tool": "refund", "on_behalf_of": own}, key=reach.admin_key).status_code == 404


def test_the_command_prints_it(reach):
    run = reach.cli("explain", "refund", "--args", '{"amount": 600}', "--as", "agent", key=reach.admin_key)
    assert run.stdout.startswith("refund for default/agent: visible, allowed once approved by approver\n"), run.stderr
    assert "arguments.amount > 543" in run.stdout
    run = reach.cli("explain", "track", "--header", "X-Phase: beta", "--json")
    assert json.loads(run.stdout)["target"] == "parcels-beta"


def test_it_says_when_a_tool_has_left_discovery(reach):
    reach.post("/v1/standings", {"tool": "track", "state": "hidden"}, key=reach.admin_key).raise_for_status()
    try:
        told = explain(reach, "track")
    finally:
        reach.post("/v1/standings", {"tool": "track", "state": "healthy"}, key=reach.admin_key).raise_for_status()
    assert (told["visible"], told["allowed"], "an admin has hidden it" in told["reason"]) == (False, True, True)
