"""An approval comes from someone who is no party to the call, and from as many people as its policies ask for."""

import pytest

from tests.support.oidc_provider import AUDIENCE, oidc_provider
from tests.support.reach import Reach, tool
from tests.support.routes import at_once, fresh, refusal


def config(backend, *policies):
    named = [{"name": f"p{n}", "requires_approval": True, **policy} for n, policy in enumerate(policies)]
    return {"tools": [tool("wire", f"{backend.url}/wires", "POST")], "policies": named}


@pytest.fixture
def people(reach, own):
    """Gives a person's key, by name and roles, in a tenant of this test's own."""
    return lambda name, *roles: reach.key(name, tenant=own, roles=roles, permissions=["user:assert"])


def decide(reach, call, key, decision="approve"):
    return reach.post(f"/v1/approvals/{call['invocation_id']}", {"decision": decision}, key=key)


def inbox_of(reach, key):
    return [item["invocation_id"] for item in reach.get("/v1/approvals", key=key).json()["items"]]


def test_an_approver_who_is_switched_off_neither_sees_nor_decides(reach, backend, people, own):
    reach.configure(config(backend, {}))
    clerk, ann = people("clerk"), people("ann", "approver")
    call = reach.call("wire", fresh(), key=clerk)
    switch = {"kind": "caller", "name": f"{own}/ann", "enabled": False}
    reach.post("/v1/switches", switch, key=reach.admin_key).raise_for_status()
    tries = [decide(reach, call, ann, decision) for decision in ("approve", "reject")]
    tries += [reach.get(f"/v1/approvals{path}", key=ann) for path in ("", f"/{call['invocation_id']}")]
    assert [response.status_code for response in tries] == [403] * 4
    assert ({refusal(response)[1] for response in tries}, backend.hits()) == ({"switched_off"}, [])
    reach.post("/v1/switches", {**switch, "enabled": True}, key=reach.admin_key).raise_for_status()
    decide(reach, call, ann).raise_for_status()
    assert (reach.ended(call, key=clerk)["status"], len(backend.hits())) == ("succeeded", 1)


@pytest.mark.parametrize("user_id", ["ann", "Ann"])
@pytest.mark.parametrize("as_step", [False, True])
def test_the_user_for_whom_a_call_was_made_cannot_approve_it(reach, backend, people, user_id, as_step):
    reach.configure(config(backend, {}))
    clerk, user = people("clerk"), {"id": user_id}
    if as_step:
        chain = reach.post("/v1/chains", {"steps": [{"id": "a", "tool": "wire"}], "user": user}, key=clerk).json()
        call = chain["steps"]["a"]
    else:
        call = reach.call("wire", key=clerk, user=user)
    assert decide(reach, call, people("ann", "approver")).status_code == 403
    assert (inbox_of(reach, people(user_id, "approver")), backend.hits()) == ([], [])
    decide(reach, call, people("bob", "approver")).raise_for_status()
    assert (reach.ended(call, key=clerk)["status"], len(backend.hits())) == ("succeeded", 1)


@pytest.mark.slow
def test_one_person_with_another_sub_in_each_application_is_still_one(backend, tmp_path):
    with oidc_provider() as provider:
        oidc = {"oidc_issuer": provider.server.url, "oidc_audience": AUDIENCE}
        with Reach(tmp_path, config(backend, {}), env={"AGENT_REACH_OIDC_SUBJECT_CLAIM": "oid"}, **oidc) as reach:
            ann_in_chat = provider.token(sub="chat-1", oid="ann-oid")
            ann, bob = (provider.token(sub=f"desk-{it}", oid=f"{it}-oid", roles=["approver"]) for it in ("ann", "bob"))
            calls = [
                reach.call("wire", fresh(), key=ann_in_chat),
                reach.call("wire", fresh(), user={"id": "ann-oid"}),
                reach.call("wire", fresh(), user={"id": "u42", "oid": "ann-oid"}),
            ]
            assert [decide(reach, call, ann).status_code for call in calls] == [403] * 3
            nameless = decide(reach, calls[0], provider.token(sub="desk-ann", roles=["approver"]))
            assert (nameless.status_code, "`oid`" in nameless.text, backend.hits()) == (401, True, [])
            assert [decide(reach, call, bob).is_success for call in calls] == [True] * 3
            assert [reach.ended(call, key=reach.admin_key)["status"] for call in calls] == ["succeeded"] * 3


def test_two_approvals_need_two_people_however_many_keys_one_has(reach, backend, people):
    reach.configure(config(backend, {"approvals": 2}))
    clerk, bob, anns = people("clerk"), people("bob", "approver"), [people("ann", "approver") for _ in range(4)]
    call = reach.call("wire", fresh(), key=clerk)
    answers = at_once(lambda key: decide(reach, call, key), anns)
    assert sorted(answer.status_code for answer in answers) == [200, 409, 409, 409]
    assert (inbox_of(reach, anns[0]), inbox_of(reach, bob)) == ([], [call["invocation_id"]])
    seen = reach.get(f"/v1/approvals/{call['invocation_id']}", key=anns[0]).json()
    assert (seen["status"], seen["your_part"], backend.hits()) == ("pending_approval", "has_decided", [])
    decide(reach, call, bob).raise_for_status()
    assert (reach.ended(call, key=clerk)["status"], len(backend.hits())) == ("succeeded", 1)
    record = reach.get(f"/v1/calls/{call['invocation_id']}/record", key=reach.admin_key).json()
    assert [verdict["decided_by"] for verdict in record["approvals"]] == ["ann", "bob"]


def test_the_second_person_may_reject(reach, backend, people):
    reach.configure(config(backend, {"approvals": 2}))
    call = reach.call("wire", fresh(), key=people("clerk"))
    decide(reach, call, people("ann", "approver")).raise_for_status()
    assert (decide(reach, call, people("bob", "approver"), "reject").json()["status"], backend.hits()) == (
        "rejected",
        [],
    )


@pytest.mark.parametrize("order", [("both", "ann", "bob"), ("ann", "both", "bob"), ("both", "ann", "cfo")])
def test_someone_with_two_roles_counts_once_and_for_the_role_that_is_left(reach, backend, people, order):
    reach.configure(config(backend, {"approval_role": "audit", "approvals": 2}, {"approval_role": "cfo"}))
    roles = {"both": ["audit", "cfo"], "ann": ["audit"], "bob": ["audit"], "cfo": ["cfo"]}
    clerk = people("clerk")
    call, statuses = reach.call("wire", fresh(), key=clerk), []
    for name in order:
        key = people(name, *roles[name])
        assert (inbox_of(reach, key), backend.hits()) == ([call["invocation_id"]], [])
        statuses.append(decide(reach, call, key).json()["status"])
        assert decide(reach, call, key).status_code == 409
    assert statuses == ["pending_approval", "pending_approval", "running"]
    assert (reach.ended(call, key=clerk)["status"], len(backend.hits())) == ("succeeded", 1)


def test_unless_a_policy_counts_people_one_person_decides_for_both_roles(reach, backend, people):
    reach.configure(config(backend, {"approval_role": "audit"}, {"approval_role": "cfo"}))
    clerk = people("clerk")
    call = reach.call("wire", fresh(), key=clerk)
    decide(reach, call, people("both", "audit", "cfo")).raise_for_status()
    assert (reach.ended(call, key=clerk)["status"], len(backend.hits())) == ("succeeded", 1)
