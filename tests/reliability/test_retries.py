"""The three timeouts, and what is tried again."""

import socket
from itertools import pairwise
from types import SimpleNamespace

import pytest

from activities.targets.selection import RETRIES_A_SECOND, RETRY_RESERVE
from tests.support.backend import Answer
from tests.support.routes import NO_BREAKER, at_once, fresh, let_strays_arrive, routed, row_of, targets, verdict
from tests.support.waiting import eventually


@pytest.fixture
def serve(reach, backend):
    def serve(idempotency, **keys):
        reach.configure(
            [targets({"breaker": NO_BREAKER}, a=backend), routed("work", "a", idempotency=idempotency, **keys)]
        )

    return serve


@pytest.fixture
def deaf():
    """A port whose queue is full, so that a new connection is neither accepted nor refused."""
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as listener,
        socket.create_connection(listener.getsockname()),
    ):
        yield SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}")


@pytest.mark.slow
def test_a_write_that_cannot_connect_is_tried_again_and_said_to_be_unsent(reach, deaf):
    reach.configure([targets({"connect_timeout_ms": 100}, a=deaf), routed("work", "a", idempotency="none")])
    result = reach.call("work", fresh())
    assert (*verdict(result), result["attempts"], result["error"]["sent"]) == ("failed", "connect_timeout", 4, False)


@pytest.mark.slow
@pytest.mark.parametrize("keys", [{"timeout_ms": 500}, {"sla_p95_ms": 200}], ids=["timeout_ms", "sla_p95_ms"])
def test_each_attempt_has_its_timeout(reach, backend, serve, release, keys):
    serve("query_safe", **keys)
    backend.on("/work", Answer(until=release))
    result = reach.call("work", fresh())
    assert (*verdict(result), result["attempts"]) == ("failed", "request_timeout", 4)
    assert "500 ms" in result["error"]["message"]


@pytest.mark.slow
@pytest.mark.parametrize(("idempotency", "status"), [("query_safe", "failed"), ("none", "outcome_unknown")])
def test_the_budget_caps_a_longer_attempt(reach, backend, serve, release, idempotency, status):
    serve(idempotency, timeout_ms=25_000, budget_ms=3000)
    backend.on("/work", Answer(until=release))
    assert verdict(reach.ended(reach.call("work", fresh()))) == (status, "budget_exceeded")
    assert len(backend.hits()) == 1


@pytest.mark.slow
def test_waiting_for_a_person_is_outside_the_budget(reach, backend):
    policy = {"policies": [{"name": "ask", "requires_approval": True}]}
    reach.configure([targets(a=backend), routed("work", "a", idempotency="none", budget_ms=3000), policy])
    waiting = reach.call("work", fresh())
    path = f"/v1/calls/{waiting['invocation_id']}"
    assert reach.get(path, wait_ms=3500).json()["status"] == "pending_approval"
    approver = reach.key("approver", roles=["approver"])
    reach.post(f"/v1/approvals/{waiting['invocation_id']}", {"decision": "approve"}, key=approver).raise_for_status()
    assert (reach.ended(waiting)["status"], len(backend.hits())) == ("succeeded", 1)


@pytest.mark.slow
def test_a_read_is_tried_four_times_with_growing_pauses(reach, backend, serve):
    serve("query_safe")
    backend.on("/work", Answer(status=503))
    result = reach.call("work", fresh())
    assert (*verdict(result), result["attempts"]) == ("failed", "upstream_error", 4)
    pauses = [later.at - earlier.at for earlier, later in pairwise(backend.hits())]
    assert all(pause >= 0.75 * planned for pause, planned in zip(pauses, (0.2, 0.8, 2), strict=True))


def test_a_read_waits_as_long_as_retry_after_says(reach, backend, serve):
    serve("query_safe")
    backend.on("/work", Answer(status=429, headers={"Retry-After": "2"}), {"n": 1})
    assert reach.call("work", fresh())["data"] == {"n": 1}
    first, second = backend.hits()
    assert second.at - first.at >= 1.9


def test_a_retry_after_beyond_the_budget_is_handed_to_the_caller(reach, backend, serve):
    serve("query_safe")
    backend.on("/work", Answer(status=429, headers={"Retry-After": "120"}))
    error = reach.call("work", fresh())["error"]
    assert (error["next"], error["retry_after_ms"], len(backend.hits())) == ("wait", 120_000, 1)


def test_a_read_is_tried_again_on_another_target(reach, backend, other):
    reach.configure([targets(a=backend, b=other), routed("work", "a", "b", strategy="failover")])
    backend.on("/work", Answer(status=500))
    result = reach.call("work", fresh())
    assert (result["status"], len(backend.hits()), len(other.hits())) == ("succeeded", 1, 1)
    assert [(note.target, note.reason, note.outcome) for note in row_of(reach, result).attempts] == [
        ("a", "first in the failover order", "unknown"),
        ("b", "failover from a", "succeeded"),
    ]


@pytest.mark.parametrize("idempotency", ["query_safe", "idempotency_key", "none"])
def test_a_callers_own_mistake_is_never_tried_again(reach, backend, serve, idempotency):
    serve(idempotency)
    backend.on("/work", Answer({"why": "no such order"}, 404))
    result = reach.call("work", fresh())
    assert (result["status"], result["error"]["next"], len(backend.hits())) == ("failed", "fix_arguments", 1)
    assert result["error"]["detail"] == {"why": "no such order"}


@pytest.mark.slow
def test_a_keyed_write_keeps_its_key_and_the_target_that_may_have_it(reach, backend, other):
    work = routed("work", "a", "b", idempotency="idempotency_key", idempotency_header="X-Once", strategy="failover")
    reach.configure([targets(a=backend, b=other), work])
    backend.on("/work", Answer(drop=True), Answer(status=502), {"id": 1})
    result = reach.call("work", fresh())
    assert (result["data"], result["attempts"], other.hits()) == ({"id": 1}, 3, [])
    assert [hit.headers["X-Once"] for hit in backend.hits()] == [result["invocation_id"]] * 3


@pytest.mark.slow
def test_a_keyed_write_stays_with_its_target_even_when_that_has_died(reach, backend, other):
    reach.configure(
        [targets(a=backend, b=other), routed("work", "a", "b", idempotency="idempotency_key", strategy="failover")]
    )
    backend.on("/work", lambda hit: backend.stop())
    result = reach.call("work", fresh())
    assert (result["status"], result["needs_human_confirmation"]) == ("outcome_unknown", True)
    assert (result["attempts"], len(backend.hits()), other.hits()) == (4, 1, [])


def test_a_keyed_write_that_is_refused_after_a_lost_reply_is_unknown(reach, backend, serve):
    serve("idempotency_key")
    backend.on("/work", Answer(drop=True), Answer(status=409))
    assert (reach.call("work", fresh())["status"], len(backend.hits())) == ("outcome_unknown", 2)


@pytest.mark.slow
@pytest.mark.parametrize("idempotency", ["idempotency_key", "none"])
def test_a_write_that_never_left_goes_to_another_target(reach, backend, other, idempotency):
    reach.configure(
        [targets(a=backend, b=other), routed("work", "a", "b", idempotency=idempotency, strategy="failover")]
    )
    backend.stop()
    result = reach.call("work", fresh())
    assert (result["status"], result["attempts"], len(other.hits())) == ("succeeded", 2, 1)


@pytest.mark.slow
def test_a_write_that_may_have_taken_effect_is_sent_once(reach, backend, other, release):
    answers = {str(status): Answer(status=status) for status in (500, 502, 503, 504)}
    answers |= {"dropped": Answer(drop=True), "late": Answer(until=release), "warm": Answer()}
    methods = ("POST", "PUT", "PATCH", "DELETE")
    tools = [
        routed(
            method.lower(),
            "a",
            "b",
            idempotency="none",
            strategy="failover",
            timeout_ms=3000,
            operation={"method": method, "path": "/work"},
        )
        for method in methods
    ]
    reach.configure([targets({"breaker": NO_BREAKER}, a=backend, b=other), *tools])
    backend.on("/work", lambda hit: answers[(hit.json or hit.query)["how"]])
    # So that the writes below travel on reused connections.
    at_once(lambda n: reach.call("post", {"how": "warm", "n": n}), range(8))
    backend.all_hits.clear()
    for how in answers.keys() - {"warm"}:
        for result in at_once(lambda method, how=how: reach.call(method.lower(), {"how": how}), methods):
            assert (result["status"], result["needs_human_confirmation"]) == ("outcome_unknown", True)
            assert result["error"]["next"] == "ask_human"
            assert "retry" not in result["error"]["message"].lower()
    let_strays_arrive()
    assert (len(backend.hits()), other.hits()) == (6 * len(methods), [])


def test_a_throttled_write_is_not_sent_again(reach, backend, serve):
    serve("none")
    backend.on("/work", Answer(status=429, headers={"Retry-After": "1"}))
    result = reach.call("work", fresh())
    assert (result["status"], result["error"]["next"], result["error"]["sent"]) == ("failed", "wait", True)
    assert len(backend.hits()) == 1


@pytest.mark.slow
def test_the_retry_budget_stops_a_storm(reach, backend, serve):
    serve("query_safe", budget_ms=80_000)
    backend.on("/work", Answer(status=503))
    results = at_once(lambda n: reach.call("work", {"n": n}), range(60))
    assert {verdict(result) for result in results} == {("failed", "upstream_error")}
    hits = backend.hits()
    # Without the budget there would be 180 retries.
    allowed = RETRY_RESERVE + 60 * 0.2 + (hits[-1].at - hits[0].at + 1) * RETRIES_A_SECOND
    assert RETRY_RESERVE <= len(hits) - 60 <= min(allowed, 179)


def test_a_late_reply_settles_an_unknown_outcome(reach, backend, serve, release):
    serve("none", timeout_ms=1000)
    backend.on("/work", lambda hit: Answer({"id": "R1"}, hit.json["status"], until=release))
    calls = at_once(lambda status: reach.call("work", {"status": status}), (200, 422))
    assert {verdict(call) for call in calls} == {("outcome_unknown", "request_timeout")}
    release.set()
    eventually(lambda: all(reach.ended(call)["status"] != "outcome_unknown" for call in calls))
    done, refused = map(reach.ended, calls)
    assert (done["status"], done["data"], done["needs_human_confirmation"]) == ("succeeded", {"id": "R1"}, False)
    assert (refused["status"], len(backend.hits())) == ("failed", 2)
