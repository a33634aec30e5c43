"""Every route, with no key, from another tenant and without the role. A new route fails here until it is listed."""

import re

import pytest

from tests.support.backend import Answer, Backend
from tests.support.chains import step
from tests.support.reach import tool

PUBLIC = {"GET /health", "GET /ready"}
# These need a role that a key with every tool permission lacks.
FOR_A_ROLE = {
    "GET /metrics",
    "GET /v1/catalog",
    "GET /v1/discoveries/sample",
    "GET /v1/evaluation",
    "PUT /v1/evaluation",
    "GET /v1/examples",
    "POST /v1/examples/review",
    "GET /v1/keys",
    "POST /v1/keys",
    "DELETE /v1/keys/{id_or_name}",
    "GET /v1/registry/export",
    "GET /v1/registry/versions",
    "GET /v1/registry/versions/{version}",
    "POST /v1/registry/apply",
    "POST /v1/registry/diff",
    "POST /v1/registry/rollback",
    "GET /v1/standings",
    "POST /v1/standings",
    "GET /v1/switches",
    "POST /v1/switches",
    "POST /v1/calls/{invocation_id}/resolve",
}
# These name one record. The value says which of the owner's records is tried.
OF_A_RECORD = {
    "GET /v1/calls/{invocation_id}": "call",
    "GET /v1/calls/{invocation_id}/pages": "call",
    "GET /v1/calls/{invocation_id}/record": "call",
    "POST /v1/calls/{invocation_id}/cancel": "waiting",
    "GET /v1/approvals/{invocation_id}": "waiting",
    "POST /v1/approvals/{invocation_id}": "waiting",
    "GET /v1/chains/{chain_id}": "chain",
    "GET /v1/chains/{chain_id}/topology": "chain",
    "POST /v1/chains/{chain_id}/cancel": "chain",
    "GET /v1/sessions/{session_id}": "session",
}
# These answer anyone, with only what is theirs to see. The value is the least body that they take.
SCOPED = {
    "GET /v1/actions": None,
    "GET /v1/actions/export": None,
    "GET /v1/approvals": None,
    "GET /v1/calls": None,
    "GET /v1/calls/export": None,
    "GET /v1/notices": None,
    "GET /v1/stats": None,
    "GET /v1/subscriptions": None,
    "PUT /v1/subscriptions/{tool}": None,
    "DELETE /v1/subscriptions/{tool}": None,
    "GET /v1/tools": None,
    "GET /v1/tools/{name}": None,
    "POST /v1/calls": {"tool": "ledger"},
    "POST /v1/chains": {"steps": [step("a", "ledger")]},
    "POST /v1/discover": {"task": "the ledger"},
    "POST /v1/discover/batch": {"requests": [{"task": "the ledger"}]},
    "POST /v1/explain": {"tool": "ledger"},
}
WITH_A_TOKEN_OF_ITS_OWN = {"POST /callbacks/{invocation_id}"}
UNDESCRIBED = {"POST /mcp", "GET /mcp", "GET /v1/no-such-route"}
GUARDED = sorted({*FOR_A_ROLE, *OF_A_RECORD, *SCOPED, *WITH_A_TOKEN_OF_ITS_OWN, *UNDESCRIBED})
NOTE = "for the north only"


@pytest.fixture(scope="module")
def records(reach):
    with Backend() as backend:
        backend.on("/ledger", Answer({"note": NOTE, "rest": "x" * 2000}))
        tools = [
            tool(
                "ledger",
                backend.url + "/ledger",
                description=f"The ledger, {NOTE}.",
                max_result_bytes=512,
                permissions=["ledger:read"],
            ),
            tool("payout", backend.url + "/payout", "POST"),
        ]
        reach.configure(
            {"tools": tools, "policies": [{"name": "eyes", "apply_to": ["payout"], "requires_approval": True}]}
        )
        owner = reach.key("clerk", tenant="north-end", permissions=["ledger:read"])
        chain = reach.post("/v1/chains", {"steps": [step("a", "ledger")]}, key=owner).json()
        yield {
            "owner": owner,
            "session": "northern-session",
            "call": reach.call("ledger", key=owner, session_id="northern-session")["invocation_id"],
            "waiting": reach.call("payout", {"note": NOTE}, key=owner)["invocation_id"],
            "chain": chain["chain_id"],
        }


def ask(reach, route, name="ledger", **options):
    method, path = route.split()
    body = {"decision": "approve"} if "approvals" in path else SCOPED.get(route) or {}
    body = {"files": {}} if path.endswith(("/apply", "/diff")) else body
    send = reach.request if "key" in options else reach.http.request
    return send(method, re.sub(r"\{\w+\}", name, path), json=None if method == "GET" else body, **options)


def test_the_table_has_every_route(reach):
    paths = reach.http.get("/openapi.json").json()["paths"]
    described = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert described == {*GUARDED, *PUBLIC} - UNDESCRIBED


@pytest.mark.parametrize("route", GUARDED)
def test_without_a_valid_key_it_is_401(reach, route):
    for headers in ({}, {"Authorization": "Bearer ar_made_up"}, {"Authorization": f"Basic {reach.admin_key}"}):
        response = ask(reach, route, headers=headers)
        assert (response.status_code, response.json()["error"]["code"]) == (401, "unauthenticated")


@pytest.mark.parametrize("route", sorted(FOR_A_ROLE))
def test_without_the_role_it_is_403(reach, route):
    assert ask(reach, route, key=reach.key("powerful", permissions=["order:*"], roles=["approver"])).status_code == 403


@pytest.mark.parametrize("route", OF_A_RECORD)
def test_a_record_is_closed_to_another_tenant_and_to_a_colleague_without_a_role(reach, records, route):
    name = records[OF_A_RECORD[route]]
    namesake = reach.key("clerk", tenant="south-end", roles=["auditor", "approver"])
    assert ask(reach, route, name, key=namesake).status_code == 404
    assert ask(reach, route, name, key=reach.key("colleague", tenant="north-end")).status_code in (403, 404)
    if route.startswith("GET"):
        assert (
            ask(
                reach, route, name, key=reach.key("chief", tenant="north-end", roles=["auditor", "approver"])
            ).status_code
            == 200
        )
    assert reach.get(f"/v1/calls/{records['waiting']}", key=records["owner"]).json()["status"] == "pending_approval"


@pytest.mark.parametrize("route", SCOPED)
def test_a_list_or_a_search_shows_nothing_of_another_tenants(reach, records, route):
    response = ask(reach, route, key=reach.key("clerk", tenant="south-end", roles=["auditor", "approver"]))
    assert response.status_code in (200, 403, 404)
    assert not [text for text in (NOTE, "north-end", *records.values()) if text in response.text]
