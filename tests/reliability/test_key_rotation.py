"""Work that was accepted under one key goes on while its caller exists and is allowed, under whichever key."""

import pytest

from tests.support.backend import Answer
from tests.support.chains import paths, step
from tests.support.operating import approve, unique
from tests.support.reach import tool
from tests.support.routes import fresh, verdict
from tests.support.waiting import eventually

# The caller's new key, and the error that its work then meets.
successors = pytest.mark.parametrize(
    ("successor", "code"),
    [
        ({"permissions": ["shop"]}, None),
        ({"permissions": ["other"]}, "forbidden"),
        ({"permissions": ["shop"], "tenant": "elsewhere"}, "unauthenticated"),
    ],
    ids=["rotated", "without the permission", "only in another tenant"],
)


@pytest.fixture
def name():
    return unique("clerk")


@pytest.fixture
def key(reach, backend, name):
    names = ("refund", "pay", "unpay", "tell")
    tools = [tool(it, f"{backend.url}/{it}", "POST", permissions=["shop"], timeout_ms=25_000) for it in names]
    reach.configure({"tools": tools, "policies": [{"name": "ask", "apply_to": "refund", "requires_approval": True}]})
    return reach.key(name, permissions=["shop"])


@pytest.fixture
def rotate(reach, name, key, successor):
    def rotate():
        (old,) = (it for it in reach.get("/v1/keys", key=reach.admin_key).json()["items"] if it["name"] == name)
        reach.key(name, **successor)
        reach.request("DELETE", f"/v1/keys/{old['id']}", key=reach.admin_key).raise_for_status()
        eventually(lambda: reach.get("/v1/tools", key=key).status_code == 401)

    return rotate


def submit(reach, key, *steps):
    return reach.post("/v1/chains", {"steps": steps, "wait_ms": 0}, key=key).raise_for_status().json()["chain_id"]


@successors
def test_an_approved_call_is_judged_by_its_callers_present_key(reach, backend, key, rotate, code):
    call = reach.call("refund", fresh(), key=key)
    assert call["status"] == "pending_approval"
    rotate()
    approve(reach, call)
    result = reach.ended(call, key=reach.admin_key)
    assert (verdict(result), paths(backend)) == ((("failed", code), []) if code else (("succeeded", None), ["refund"]))


@successors
def test_a_chains_later_step_is_judged_by_its_callers_present_key(reach, backend, release, key, rotate, code):
    backend.on("/pay", Answer(until=release))
    chain = submit(reach, key, step("pay", "pay"), step("tell", "tell", "pay"))
    eventually(backend.hits)
    rotate()
    release.set()
    result = reach.ended(chain, key=reach.admin_key)
    assert (verdict(result)[1], paths(backend)) == (code, ["pay"] if code else ["pay", "tell"])


@successors
def test_a_compensation_is_judged_by_its_callers_present_key(reach, backend, release, key, rotate, code):
    backend.on("/tell", Answer(status=409, until=release))
    chain = submit(reach, key, step("pay", "pay", undo="unpay"), step("tell", "tell", "pay"))
    eventually(lambda: backend.hits("/tell"))
    rotate()
    release.set()
    reach.ended(chain, key=reach.admin_key)
    result = reach.get(f"/v1/chains/{chain}", key=reach.admin_key).json()
    assert (verdict(result["steps"]["pay"]["compensation"])[1], len(backend.hits("/unpay"))) == (code, 0 if code else 1)
    assert result["not_undone"] == (["pay"] if code else [])
