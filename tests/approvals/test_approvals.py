import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest

from tests.support.reach import Reach, tool
from tests.support.waiting import eventually

PHONE = "13987654321"
LARGE = {"amount": 900, "phone": PHONE}


def config(backend, *more, clerk=("refund",), **keys):
    policy = {"name": "large", "if": "arguments.amount > 500", "requires_approval": True, "approval_role": "finance"}
    return {
        "tools": [tool("refund", f"{backend.url}/refunds", "POST", permissions=["refund"])],
        "roles": {"clerk": list(clerk)},
        "policies": [{**policy, **keys}, *more],
    }


def staff(reach, tenant):
    roles = {"clerk": ["clerk"], "ann": ["finance"], "bob": ["finance"], "both": ["clerk", "finance"], "cfo": ["cfo"]}
    return SimpleNamespace(**{name: reach.key(name, tenant=tenant, roles=held) for name, held in roles.items()})


@pytest.fixture
def keys(reach, backend, own):
    reach.configure(config(backend))
    return staff(reach, own)


def decide(reach, call, key, decision="approve", **body):
    return reach.post(f"/v1/approvals/{call['invocation_id']}", {"decision": decision, **body}, key=key)


@pytest.mark.slow
def test_an_approval_survives_a_kill_of_every_process_and_two_at_once_run_the_call_once(backend, tmp_path):
    with Reach(tmp_path, config(backend)) as reach:
        keys = staff(reach, "shop")
        call = reach.call("refund", LARGE, key=keys.clerk)
        reach.kill(children=True)
        reach.start()
        [seen] = reach.get("/v1/approvals", key=keys.ann).json()["items"]
        assert backend.hits() == []
        together = threading.Barrier(2)

        def approve(key):
            together.wait(60)
            return decide(reach, call, key)

        with ThreadPoolExecutor(2) as threads:
            won, lost = sorted(threads.map(approve, (keys.ann, keys.bob)), key=lambda it: it.status_code)
        assert (won.is_success, lost.status_code, lost.json()["error"]["code"]) == (True, 409, "already_decided")
        assert reach.ended(call, key=keys.clerk)["status"] == "succeeded"
    assert [hit.json for hit in backend.hits()] == [seen["arguments"]] == [LARGE]


def test_only_a_large_amount_waits_for_a_day_and_approvers_are_told(reach, backend, keys, inbox, own):
    webhook = {"name": "finance", "url": inbox.url, "events": ["approval.requested"], "tenant": own}
    reach.configure({**config(backend), "notifications": [webhook]})
    assert reach.call("refund", {"amount": 500}, key=keys.clerk)["status"] == "succeeded"
    response = reach.send("refund", LARGE, key=keys.clerk)
    call = response.json()
    assert (response.status_code, call["status"]) == (202, "pending_approval")
    [waiting] = reach.get("/v1/approvals", key=keys.ann).json()["items"]
    assert datetime.fromisoformat(waiting["expires_at"]) - datetime.fromisoformat(waiting["requested_at"]) == timedelta(
        days=1
    )
    [notice] = eventually(inbox.hits)
    assert (call["invocation_id"] in notice.body.decode(), PHONE in notice.body.decode()) == (True, False)
    assert len(backend.hits()) == 1


@pytest.mark.parametrize("arguments", [{"amount": "900"}, {"amount": None}, {"Amount": 900}])
def test_an_amount_that_cannot_be_compared_needs_approval(reach, backend, keys, arguments):
    call = reach.call("refund", arguments, key=keys.clerk)
    assert (call["status"], backend.hits()) == ("pending_approval", [])
    assert "arguments.amount" in call["warnings"][0]


def test_only_the_role_in_that_tenant_decides_and_never_the_caller(reach, backend, keys, own):
    call = reach.call("refund", LARGE, key=keys.both)
    stranger = reach.key("ann", tenant=f"{own}2", roles=["finance"])
    rotated = reach.key("both", tenant=own, roles=["finance"])
    refused = [
        decide(reach, call, key).status_code for key in (keys.both, rotated, keys.cfo, reach.admin_key, stranger)
    ]
    assert refused == [403, 403, 403, 403, 404]
    assert [reach.get("/v1/approvals", key=key).json()["items"] for key in (stranger, keys.cfo)] == [[], []]
    assert reach.get(f"/v1/calls/{call['invocation_id']}", key=keys.both).json()["status"] == "pending_approval"
    assert backend.hits() == []


def test_a_rejection_reaches_the_caller_and_a_later_decision_is_told_so(reach, backend, keys):
    call = reach.call("refund", LARGE, key=keys.clerk)
    decide(reach, call, keys.ann, "reject", comment="订单有误").raise_for_status()
    late = decide(reach, call, keys.bob)
    assert (late.status_code, "rejected by ann" in late.text) == (409, True)
    result = reach.ended(call, key=keys.clerk)
    assert (result["status"], "订单有误" in result["error"]["message"], backend.hits()) == ("rejected", True, [])


def test_a_call_that_nobody_decides_expires(reach, backend, keys):
    reach.configure(config(backend, approval_expiry_s=0.5))
    call = reach.call("refund", LARGE, key=keys.clerk)
    assert reach.ended(call, key=keys.clerk)["status"] == "expired"
    assert (decide(reach, call, keys.ann).status_code, backend.hits()) == (409, [])


def test_the_approver_sees_its_own_view_and_the_target_gets_the_frozen_arguments(reach, backend, keys, own):
    private = {
        "name": "private",
        "if": '"cfo" not in caller.roles',
        "mask_fields": ["phone"],
        "mask_rule": "139****1234",
    }
    reach.configure(config(backend, private, {"name": "two", "requires_approval": True, "approval_role": "cfo"}))
    call = reach.call("refund", LARGE, key=keys.clerk, idempotency_key=own)
    assert reach.send("refund", {**LARGE, "amount": 9000}, key=keys.clerk, idempotency_key=own).status_code == 409
    path = f"/v1/approvals/{call['invocation_id']}"
    assert [reach.get(path, key=key).json()["arguments"]["phone"] for key in (keys.ann, keys.cfo)] == [
        "139****4321",
        PHONE,
    ]
    assert decide(reach, call, keys.ann).json()["status"] == "pending_approval"
    assert decide(reach, call, keys.bob).status_code == 409
    decide(reach, call, keys.cfo).raise_for_status()
    assert reach.ended(call, key=keys.clerk)["status"] == "succeeded"
    assert [hit.json for hit in backend.hits()] == [LARGE]


@pytest.mark.parametrize(
    ("change", "code"), [("role", "forbidden"), ("switch", "switched_off"), ("key", "unauthenticated")]
)
def test_what_was_withdrawn_during_the_wait_stops_the_call(reach, backend, keys, own, change, code):
    call = reach.call("refund", LARGE, key=keys.clerk)
    if change == "role":
        reach.configure(config(backend, clerk=()))
    elif change == "switch":
        switch = {"kind": "caller", "name": f"{own}/clerk", "enabled": False}
        reach.post("/v1/switches", switch, key=reach.admin_key).raise_for_status()
    else:
        reach.request("DELETE", f"/v1/keys/clerk?tenant={own}", key=reach.admin_key).raise_for_status()
    decide(reach, call, keys.ann).raise_for_status()
    result = reach.ended(call, key=reach.admin_key)
    assert (result["status"], result["error"]["code"], backend.hits()) == ("failed", code, [])


def test_waiting_calls_hold_no_slot_and_are_charged_once(reach, backend, keys, own):
    reach.configure(config(backend, {"name": own, "concurrency": 1, "quota": "3/month"}))
    calls = [reach.call("refund", {"amount": amount}, key=keys.clerk) for amount in (600, 700, 5)]
    for call in calls[:2]:
        decide(reach, call, keys.ann).raise_for_status()
    assert [reach.ended(call, key=keys.clerk)["status"] for call in calls] == ["succeeded"] * 3
    assert (reach.send("refund", {"amount": 6}, key=keys.clerk).status_code, len(backend.hits())) == (429, 3)


@pytest.mark.slow
def test_approvers_work_from_the_command_line(reach, backend, keys):
    calls = [reach.call("refund", {"amount": amount}, key=keys.clerk)["invocation_id"] for amount in (600, 700)]
    listed = json.loads(reach.cli("approvals", "--json", key=keys.ann).stdout)["items"]
    assert [item["invocation_id"] for item in listed] == calls
    assert reach.cli("approve", calls[0], key=keys.ann).returncode == 0
    assert reach.cli("reject", calls[1], "--comment", "no", key=keys.ann).returncode == 0
    late = reach.cli("approve", calls[1], key=keys.bob)
    assert (late.returncode, "already rejected" in late.stderr, "Traceback" in late.stderr) == (1, True, False)
    assert [reach.ended(call, key=keys.clerk)["status"] for call in calls] == ["succeeded", "rejected"]
    assert [hit.json for hit in backend.hits()] == [{"amount": 600}]
