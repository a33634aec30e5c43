"""A script meets the chains and scripts that it calls, their masks, and writes in doubt."""

import pytest

from tests.support.backend import Answer
from tests.support.chains import paths
from tests.support.reach import tool
from tests.support.scripts import shop

pytestmark = pytest.mark.slow
PHONE = "13812345678"


def chain(name, called, **arguments):
    return {"name": name, "description": "A chain.", "steps": [{"id": "a", "tool": called, "arguments": arguments}]}


def test_a_dry_run_sends_no_delete_through_chains_that_count_as_reads(run, reach, backend):
    config = shop(backend.url) | {"chains": [chain("inner", "purge"), chain("outer", "inner")]}
    config["tools"].append(tool("purge", f"{backend.url}/purge", "DELETE", idempotency="query_safe"))
    reach.configure(config)
    script = run('await call("outer")', dry_run=True)
    assert (paths(backend), [it["tool"] for it in script["writes"]]) == ([], ["outer"])


def test_a_script_that_succeeded_with_a_write_in_doubt_is_not_run_again(run, reach, backend):
    backend.on("/sms_send", Answer(drop=True), Answer())
    careless = {"name": "notify", "description": "Notifies.", "code": '(await result("sms_send"))["status"]'}
    reach.configure(shop(backend.url) | {"scripts": [careless]})
    script = run('while await call("notify") != "succeeded": pass')
    assert paths(backend) == ["sms_send"] and script["error"]["code"] == "repeated_write"


def test_another_spelling_makes_no_other_write_where_no_schema_would_repair_it(run, backend):
    backend.on("/sms_send", Answer(drop=True), Answer())
    script = run('await result("sms_send", {"to": 5.0, "cc": None})\nawait result("sms_send", {"to": "5"})')
    assert paths(backend) == ["sms_send"] and script["error"]["code"] == "repeated_write"


def test_the_code_is_recorded_under_the_masks_of_a_chains_steps(run, reach, backend):
    reach.configure(shop(backend.url) | {"chains": [chain("look_up", "customer", phone={"$from": "input.phone"})]})
    script = run(f'await call("look_up", {{"phone": "{PHONE}"}})')
    record = reach.get(f"/v1/calls/{script['invocation_id']}/record")
    assert backend.hits()[0].query == {"phone": PHONE}
    assert "138****5678" in record.json()["script"]["code"] and PHONE not in record.text


def test_a_readers_mask_with_a_path_holds_in_the_list_of_writes(run, reach, backend, own):
    config = shop(backend.url) | {"chains": [chain("notify", "sms_send")]}
    only_theirs = {"apply_to": ["sms_send"], "if": f'caller.id == "{own}"', "mask_fields": ["to.address"]}
    config["policies"].append({"name": "addresses", **only_theirs})
    reach.configure(config)
    auditor = reach.key(own, roles=["auditor"])
    for name in ("sms_send", "notify"):
        script = run(f'await call("{name}", input)', input={"to": {"address": "9 Elm Road"}}, dry_run=True)
        seen = reach.get(f"/v1/calls/{script['invocation_id']}/record", key=auditor)
        assert "Elm Road" in str(script["writes"]) and "needs_approval" in seen.text and "Elm Road" not in seen.text
