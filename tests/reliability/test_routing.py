"""Which target gets a call, counted at the targets."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support.backend import Answer, Backend
from tests.support.routes import NO_BREAKER, at_once, fresh, routed, row_of, targets
from tests.support.waiting import eventually


def split(old, new):
    return routed("track", {"target": "old", "weight": old}, {"target": "new", "weight": new})


def reason(reach, result):
    return row_of(reach, result).attempts[-1].reason


@pytest.mark.slow
def test_weights_split_traffic_and_follow_a_reload(reach, backend, other):
    reach.configure([targets(old=backend, new=other), split(90, 10)])
    with ThreadPoolExecutor(10) as pool:
        results = list(pool.map(lambda _: reach.call("track"), range(100)))
    assert (len(backend.hits()), len(other.hits()), reason(reach, results[0])) == (90, 10, "weighted round robin")
    reach.configure([targets(old=backend, new=other), split(0, 10)])
    at_once(lambda _: reach.call("track"), range(10))
    assert (len(backend.hits()), len(other.hits())) == (90, 20)


def test_a_fixed_route_uses_its_first_target_even_when_that_fails(reach, backend, other):
    reach.configure([targets(a=backend, b=other), routed("track", "a", "b", strategy="fixed")])
    backend.on("/track", Answer(status=503), {"ok": True})
    assert reason(reach, reach.call("track")) == "fixed"
    assert (len(backend.hits()), other.hits()) == (2, [])


def test_a_canary_gets_exactly_the_requests_that_match(reach, backend, other):
    conditions = [{"header": "X-Trace-Phase", "eq": "beta"}, {"tag": "beta"}, {"channel": "app"}]
    legs = [{"target": "new", "weight": 1, "conditions": [condition]} for condition in conditions]
    reach.configure([targets(old=backend, new=other), routed("track", *legs, {"target": "old", "weight": 99})])
    matching = [{"headers": {"x-trace-phase": "beta"}}, {"tags": ["x", "beta"]}, {"channel": "app"}]
    reasons = [reason(reach, reach.call("track", **request)).partition(";")[0] for request in matching]
    assert reasons == ["header X-Trace-Phase", "tag beta", "channel app"]
    assert (backend.hits(), len(other.hits())) == ([], 3)
    for request in ({}, {"headers": {"X-Trace-Phase": "alpha"}}, {"tags": ["betas"]}, {"channel": "web"}):
        reach.call("track", **request)
    assert (len(backend.hits()), len(other.hits())) == (4, 3)


def test_weights_divide_the_group_that_matched(reach, backend, other):
    beta = [{"tag": "beta"}]
    with Backend() as stable:
        legs = [{"target": "a", "weight": 3, "conditions": beta}, {"target": "b", "weight": 1, "conditions": beta}]
        reach.configure([targets(a=backend, b=other, c=stable), routed("track", *legs, "c")])
        at_once(lambda n: reach.call("track", tags=["beta"] if n % 3 else []), range(12))
        assert [len(server.hits()) for server in (backend, other, stable)] == [6, 2, 4]


@pytest.mark.slow
def test_removing_one_of_five_targets_moves_only_its_own_sessions(reach):
    def homes():
        with ThreadPoolExecutor(10) as pool:
            return list(pool.map(lambda n: reach.call("track", session_id=f"s{n}")["data"]["at"], range(60)))

    with ExitStack() as stack:
        servers = {name: stack.enter_context(Backend()) for name in "abcde"}
        for name, server in servers.items():
            server.on("/track", {"at": name})
        reach.configure([targets(**servers), routed("track", *"abcde", strategy="consistent_hash")])
        before = homes()
        assert set(before) == set("abcde")
        assert len({reach.call("track")["data"]["at"] for _ in range(5)}) == 1
        reach.configure([targets(**servers), routed("track", *"abde", strategy="consistent_hash")])
        assert [old != new for old, new in zip(before, homes(), strict=True)] == [home == "c" for home in before]


@pytest.mark.slow
def test_no_read_fails_while_one_of_two_targets_dies(reach, backend, other):
    reach.configure([targets({"health": "/ping"}, a=backend, b=other), routed("track", "a", "b")])
    backend.on("/track", Answer(delay=0.05))
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda _: reach.call("track"), range(200))
        eventually(lambda: len(backend.hits("/track")) >= 15)
        backend.stop()
        results = list(results)
    assert Counter(result["status"] for result in results) == {"succeeded": 200}
    assert any(result["attempts"] > 1 for result in results)


def test_health_checks_move_writes_off_a_sick_target_and_back(reach, backend, other):
    checked = {"health": "/ping", "health_interval_s": 0.1, "breaker": NO_BREAKER}
    reach.configure(
        [targets(checked, a=backend, b=other), routed("pay", "a", "b", idempotency="none", strategy="failover")]
    )

    def after_checks(answer):
        backend.on("/ping", answer)
        seen = len(backend.hits("/ping"))
        eventually(lambda: len(backend.hits("/ping")) >= seen + 3)
        return [(note.target, note.reason) for note in row_of(reach, reach.call("pay", fresh())).attempts]

    assert after_checks(Answer(status=503)) == [("b", "failover from a")]
    assert after_checks(Answer()) == [("a", "first in the failover order")]
    assert (len(backend.hits("/pay")), len(other.hits("/pay"))) == (1, 1)


def test_a_reload_does_not_change_a_running_call(reach, backend, other, release):
    reach.configure([targets(a=backend), routed("pay", "a", idempotency="idempotency_key", timeout_ms=25_000)])
    backend.on("/pay", Answer(status=503, until=release), {"at": "old"})
    call = reach.call("pay", fresh(), wait_ms=0)
    eventually(backend.hits)
    reach.configure([targets(a=other), routed("pay", "a", idempotency="idempotency_key")])
    release.set()
    assert (reach.ended(call)["data"], other.hits()) == ({"at": "old"}, [])
    reach.call("pay", fresh())
    assert len(other.hits()) == 1
