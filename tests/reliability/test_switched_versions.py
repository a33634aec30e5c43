"""A switch on a tool's plain name holds for each of its versions, wherever a call of one stands."""

import pytest

from tests.support.backend import Answer
from tests.support.chains import step
from tests.support.reach import tool
from tests.support.routes import fresh, refusal, verdict
from tests.support.waiting import eventually


@pytest.fixture
def serve(reach, backend):
    def serve(**keys):
        tools = [tool(name, f"{backend.url}/{name[:4]}", "POST", **keys) for name in ("ship", "ship@2", "pack")]
        chain = {"name": "deliver", "description": "Delivers.", "steps": [step("a", "pack"), step("b", "ship@2", "a")]}
        reach.configure({"tools": tools, "chains": [chain]})

    yield serve
    switch(reach, enabled=True)


def switch(reach, *, enabled):
    body = {"kind": "tool", "name": "ship", "enabled": enabled}
    reach.post("/v1/switches", body, key=reach.admin_key).raise_for_status()


@pytest.mark.slow
@pytest.mark.parametrize(("idempotency", "status"), [("query_safe", "failed"), ("idempotency_key", "outcome_unknown")])
def test_a_switch_stops_the_retries_of_another_version(reach, backend, release, serve, idempotency, status):
    serve(idempotency=idempotency, timeout_ms=25_000)
    backend.on("/ship", Answer(status=503, until=release), Answer())
    call = reach.call("ship@2", fresh(), wait_ms=0)
    eventually(backend.hits)
    switch(reach, enabled=False)
    release.set()
    assert (verdict(reach.ended(call)), len(backend.hits())) == ((status, "switched_off"), 1)


def test_a_chain_that_needs_another_version_later_is_refused_beforehand(reach, backend, serve):
    serve()
    switch(reach, enabled=False)
    later = [step("a", "pack"), step("b", "ship@2", "a")]
    answers = [reach.post("/v1/chains", {"steps": steps}) for steps in (later, [step("a", "pack", undo="ship@2")])]
    answers.append(reach.send("deliver"))
    assert backend.hits() == []
    assert {refusal(answer) for answer in answers} == {refusal(reach.send("ship"))}
