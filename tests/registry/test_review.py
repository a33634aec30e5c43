import pytest

from tests.support.backend import Answer
from tests.support.reach import tool
from tests.support.registry import latest, propose, publish, refusal

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def reviewer(pair):
    return pair.plain.key("reviewer", roles=["admin"])


def described(backend, text, **keys):
    return {"tools": [tool("look", backend.url, description=text, **keys)]}


def ask(pair, config, **fields):
    response = propose(pair.strict, config, **fields)
    assert response.status_code == 202, response.text
    return response.json()


def decide(pair, request, key, decision="approve"):
    return pair.strict.post(f"/v1/approvals/{request['invocation_id']}", {"decision": decision}, key=key)


def ended(pair, request):
    return pair.strict.ended(request, key=pair.strict.admin_key)


def test_a_change_is_published_only_when_another_person_has_seen_its_diff_and_approved(pair, backend, reviewer):
    base = publish(pair.plain, described(backend, "Old."))["version"]
    request = ask(pair, described(backend, "New."), message="Clearer")

    assert ask(pair, described(backend, "New."), message="Clearer")["invocation_id"] == request["invocation_id"]
    assert decide(pair, request, pair.strict.admin_key).status_code == 403
    assert decide(pair, request, pair.strict.agent_key).status_code == 403
    assert request["invocation_id"] in pair.strict.get("/v1/approvals", key=reviewer).text
    seen = pair.strict.get(f"/v1/approvals/{request['invocation_id']}", key=reviewer).json()
    assert seen["diff"]["changes"][0]["fields"] == [{"key": "description", "before": "Old.", "after": "New."}]
    assert latest(pair.plain) == base

    decide(pair, request, reviewer)

    assert ended(pair, request)["data"]["version"] == request["version"]
    (line,) = pair.plain.get("/v1/registry/versions", key=reviewer, limit=1).json()["items"]
    assert (line["version"], line["actor"], line["approved_by"], line["message"]) == (
        request["version"],
        "admin",
        "reviewer",
        "Clearer",
    )


def test_of_two_requests_on_one_base_the_second_fails_when_it_is_approved(pair, backend, reviewer):
    publish(pair.plain, described(backend, "Base."))
    first, second = (ask(pair, described(backend, text)) for text in ("First.", "Second."))

    decide(pair, first, reviewer)
    assert ended(pair, first)["status"] == "succeeded"
    decide(pair, second, reviewer)

    result = ended(pair, second)
    assert (result["status"], result["error"]["code"], latest(pair.plain)) == ("failed", "stale_base", first["version"])


def test_no_agent_and_no_rollback_gets_round_review(pair, backend, reviewer):
    base = publish(pair.plain, described(backend, "Stays."))["version"]
    request = ask(pair, described(backend, "Rejected."))
    decide(pair, request, reviewer, "reject")
    strict, arguments = pair.strict, {"action": "apply", "version": request["version"], "base": base, "summary": ""}

    assert strict.send("(publish)", arguments, key=strict.admin_key).status_code == 404
    assert strict.post("/v1/chains", {"steps": [{"id": "a", "tool": "(publish)"}]}).status_code == 404
    assert "(publish)" not in strict.get("/v1/tools").text
    assert strict.post("/v1/registry/rollback", {"version": request["version"]}, key=reviewer).status_code == 404
    assert strict.post("/v1/registry/rollback", key=reviewer).json()["status"] == "pending_approval"
    assert latest(strict) == base


def test_no_secret_goes_to_a_new_address_before_approval_and_a_probe_that_fails_then_stops_it(pair, backend, reviewer):
    base = publish(pair.plain, described(backend, "Plain."))["version"]
    backend.on("/ping", Answer(status=401))
    request = ask(pair, described(backend, "Plain.", health="/ping", headers={"Authorization": "${GOOD_TOKEN}"}))
    assert ([check["outcome"] for check in request["checks"]], backend.hits()) == (["deferred"], [])

    decide(pair, request, reviewer)

    error = ended(pair, request)["error"]
    assert (error["code"], "401" in error["message"], latest(pair.plain)) == ("dry_run_failed", True, base)


def test_a_team_changes_its_own_part_and_keeps_it_through_the_applies_of_others(pair, backend, reviewer):
    gateway, member = pair.plain, pair.plain.key("member", roles=["pay_dev"])
    team = {"name": "pay", "role": "pay_dev", "names": ["pay.*"], "variables": ["PAY_*"], "hosts": ["127.0.0.1"]}

    def root(text):
        return {"teams": [team], "tools": [tool("core", f"{backend.url}/core", description=text)]}

    def part(variable):
        return {"tools": [tool("pay.look", backend.url, health="/ping", headers={"X-Key": f"${{{variable}}}"})]}

    base = publish(gateway, root("One."))["version"]
    assert "may not use the variable GOOD_TOKEN" in refusal(
        propose(gateway, part("GOOD_TOKEN"), key=member, dry_run=True)
    )
    assert backend.hits() == []
    publish(gateway, root("Two."))
    assert publish(gateway, part("PAY_TOKEN"), key=member, base=base)["status"] == "published"
    publish(gateway, root("Three."))

    assert [it["name"] for it in gateway.get("/v1/tools").json()["items"]] == ["core", "pay.look"]
    assert "core" not in gateway.get("/v1/registry/export", key=member).text
    assert [it["team"] for it in gateway.get("/v1/registry/versions", key=member).json()["items"]] == ["pay"]
    assert gateway.get(f"/v1/registry/versions/{base}", key=member).status_code == 404

    request = pair.strict.post("/v1/registry/rollback", key=member).json()
    decide(pair, request, reviewer)
    assert ended(pair, request)["status"] == "succeeded"
    gateway.get("/v1/registry/versions", key=reviewer)
    assert [it["description"] for it in gateway.get("/v1/tools").json()["items"]] == ["Three."]


@pytest.mark.parametrize(("roles", "status"), [(["admin"], "succeeded"), ([], "failed")])
def test_a_change_is_published_with_the_rights_of_its_authors_newest_key(pair, backend, reviewer, own, roles, status):
    base = publish(pair.plain, described(backend, "Old."))["version"]
    request = ask(pair, described(backend, own), base=base, key=pair.plain.key(own, roles=["admin"]))
    keys = pair.plain.get("/v1/keys", key=reviewer).json()["items"]
    pair.plain.key(own, roles=roles)
    old = next(key["id"] for key in keys if key["name"] == own)
    pair.plain.request("DELETE", f"/v1/keys/{old}", key=reviewer).raise_for_status()
    decide(pair, request, reviewer).raise_for_status()
    assert ended(pair, request)["status"] == status
