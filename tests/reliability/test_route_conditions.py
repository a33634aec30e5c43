"""Tags, channels and headers choose a target, and so decide which keyless writes are the same write."""

import pytest

from tests.support.backend import Answer
from tests.support.chains import source, step
from tests.support.routes import fresh, routed, targets

BETA = {"tag": {"tags": ["beta"]}, "channel": {"channel": "app"}, "header": {"headers": {"X-Phase": "beta"}}}


@pytest.fixture
def ship(reach, backend, other, release):
    """Ask for one write in several ways, while the targets hold their answers. Gives how many calls that made."""
    to_new = [{"tag": "beta"}, {"channel": "app"}, {"header": "X-Phase", "eq": "beta"}]
    legs = [{"target": "new", "conditions": [condition]} for condition in to_new]
    legs += [{"target": "old", "conditions": [{"tag": "stable"}]}, "old"]
    order = {"order": source("input.order")}
    chains = [
        {"name": "inner", "description": "Ships.", "steps": [step("a", "ship", arguments=order)]},
        {"name": "outer", "description": "Ships.", "steps": [step("a", "inner", arguments=order)]},
    ]
    tool = routed("ship", *legs, idempotency="none", timeout_ms=25_000)
    reach.configure([targets(old=backend, new=other), tool, {"chains": chains}])
    for server in (backend, other):
        server.on("/ship", Answer(until=release))
    arguments = fresh()

    def ask(name, headers=None, **fields):
        if name != "submitted":
            return reach.call(name, arguments, headers=headers, wait_ms=0, **fields)["invocation_id"]
        body = {"steps": [step("a", "ship", arguments=arguments)], "wait_ms": 0, **fields}
        return reach.post("/v1/chains", body, headers=headers).raise_for_status().json()["chain_id"]

    def ship(name, *ways):
        calls = {ask(name, **way) for way in ways}
        release.set()
        assert {reach.ended(call)["status"] for call in calls} == {"succeeded"}
        return len(calls)

    return ship


@pytest.mark.parametrize(
    ("name", "by"),
    [*(("ship", by) for by in BETA), ("submitted", "tag"), ("inner", "channel"), ("outer", "header")],
)
def test_keyless_writes_that_are_routed_to_different_targets_are_both_sent(ship, backend, other, name, by):
    assert (ship(name, {}, BETA[by], {}, BETA[by]), len(backend.hits()), len(other.hits())) == (2, 1, 1)


@pytest.mark.parametrize("name", ["ship", "submitted", "outer"])
def test_keyless_writes_that_are_routed_to_one_target_join_however_they_are_tagged(ship, backend, other, name):
    to_old = [{}, {"tags": ["retry"]}, {"tags": ["stable"]}, {"channel": "web"}, {"headers": {"X-Phase": "alpha"}}]
    to_new = [*BETA.values(), {"tags": ["beta", "retry"], "channel": "app"}]
    assert (ship(name, *to_old, *to_new), len(backend.hits()), len(other.hits())) == (2, 1, 1)


def test_a_header_condition_without_a_value_matches_whenever_the_header_is_present(reach, backend, other):
    canary = {"target": "new", "conditions": [{"header": "X-Phase"}]}
    reach.configure([targets(old=backend, new=other), routed("track", canary, "old")])
    backend.on("/track", {"at": "old"})
    other.on("/track", {"at": "new"})
    asked = [{"X-Phase": "beta"}, {"x-phase": "anything"}, {"X-Phase": ""}, {}, {"X-Phases": "beta"}]
    assert [reach.call("track", headers=it)["data"]["at"] for it in asked] == ["new"] * 3 + ["old"] * 2
