from contextlib import closing

import pytest

from tests.console.site import Person
from tests.support.backend import Answer
from tests.support.reach import tool

ISSUES = {"owner": {"type": "string", "required": True}, "who": "string", "limit": "integer", "sudo": "string"}
FROM_USER = {"fixed": {"$from": "user.id"}}
ARGUMENTS = {"owner": {"fixed": "acme"}, "who": FROM_USER, "limit": {"default": 20}, "sudo": {"hidden": True}}
ANN, BOB = {"id": "ann"}, {"id": "bob"}


@pytest.fixture
def tracker(reach, backend):
    def configure(*overlays, arguments=ARGUMENTS, **more):
        tools = [
            tool("git_list", backend.url + "/{owner}/issues", input_schema=ISSUES),
            tool("git_spare", backend.url + "/{owner}/spare", input_schema=ISSUES),
            tool("git_open", backend.url + "/{owner}/open", "POST", input_schema=ISSUES),
            tool("git_admin", backend.url + "/admin"),
        ]
        reach.configure(
            {"tools": tools, "overlays": [{"apply_to": ["git_*"], "arguments": arguments}, *overlays], **more}
        )

    return configure


def error(response):
    return f"{response.status_code} {response.json()['error']['code']}: {response.json()['error']['message']}"


def test_the_target_and_the_record_get_fixed_values_and_defaults(reach, backend, tracker):
    tracker()
    assert list(reach.get("/v1/tools/git_list").json()["input_schema"]["properties"]) == ["limit"]
    results = [reach.call("git_list", given, user=ANN) for given in ({}, {"limit": "5"}, {"limit": None})]
    assert [hit.query for hit in backend.hits("/acme/issues")] == [
        {"who": "ann", "limit": n} for n in ("20", "5", "20")
    ]
    record = reach.get(f"/v1/calls/{results[0]['invocation_id']}/record", key=reach.admin_key).json()
    assert record["arguments"] == {"owner": "acme", "who": "ann", "limit": 20}


def test_what_is_not_the_callers_to_give_or_is_missing_is_refused_unsent(reach, backend, tracker):
    tracker()
    for name in ("owner", "Owner", "who", "sudo"):
        assert error(reach.send("git_open", {name: "x"}, user=ANN)).startswith(
            f"422 invalid_arguments: '{name}' is not"
        )
    for user in (None, {"id": ""}, {"name": "ann"}):
        assert error(reach.send("git_open", user=user)).startswith(
            "403 forbidden: git_open takes a value from `user.id`"
        )
    assert "does not fit" in error(reach.send("git_open", user={"id": ["ann"]}))
    steps = [
        {"id": "a", "tool": "git_admin"},
        {"id": "b", "tool": "git_open", "arguments": {"who": {"$from": "input.a"}}},
    ]
    assert "Step b: 'who' is not" in error(reach.post("/v1/chains", {"steps": steps, "user": ANN}))
    assert backend.hits() == []


def test_values_from_the_caller_take_the_type_that_the_tool_wants(reach, backend, tracker, own):
    tracker(
        arguments={"owner": {"fixed": {"$from": "tenant"}}, "who": FROM_USER, "limit": {"fixed": {"$from": "user.n"}}}
    )
    reach.call("git_open", user={"id": 42, "n": "7"}, key=reach.key(own, tenant=own, permissions=["user:assert"]))
    assert backend.hits(f"/{own}/open")[0].json == {"who": "42", "limit": 7}


def test_one_user_never_gets_anothers_cached_or_joined_result(reach, backend, tracker):
    tracker({"apply_to": ["git_list"], "cache": {"ttl_s": 60}})
    backend.on("/acme/issues", lambda hit: Answer(hit.query["who"]))
    assert [reach.call("git_list", user=user)["data"] for user in (ANN, BOB, ANN)] == ["ann", "bob", "ann"]
    assert len(backend.hits("/acme/issues")) == 2
    calls = [reach.call("git_open", user=user, wait_ms=0) for user in (ANN, BOB)]
    assert [reach.ended(call)["status"] for call in calls] == ["succeeded"] * 2
    assert sorted(hit.json["who"] for hit in backend.hits("/acme/open")) == ["ann", "bob"]


def test_a_call_is_judged_shown_and_sent_with_the_values_that_it_was_accepted_with(reach, backend, tracker, own):
    policies = [{"name": "p", "if": 'arguments.owner == "acme" and arguments.limit > 10', "requires_approval": True}]
    tracker(policies=policies)
    agent, boss = reach.key(own, tenant=own, permissions=["*"]), reach.key("boss", tenant=own, roles=["approver"])
    call = reach.call("git_open", user=ANN, key=agent, idempotency_key=own)
    assert (call["status"], call["warnings"]) == ("pending_approval", [])
    tracker(arguments={**ARGUMENTS, "owner": {"fixed": "other"}}, policies=policies)
    assert reach.call("git_open", user=ANN, key=agent, idempotency_key=own)["invocation_id"] == call["invocation_id"]
    path = f"/v1/approvals/{call['invocation_id']}"
    assert reach.get(path, key=boss).json()["arguments"] == {"owner": "acme", "who": "ann", "limit": 20}
    reach.post(path, {"decision": "approve"}, key=boss).raise_for_status()
    assert reach.ended(call, key=agent)["status"] == "succeeded"
    assert [(hit.path, hit.json) for hit in backend.hits()] == [("/acme/open", {"who": "ann", "limit": 20})]


def test_a_chain_and_its_steps_each_get_their_own_overlays(reach, backend, tracker):
    steps = [
        {"id": "a", "tool": "git_list", "arguments": {"limit": {"$from": "input.size"}}},
        {"id": "b", "tool": "git_open", "arguments": {"limit": "4"}},
    ]
    tracker(
        {"apply_to": ["both"], "arguments": {"size": {"fixed": 3}}},
        chains=[{"name": "both", "input_schema": {"size": "integer"}, "steps": steps}],
    )
    assert reach.call("both", user=ANN)["status"] == "succeeded"
    assert backend.hits("/acme/issues")[0].query == {"who": "ann", "limit": "3"}
    assert backend.hits("/acme/open")[0].json == {"who": "ann", "limit": 4}


@pytest.mark.slow
def test_a_fallback_gets_its_own_fixed_values(reach, backend, tracker):
    tracker(
        {"apply_to": ["git_list"], "fallback": "git_spare"},
        {"apply_to": ["git_spare"], "arguments": {"owner": {"fixed": "mirror"}}},
    )
    backend.on("/acme/issues", Answer(status=503))
    assert reach.call("git_list", {"limit": 2}, user=ANN)["status"] == "succeeded"
    assert [hit.query for hit in backend.hits("/mirror/spare")] == [{"who": "ann", "limit": "2"}]


@pytest.mark.slow
def test_a_hidden_tool_is_neither_offered_nor_called_by_any_way(reach, backend, tracker):
    tracker(
        {"apply_to": ["git_admin"], "hidden": True},
        {"apply_to": ["git_list"], "fallback": "git_admin"},
        chains=[{"name": "via", "steps": [{"id": "a", "tool": "git_admin"}]}],
    )
    backend.on("/acme/issues", Answer(status=503))
    assert "git_admin" not in reach.get("/v1/tools").text
    assert "git_admin" not in [it.name for it in reach.client().discover("The git_admin tool.")]
    assert "git_admin" not in error(reach.send("git_admim"))
    inline = reach.post("/v1/chains", {"steps": [{"id": "a", "tool": "git_admin"}]})
    assert [it.status_code for it in (reach.send("git_admin"), reach.send("via"), inline)] == [404] * 3
    assert reach.call("git_list", user=ANN)["status"] == "failed"
    assert backend.hits("/admin") == []


def test_a_call_that_waits_is_not_sent_once_its_tool_is_hidden(reach, backend, tracker, own):
    policies = [{"name": "p", "requires_approval": True}]
    tracker(policies=policies)
    agent, boss = reach.key(own, tenant=own), reach.key("boss", tenant=own, roles=["approver"])
    call = reach.call("git_admin", key=agent)
    tracker({"apply_to": ["git_admin"], "hidden": True}, policies=policies)
    reach.post(f"/v1/approvals/{call['invocation_id']}", {"decision": "approve"}, key=boss).raise_for_status()
    assert (reach.ended(call, key=agent)["error"]["code"], backend.hits()) == ("unknown_tool", [])


def test_explain_names_the_overlays_and_agrees_with_a_call(reach, tracker):
    def explain(name, key=None, **fields):
        return reach.post("/v1/explain", {"tool": name, **fields}, key=key).json()

    rules = [{"if": "arguments.limit > 10", "deny": ["git_open"]}]
    tracker({"apply_to": ["git_admin"], "hidden": True}, routing={"rules": rules})
    [overlay] = explain("git_list", reach.admin_key)["overlays"]
    assert overlay["place"].startswith("main.yaml:") and 'arguments.owner.fixed: "acme"' in overlay["changes"]
    assert explain("git_list")["overlays"] == [{"place": overlay["place"], "changes": ["arguments"]}]
    assert (explain("git_list")["allowed"], explain("git_list", user=ANN)["allowed"]) == (False, True)
    assert [explain("git_open", user=ANN, arguments=it)["allowed"] for it in ({}, {"limit": "5"})] == [False, True]
    assert explain("git_admin", reach.admin_key)["reason"] == "An overlay hides it."
    assert explain("git_admin")["reason"].startswith("There is no tool named git_admin.")


@pytest.mark.slow
def test_the_command_line_and_the_console_say_which_overlays_changed_a_tool(reach, tracker):
    tracker({"apply_to": ["git_list"], "timeout_ms": 500})
    printed = reach.cli("explain", "git_list", key=reach.admin_key).stdout
    assert printed.count("main.yaml:") == 2 and "timeout_ms" in printed
    with closing(Person(reach, reach.admin_key)) as admin:
        page = admin.get("tools/git_list").text
    assert "Changed by overlays" in page and page.count("main.yaml:") == 2


def test_a_statement_gets_a_value_from_the_user_like_any_other_operation(reach, tmp_path):
    (tmp_path / "empty.db").touch()
    entry = {"name": "me", "type": "sql", "url": f"sqlite:///{tmp_path}/empty.db", "statement": "select :who as who"}
    reach.configure({"tools": [entry], "overlays": [{"arguments": {"who": FROM_USER}}]})
    assert reach.call("me", user=ANN)["data"]["rows"] == [{"who": "ann"}]
    assert reach.send("me", {"who": "bob"}, user=ANN).status_code == 422
